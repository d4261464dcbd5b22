#include "opexpand/cli/program.h"

int main(int argc, char** argv) { return opexpand::cli::RunProgram(argc, argv); }
