# Detectron2 and torch for a machine without an NVIDIA GPU. `make env` adds the rest from PyPI.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - pytorch=2.10=cpu*
  - torchvision=0.25=cpu*
  - font-ttf-noto # class names in any script
  - font-ttf-noto-cjk
  - pip
  - setuptools<82 # detectron2.model_zoo imports pkg_resources
