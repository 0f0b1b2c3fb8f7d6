"""The four feature levels that every backbone gives, under detectron2's names."""

STRIDES = {"res2": 4, "res3": 8, "res4": 16, "res5": 32}
