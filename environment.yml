# What `make env` builds in .conda/. No build is pinned: a machine with an NVIDIA driver gets CUDA, any other the CPU.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python =3.12
  - detectron2 =0.6
  - pytorch >=2.10
  - pip
