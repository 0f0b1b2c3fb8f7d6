"""A record while it is being imported, and the edits that keep its relations right."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from psg_blip.data.annotations import MAX_RELATIONS, MAX_SEGMENTS, MasksIn
from psg_blip.formats.labels import LabelledObject, LabelledPhoto, Labels
from psg_blip.utils.errors import PsgError


@dataclass(slots=True)
class Draft:
    """One photo's labels, with what the steps of the import have found out.

    Attributes:
        image_id: its id in the new dataset.
        labels: its objects and relations, which the steps change in place.
        source: the file that it came from.
        photo_path: the photo's path from the image root, or "" if there is no photo.
        png_path: likewise, its panoptic PNG's.
        split: "train" or "test" if the user has said which, and otherwise "".
        masks_in: the pixels that the record refers to, if an EXIF tag turns the photo.
        masks_by: the model that made some of its masks.
        dropped_ids: the segments of a given PNG that are no longer among its objects.
    """

    image_id: str
    labels: LabelledPhoto
    source: Labels
    photo_path: str = ""
    png_path: str = ""
    split: str = ""
    masks_in: MasksIn | None = None
    masks_by: str | None = None
    dropped_ids: list[int] = field(default_factory=list)

    @property
    def place(self) -> str:
        """Names the record in a message."""
        return f"{self.source.path}, image {self.labels.id!r}"

    def segment_ids(self) -> list[int]:
        """Each object's value in the PNG, once there is one."""
        return [int(labelled.id or 0) for labelled in self.labels.objects]

    def keep_objects(self, is_kept: Callable[[LabelledObject], object]) -> Counter[str]:
        """Drop the other objects and their relations.

        Returns:
            How many "objects" and "relations" were dropped.
        """
        labels = self.labels
        kept = [index for index, labelled in enumerate(labels.objects) if is_kept(labelled)]
        if len(kept) == len(labels.objects):
            return Counter()

        new_index = {old: new for new, old in enumerate(kept)}
        if labels.png_name:
            ids = enumerate(self.segment_ids())
            self.dropped_ids += [segment_id for index, segment_id in ids if index not in new_index]
        relations = [
            (new_index[subject], new_index[object_], predicate)
            for subject, object_, predicate in labels.relations
            if subject in new_index and object_ in new_index
        ]
        dropped = Counter(
            objects=len(labels.objects) - len(kept),
            relations=len(labels.relations) - len(relations),
        )
        labels.objects = [labels.objects[index] for index in kept]
        labels.relations = relations
        return dropped

    def require_within_limits(self) -> None:
        """Refuse more objects or relations than a record may have."""
        for kind, count, limit in (
            ("objects", len(self.labels.objects), MAX_SEGMENTS),
            ("relations", len(self.labels.relations), MAX_RELATIONS),
        ):
            if count > limit:
                raise PsgError(f"{self.place}: {count} {kind} are over the limit of {limit}")


def make_drafts(sources: Sequence[Labels], notices: list[str]) -> list[Draft]:
    """A draft for each photo, with an id that is unique among all the files.

    The photos move from `sources` to the drafts, so that each is freed with its draft.
    """
    uses: Counter[str] = Counter()
    for source in sources:
        ids = Counter(str(photo.id) for photo in source.photos)
        if repeated := [image_id for image_id, count in ids.items() if count > 1]:
            raise PsgError(f"{source.path} has two records of the image {repeated[0]!r}")
        uses.update(ids)
    if any(count > 1 for count in uses.values()):
        notices.append("several files use one image id, so each is now led by its file's number")

    drafts = []
    for number, source in enumerate(sources, 1):
        for photo in source.photos:
            image_id = str(photo.id)
            if uses[image_id] > 1:
                image_id = f"{number}-{image_id}"
            drafts.append(Draft(image_id, photo, source))
        source.photos = []
    return drafts
