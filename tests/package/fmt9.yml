# The fmt that Debian 12 has, and an spdlog that is built on it: a program with these can use the library.
channels:
  - conda-forge
dependencies:
  - fmt 9.*
  - spdlog 1.11.*
