# onnx2tf needs a newer Python than the other backends have.
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - pip
