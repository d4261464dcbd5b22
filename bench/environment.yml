# Where the whole models are exported, and their peers run. requirements.txt has the rest.
channels:
  - conda-forge
dependencies:
  - python 3.11.*
  - pip
  - pytorch-cpu 2.*
  - torchvision * cpu*
