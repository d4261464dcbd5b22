// The program in which ONNX Runtime runs for a verification. Its standard input is a socket to the verifier.
#include <unistd.h>

#include "opexpand/runtime/ort_host.h"

int main() { opexpand::ServeOrt(STDIN_FILENO); }
