"""The settings of an import."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from psg_blip.data.annotations import MasksIn


@dataclass(frozen=True)
class ImportOptions:
    """The options of `psg-blip import`.

    Attributes:
        image_root: the folder that the new file's paths start from.
        output: the new annotation file.
        photos: the photos' folder, if it is not one of the usual ones.
        masks: likewise, the folder of the panoptic PNGs.
        test_share: the share of the photos to hold out, if nothing else gives the split.
        test_labels: files of labels whose photos are all for testing.
        masks_in: the pixels that the labels were drawn on, where an EXIF tag turns a photo.
        stuff: classes that are stuff, even if they repeat within images.
        things: classes that are things, even if the labels mark them as stuff.
        class_map: a table that renames classes.
        predicate_map: a table that renames predicates.
        max_classes: keep only this many of the commonest classes.
        max_predicates: keep only this many of the commonest predicates.
        boxes_only: whether to leave boxes as they are, and make no masks of them.
        scoring_only: whether the dataset may have no image to train on.
        device: where the model that makes masks runs. By default it is the GPU, if there is one.
    """

    image_root: Path
    output: Path
    photos: Path | None = None
    masks: Path | None = None
    test_share: float | None = None
    test_labels: Sequence[Path] = ()
    masks_in: MasksIn | None = None
    stuff: Sequence[str] = ()
    things: Sequence[str] = ()
    class_map: Path | None = None
    predicate_map: Path | None = None
    max_classes: int | None = None
    max_predicates: int | None = None
    boxes_only: bool = False
    scoring_only: bool = False
    device: str | None = None

    @property
    def new_masks(self) -> Path:
        """The folder for the PNGs that the import makes."""
        return self.output.with_name(f"{self.output.stem}_masks")
