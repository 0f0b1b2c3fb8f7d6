"""Choosing the test images."""

from psg_blip.data.catalog import by_hash_of_name
from psg_blip.utils.errors import PsgError

from .draft import Draft
from .options import ImportOptions

TEST_SHARE = 0.2


def mark_test_labels(drafts: list[Draft], options: ImportOptions) -> None:
    """Put the photos of `--test-labels` in the test split."""
    test_files = {path.resolve() for path in options.test_labels}
    files = {path: path.resolve() for path in {draft.source.path for draft in drafts}}
    if others := test_files - set(files.values()):
        raise PsgError(f"--test-labels: {min(others)} has no labelled photo")
    for draft in drafts:
        if files[draft.source.path] in test_files:
            draft.split = "test"


def share_to_hold_out(drafts: list[Draft], options: ImportOptions) -> float | None:
    """The share of the photos to hold out, or None if the user has given the split."""
    if any(draft.split for draft in drafts):
        if options.test_share is not None:
            raise PsgError(
                "--test-share has no effect, as a table or --test-labels gives the split"
            )
        return None
    share = TEST_SHARE if options.test_share is None else options.test_share
    if not 0 <= share < 1:
        raise PsgError(f"--test-share must be from 0 to under 1, not {share}")
    return share


def choose_test_ids(drafts: list[Draft], share: float | None, notices: list[str]) -> list[str]:
    """The ids of the test images. All the records of one photo are in one split.

    Args:
        drafts: the finished drafts.
        share: from `share_to_hold_out`. Photos are held out by a hash of their names.
        notices: for the user.
    """
    if share is None:
        return [draft.image_id for draft in drafts if draft.split == "test"]

    candidates = [draft for draft in drafts if draft.labels.relations]
    with_photo = [draft for draft in candidates if draft.photo_path]
    if share and 0 < len(with_photo) < len(candidates):
        candidates = with_photo  # so that any model can be scored on them
        notices.append("the test images are chosen among the records that have a photo")

    names = by_hash_of_name(set(map(_photo_name, candidates)))
    count = max(round(share * len(names)), 1) if share else 0
    held_out = set(names[: min(count, len(names) - 1)])
    return [draft.image_id for draft in drafts if _photo_name(draft) in held_out]


def _photo_name(draft: Draft) -> str:
    return draft.photo_path or draft.labels.file_name
