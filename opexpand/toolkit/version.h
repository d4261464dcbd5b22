// The project's version, which the build reads here too.
#pragma once

#define OPEXPAND_VERSION "0.3.0"
