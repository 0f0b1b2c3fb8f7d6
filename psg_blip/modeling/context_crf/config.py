"""The config keys of the CRF that the ready-made model uses."""

from psg_blip.config import NON_NEGATIVE, UNDER_ONE, Key, Keys, Stage
from psg_blip.config.run_keys import FLIP_KEYS
from psg_blip.modeling.base.config import LABEL_KEYS, LOGIT_ADJUSTMENT_KEYS

CONTEXT_CRF_KEYS: Keys = {
    "MODEL.CONTEXT_CRF.DIM": Key(128, "The width of the nodes' and the pairs' features."),
    "MODEL.CONTEXT_CRF.RANK": Key(128, "The rank of the multilinear energy."),
    "MODEL.CONTEXT_CRF.ROUNDS": Key(
        1, "The number of rounds in which each node is updated from its pairs.", valid=NON_NEGATIVE
    ),
    "MODEL.CONTEXT_CRF.MEMBERS": Key(
        4, "The size of the ensemble. Its members learn side by side; their logits are averaged."
    ),
    "MODEL.CONTEXT_CRF.APPEARANCE": Key(
        "none", "The frozen encoder for records that have a photo: `none`, `resnet18` or `siglip`."
    ),
    "MODEL.CONTEXT_CRF.DROPOUT": Key(
        0.1, "The share of features that training drops.", Stage.TRAINING, valid=UNDER_ONE
    ),
    "MODEL.CONTEXT_CRF.GUIDANCE_WEIGHT": Key(
        0.0,
        "The weight of the loss by which SigLIP's embedding of a triplet's words guides training.",
        Stage.TRAINING,
        valid=NON_NEGATIVE,
    ),
    "MODEL.CONTEXT_CRF.MAX_EDGES": Key(
        100, "The largest number of edges in a graph.", Stage.INFERENCE
    ),
    **FLIP_KEYS,
    **LABEL_KEYS,
    **LOGIT_ADJUSTMENT_KEYS,
}
