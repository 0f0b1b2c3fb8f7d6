"""The config keys that name a part which users can replace. docs/extending.md shows how."""

from psg_blip.config import Key, Keys

CATQ_PART_KEYS: Keys = {
    "MODEL.RELATION_HEAD.NAME": Key("MLPRelationHead", "The class of the relation head."),
    "MODEL.CONTEXT_FUSION.NAME": Key("ContextFusion", "The class of a context fusion block."),
    "MODEL.SOAG.NAME": Key("SOAG", "The class that makes the relation queries' attention mask."),
}

MATCHER_NAME_KEYS: Keys = {
    "MODEL.MATCHER.NAME": Key("HungarianMatcher", "The class that matches queries to targets."),
}

PREDICATE_LOSS_NAME_KEYS: Keys = {
    "MODEL.PREDICATE_LOSS.NAME": Key("CrossEntropyLoss", "The class of the predicates' loss."),
}
