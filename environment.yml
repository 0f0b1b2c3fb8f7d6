# What `make env` builds in .conda/. It adds "=cuda*" or "=cpu*" to detectron2's line.
# PyTorch 2.10 is tested. Each build of detectron2 is for one version of PyTorch.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python =3.12
  - detectron2 =0.6
  - pytorch >=2.10
  - pip
