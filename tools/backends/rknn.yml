channels:
  - conda-forge
dependencies:
  - python 3.11.*
  - pip
  - pytorch 2.4.0 cpu_generic*
  - numpy 1.26.4
