"""What CATQ saves in a checkpoint, and how it takes pretrained tensors."""


class CatqWeights:
    class_heads: tuple[str, ...] = ("decoder.class_head.", "panoptic.decoder.class_head.")
    predicate_heads: tuple[str, ...] = (
        "predicate_head.2.",
        "visual_decoder.predicate_head.",
        "criterion.",
    )
