# What `make env` installs in .conda/. Detectron2 is not on PyPI, so PyTorch comes with it.
name: denet
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6
  - ninja
  - pip
