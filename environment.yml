# What `make env` installs in .conda/. Detectron2 is not on PyPI, and PyTorch comes with it.
# The solver takes the newest Python that Detectron2 is built for.
# On a machine with an NVIDIA driver, tools/create_env.py asks for the CUDA builds and nvcc.
name: denet
channels:
  - conda-forge
dependencies:
  - python>=3.13
  - detectron2=0.6
  - ninja
  - pip
