"""`psg-blip doctor`: try a training run's every part for a moment, before the run itself.

checkup   the checks, in their order
report    runs one check on each process, and prints what it found
machine   the versions, the devices, the link between the processes, and the output folder
dataset   the data, against OpenPSG's counts
steps     training steps: their time, and the memory at the largest size
"""

from .checkup import run_doctor

__all__ = ["run_doctor"]
