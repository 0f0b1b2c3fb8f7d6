"""The config keys that psg-blip adds to detectron2's. The defaults are the paper's."""

import torch
from detectron2.config import CfgNode

from psg_blip.structures import Vocabulary

MASK2FORMER_URL = (
    "https://dl.fbaipublicfiles.com/maskformer/mask2former/coco/panoptic/"
    "maskformer2_R50_bs16_50ep/model_final_94dc52.pkl"
)
BLIP2_URL = "https://storage.googleapis.com/sfr-vision-language-research/LAVIS/models/BLIP2/blip2_pretrained_vitL.pth"


def add_psg_config(cfg: CfgNode) -> None:
    """Add psg-blip's keys to a detectron2 config, and default to the CPU where there is no GPU."""
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    _add_model(cfg.MODEL)
    _add_blip2(cfg.MODEL)
    _add_companions(cfg.MODEL)
    _add_sgt(cfg)

    # Hold this many photos of each training set out of training, and score them as "<name>_val".
    cfg.DATASETS.VAL_PHOTOS = 0
    # Over 0, use only the first so many images of each dataset: for trial runs.
    cfg.DATASETS.FIRST_IMAGES = 0
    # Segments of these classes, and their relations, are left out of training, and get scores of their own.
    cfg.DATASETS.HELD_OUT_CLASSES = ()
    # A file in OpenPSG's format, and the folder that its paths start from. They give own_train and own_test.
    cfg.DATASETS.ANNOTATIONS = ""
    cfg.DATASETS.IMAGE_ROOT = ""
    # Where the scenes of demo_* and demo_sparse_* are drawn when a run first names them.
    cfg.DATASETS.DEMO_ROOT = "output/demo_scenes"

    # With CROP.ENABLED, half the samples are resized to one of SHORT_SIDES, then cropped to SIDE_RANGE a side.
    cfg.INPUT.CROP.SHORT_SIDES = (400, 500, 600)
    cfg.INPUT.CROP.SIDE_RANGE = (384, 600)

    # The schedule, where MAX_ITER is 0 and STEPS is empty. A given MAX_ITER scales the decay's place with it.
    cfg.SOLVER.EPOCHS = 20.0
    cfg.SOLVER.DECAY_EPOCHS = (15.0,)
    # Images that a process takes at once. It accumulates gradients up to its share of IMS_PER_BATCH.
    cfg.SOLVER.IMS_PER_FORWARD = 1
    # Numbered checkpoints kept, the oldest going first; 0 keeps all. The final and the best always stay.
    cfg.SOLVER.CHECKPOINTS_KEPT = 3
    cfg.SOLVER.BACKBONE_MULTIPLIER = 0.1
    cfg.SOLVER.BETAS = (0.9, 0.999)
    # Like SOLVER.AMP.ENABLED, for inference: bf16 where the device has it.
    cfg.TEST.AMP = True
    # The score on the validation split that chooses model_best.pth.
    cfg.TEST.BEST_BY = "single_mask/mR@20"
    # For a CRF: "sgcls" gives it the true masks, and "predcls" their classes too. Left empty, as it was trained.
    cfg.TEST.MODE = ""


def _add_model(model: CfgNode) -> None:
    # Left empty, the names come from the first dataset.
    model.VOCABULARY = CfgNode({"THINGS": [], "STUFF": [], "PREDICATES": []})
    model.DIM = 256
    model.SMALL_BACKBONE = CfgNode({"WIDTHS": [32, 64, 96, 128]})
    # A NAME of timm's takes the place of BACKBONE.NAME. WEIGHTS is "pretrained", a file, or "" for random ones.
    model.TIMM = CfgNode({"NAME": "", "WEIGHTS": "pretrained"})
    model.PIXEL_DECODER = CfgNode(
        {"LAYERS": 6, "HEADS": 8, "POINTS": 4, "FFN_DIM": 1024, "NORM_GROUPS": 32}
    )
    model.DECODER = CfgNode({"SLOTS": 100, "LAYERS": 9, "HEADS": 8, "FFN_DIM": 2048})

    model.CATQ = CfgNode()
    # A fourth decoder finds all segments, and the triplets' ends are assigned to them.
    model.CATQ.GROUNDED = False
    model.CATQ.PANOPTIC_WEIGHT = 1.0  # of that decoder's losses
    model.CATQ.SOAG = True
    model.CATQ.FUSION_LAYERS = 1
    # When starting from a Mask2Former, give each object another query than its subject (docs/experiments.md).
    model.CATQ.SHIFT_OBJECT_SLOTS = False
    # The Relation Visual Decoder. PROMPT is "relation", "mean" or "concat" (the paper's table 4).
    model.CATQ.VISUAL_LAYERS = 2
    model.CATQ.PROMPT = "relation"
    # Text guidance: "visual_text", "text" or "none" (table 3), and its weight λ (table 5).
    model.CATQ.GUIDANCE = "visual_text"
    model.CATQ.GUIDANCE_WEIGHT = 15.0

    # Each weight serves the loss and the matching cost alike.
    for section, name in (
        ("RELATION_HEAD", "MLPRelationHead"),
        ("CONTEXT_FUSION", "ContextFusion"),
        ("SOAG", "SOAG"),
        ("MATCHER", "HungarianMatcher"),
        ("PREDICATE_LOSS", "CrossEntropyLoss"),
    ):
        model[section] = CfgNode({"NAME": name})
    model.LOSS = CfgNode(
        {"CLASS_WEIGHT": 2.0, "BCE_WEIGHT": 5.0, "DICE_WEIGHT": 5.0, "PREDICATE_WEIGHT": 4.0}
    )
    model.LOSS.NO_OBJECT_WEIGHT = 0.1
    model.LOSS.NO_RELATION_WEIGHT = 0.02
    # A mask's loss reads POINTS points. This share of them are the least certain of OVERSAMPLE × POINTS.
    model.LOSS.POINTS = 12544
    model.LOSS.UNCERTAIN_SHARE = 0.75
    model.LOSS.OVERSAMPLE = 3.0
    model.LOSS.SEESAW = CfgNode({"ENABLED": False, "P": 0.8, "Q": 2.0, "EPS": 0.01})

    model.INFERENCE = CfgNode()
    # Mask2Former keeps the slots whose class scores over this.
    model.INFERENCE.OBJECT_THRESHOLD = 0.8
    # CATQ takes nodes from the slots whose probability of some relation is over this.
    model.INFERENCE.RELATION_THRESHOLD = 0.5
    # A segment goes if less than this share of its mask is left when the masks are made disjoint.
    model.INFERENCE.OVERLAP_THRESHOLD = 0.8
    # Over 1, each slot's runner-up predicates join the unmerged edges.
    model.INFERENCE.PREDICATES_PER_SLOT = 1
    # In a grounded CATQ, an end that fits no segment becomes a node too, if it scores over this. At 1, none does.
    model.INFERENCE.MISSED_END_THRESHOLD = 0.8
    # Each predicate's probability is divided by its count in training, to this power. From 0 to 1 favours rare ones.
    model.INFERENCE.LOGIT_ADJUSTMENT = 0.0


def _add_companions(model: CfgNode) -> None:
    # A sentence encoder (hub name or folder), a file in GloVe's format, or "one-hot". Zeros pad a vector to WIDTH.
    model.LABELS = CfgNode({"VECTORS": "sentence-transformers/all-MiniLM-L6-v2", "WIDTH": 384})

    model.CRF = CfgNode({"RANK": 128, "HIDDEN": 256, "ROUNDS": 2})
    # The meta-architecture CRF is given masks with their classes ("predcls") or without ("sgcls").
    model.CRF.MODE = "predcls"
    # Mask2FormerCRF trains its segmenter along, unless it is frozen.
    model.CRF.FREEZE_SEGMENTER = False
    model.CRF.NO_RELATION_WEIGHT = 0.2
    # In training: the share of pooled features dropped, and the boxes' noise, as a share of the image's side.
    model.CRF.DROPOUT = 0.5
    model.CRF.BOX_NOISE = 0.005
    model.CRF.MOST_EDGES = 100

    # The CRF that the ready-made model uses. In each round, the nodes hear from their pairs.
    model.CONTEXT_CRF = CfgNode({"DIM": 128, "RANK": 128, "ROUNDS": 1, "DROPOUT": 0.1})
    # So many copies learn side by side, and their logits are averaged.
    model.CONTEXT_CRF.MEMBERS = 4
    # The frozen encoder for the records that have a photo: "none", "resnet18" or "siglip".
    model.CONTEXT_CRF.APPEARANCE = "none"
    # Over 0, SigLIP's embedding of each triplet's words guides training.
    model.CONTEXT_CRF.GUIDANCE_WEIGHT = 0.0
    model.CONTEXT_CRF.MAX_EDGES = 100

    # The classifier of MLGCN, and that of the predicates in CATQ and the CRF. Switched off, it is a linear layer.
    model.GCN = CfgNode({"ENABLED": False, "HIDDEN": 1024})
    # What MLGCN recognises: "objects" or "predicates".
    model.GCN.TAGS = "objects"
    # Labels are linked by "cooccurrence" in images or, predicates only, by the classes at their "ends".
    model.GCN.LINKS = "cooccurrence"
    # The paper's τ and p.
    model.GCN.THRESHOLD = 0.4
    model.GCN.NEIGHBOUR_SHARE = 0.2


def _add_sgt(cfg: CfgNode) -> None:
    # The transformer of the expansion and layout stages. Edges attend to one another in EDGE_DIM channels.
    own = cfg.MODEL.SGT = CfgNode(
        {"DIM": 128, "LAYERS": 4, "EDGE_DIM": 32, "EDGE_ATTENTION": True, "CONVERSES": True}
    )
    # A larger graph is worked in parts.
    own.MOST_NODES = 32
    # The generator's widths, from fine to coarse; those of its painted layout and its discriminator; the losses.
    own.IMAGE = CfgNode(
        {"WIDTHS": [64, 128, 256, 256], "LAYOUT_DIM": 32, "DISCRIMINATOR_WIDTHS": [64, 128, 256]}
    )
    own.IMAGE.L1_WEIGHT = 10.0
    own.IMAGE.ADVERSARIAL_WEIGHT = 1.0
    # The layout and image stages learn from crops that keep at least this share of a photo's width and height.
    cfg.INPUT.CROP.LEAST_SHARE = 0.5


def _add_blip2(model: CfgNode) -> None:
    model.BLIP2 = CfgNode()
    model.BLIP2.ENABLED = True
    # LAVIS's .pth (URL or path), a Hugging Face checkpoint (hub name or folder), or "" for random weights.
    model.BLIP2.WEIGHTS = BLIP2_URL
    # LAVIS's second file. Left empty, it is clip_vit_L.pth beside WEIGHTS.
    model.BLIP2.VIT_WEIGHTS = ""
    # A hub name, or a folder with tokenizer.json. Left empty: the WEIGHTS folder's own, else BERT's.
    model.BLIP2.TOKENIZER = ""
    # The shape, in transformers' terms. A Hugging Face checkpoint brings its own.
    model.BLIP2.TOKENS = 32
    model.BLIP2.VISION = CfgNode(
        {
            "model_type": "clip_vision_model",
            "hidden_size": 1024,
            "intermediate_size": 4096,
            "num_hidden_layers": 23,
            "num_attention_heads": 16,
            "image_size": 224,
            "patch_size": 14,
            "hidden_act": "quick_gelu",
            "layer_norm_eps": 1e-5,
            "qkv_bias": True,
        }
    )
    model.BLIP2.QFORMER = CfgNode(
        {
            "hidden_size": 768,
            "intermediate_size": 3072,
            "num_hidden_layers": 12,
            "num_attention_heads": 12,
            "cross_attention_frequency": 2,
            "vocab_size": 30523,
            "max_position_embeddings": 512,
            "hidden_act": "gelu",
            "layer_norm_eps": 1e-12,
            "use_qformer_text_input": True,
        }
    )


def set_vocabulary(cfg: CfgNode, vocabulary: Vocabulary) -> None:
    names = cfg.MODEL.VOCABULARY
    names.THINGS, names.STUFF = list(vocabulary.things), list(vocabulary.stuff)
    names.PREDICATES = list(vocabulary.predicates)
