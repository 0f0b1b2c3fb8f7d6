"""Panoptic scene graph generation on Detectron2.

Importing the package registers its models, and the datasets psg_train and psg_test.
"""

from importlib.util import find_spec

if find_spec("detectron2") is None:
    raise ImportError(
        "psg-blip needs detectron2, which is not on PyPI. Install it with "
        "`conda install -c conda-forge detectron2`, or run `make env` in a checkout of psg-blip."
    )

from detectron2.utils.file_io import PathManager

from psg_blip.data.catalog import register_openpsg, register_psg
from psg_blip.data.given_masks import MaskFile
from psg_blip.formats.graphs.reader import read_graphs
from psg_blip.utils.errors import PsgError

from . import sgt  # noqa: F401 (it registers the Scene Graph Transformer)
from .checkpoint import Weights
from .config import add_psg_config
from .modeling import CATQ, CRF, MLGCN, ContextCRF, Mask2Former, Mask2FormerCRF
from .predictor import Predictor
from .structures import SceneGraph, Vocabulary

__all__ = [
    "CATQ",
    "CRF",
    "MLGCN",
    "ContextCRF",
    "Mask2Former",
    "Mask2FormerCRF",
    "MaskFile",
    "Predictor",
    "PsgError",
    "SceneGraph",
    "Vocabulary",
    "Weights",
    "add_psg_config",
    "read_graphs",
    "register_psg",
]

# iopath 0.1.9's telemetry prints a traceback when the first file is opened.
PathManager.set_logging(False)
register_openpsg()
