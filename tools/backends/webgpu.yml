# With a software Vulkan driver, for machines that have no GPU.
channels:
  - conda-forge
dependencies:
  - python 3.11.*
  - pip
  - libvulkan-loader
  - mesa-lavapipe
