// What OPEXPAND_PLUGIN gives with the headers of another version.
extern "C" [[gnu::visibility("default")]] const char* OpexpandPluginVersion() { return "0.0.1"; }
