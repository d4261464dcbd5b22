# What builds and runs opexpand, with requirements.txt. The linters are in environment-tools.yml.
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - gxx 15.*
  - sysroot_linux-64 2.28.*  # The oldest glibc that the program and the wheel run on.
  - cmake >=3.28
  - ninja
  - ccache
  - patchelf >=0.18
  - python 3.11.*
  - pip
  - libprotobuf
  - onnxruntime-cpp 1.24.* *cpu  # Only for its headers: the library of requirements.txt has none.
  - libhwy 1.4.*
  - xbyak 7.*
  - tbb-devel >=2022
  - libboost-headers
  - mimalloc
  - fmt
  - miniz
  - cli11
  - tomlplusplus
  - nlohmann_json
  - mpich
  - gtest
  - gmock
  - rapidcheck
