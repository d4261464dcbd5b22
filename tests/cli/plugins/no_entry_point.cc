// A shared library that is not a plugin.
int Unrelated() { return 0; }
