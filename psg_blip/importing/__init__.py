"""`psg-blip import`: from other formats to an annotation file. `dataset.py` lists the steps."""
