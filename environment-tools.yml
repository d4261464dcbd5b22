# The linters, Graphviz, and the Python packages that hold ONNX's node tests. The demo needs none of them.
channels:
  - conda-forge
dependencies:
  - python 3.11.*
  - onnx 1.22.*
  - onnxruntime 1.26.* *cpu
  - numpy
  - clang-tools 22.*
  - clang 22.*
  - graphviz
  - ruff
  - mypy
