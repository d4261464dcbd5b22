# Clang with libFuzzer and the sanitizers. It builds on the libraries, C++ library included, of environment.yml.
channels:
  - conda-forge
dependencies:
  - clang 22.*
  - clangxx 22.*
  - compiler-rt 22.*
  - llvm-tools 22.*
