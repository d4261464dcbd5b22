# For each backend that has no file of its own here. NAME.txt has its packages.
channels:
  - conda-forge
dependencies:
  - python 3.11.*
  - pip
