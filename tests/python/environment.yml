# Where the wheel is tested: on the oldest Python that it is for, beside libraries that bring their own Protobuf and TBB.
channels:
  - conda-forge
dependencies:
  - python 3.10.*
  - pip
  - pytorch-cpu
