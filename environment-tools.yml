# The linters and Graphviz. The demo needs none of them.
channels:
  - conda-forge
dependencies:
  - python 3.11.*
  - clang-tools 22.*
  - clang 22.*
  - graphviz
  - ruff
  - mypy
