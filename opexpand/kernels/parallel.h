// The path that version 0.1 had for this header.
#pragma once

#include "opexpand/loops/parallel.h"
