# The oldest Python that adapters must run on.
channels:
  - conda-forge
dependencies:
  - python 3.7.*
  - pip
