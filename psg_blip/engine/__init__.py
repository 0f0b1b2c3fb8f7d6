"""Training and evaluation runs: what tools/train_net.py and `psg-blip train` do."""
