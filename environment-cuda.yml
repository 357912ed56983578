# What `make env` takes in place of environment.yml where there is an NVIDIA GPU.
# Detectron2's build decides the versions of the rest.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10
  - detectron2=0.6=cuda*
  - pytorch >=2.6 cuda*
  - torchvision=*=cuda*
  - font-ttf-noto # class names in any script
  - font-ttf-noto-cjk
  - pip
  - setuptools<82 # detectron2.model_zoo imports pkg_resources
