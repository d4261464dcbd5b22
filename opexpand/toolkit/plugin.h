// Makes a shared library a plugin, which `--plugin` and Toolkit::LoadPlugin() load:
//
//   OPEXPAND_PLUGIN(toolkit) { toolkit.rules().Add(...); }
#pragma once

#include "opexpand/toolkit/toolkit.h"
#include "opexpand/toolkit/version.h"

// C++ has no stable ABI, so a plugin loads only into the version whose headers it was compiled with.
#define OPEXPAND_PLUGIN(toolkit)                                                                             \
  extern "C" [[gnu::visibility("default")]] const char* OpexpandPluginVersion() { return OPEXPAND_VERSION; } \
  extern "C" [[gnu::visibility("default")]] void OpexpandRegisterPlugin(::opexpand::Toolkit&(toolkit))
