"""What a model says about its own tensors, when a checkpoint is saved or loaded."""

from collections.abc import Collection

from detectron2.config import CfgNode

from psg_blip.utils.weight_files import State


class ModelWeights:
    """The part of `BaseModel` that `psg_blip.checkpoint` calls. A model overrides what it needs.

    A "part" is a top-level module of the model, such as "backbone".

    Attributes:
        class_heads: the prefixes of the tensors that have a row for each class. With other
            classes they start fresh, and with the same classes in another order they are sorted.
        predicate_heads: the same for the predicates.
    """

    class_heads: tuple[str, ...] = ()
    predicate_heads: tuple[str, ...] = ()

    @classmethod
    def fetched_parts(cls, cfg: CfgNode) -> dict[str, str]:
        """The parts that the constructor loads from another file, each with that file's name.

        A checkpoint leaves them out.
        """
        return {}

    def prepare_saved_config(self, cfg: CfgNode) -> None:
        """Change the copy of the config that a checkpoint stores, so that it rebuilds the model."""

    @classmethod
    def check_stored_config(cls, cfg: CfgNode, source: str) -> None:
        """Raise a `PsgError` if the checkpoint `source` sets a key that no stranger's file may."""

    @classmethod
    def use_stored_parts(
        cls, cfg: CfgNode, stored_cfg: CfgNode, stored_parts: Collection[str], resuming: bool
    ) -> None:
        """Change a run's config so that the constructor fetches nothing that a checkpoint holds.

        Args:
            cfg: the run's config, changed in place before the model is built.
            stored_cfg: the checkpoint's config.
            stored_parts: the parts that the checkpoint has tensors of.
            resuming: whether the checkpoint is this run's own.
        """

    def adapt_pretrained(self, state: State, cfg: CfgNode) -> State:
        """Convert the tensors that training starts from, which may be another model's.

        Args:
            state: a checkpoint's tensors, or an official file's in our `Mask2Former`'s names.
            cfg: this model's config.

        Returns:
            The tensors in this model's names and shapes. A whole part may be missing.
        """
        return state
