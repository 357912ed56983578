# What `make env` takes in place of environment.yml where there is an NVIDIA GPU.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - detectron2=0.6=cuda129*
  - pytorch=2.12=cuda*
  - torchvision
  - pip
  - setuptools<82 # detectron2.model_zoo imports pkg_resources
