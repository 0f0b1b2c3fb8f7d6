"""A file of labels whose format is not yet known."""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Raw

from psg_blip.data.annotations import decode_bytes, read_json_bytes
from psg_blip.utils.errors import PsgError
from psg_blip.utils.progress import with_progress

HEAD_BYTES = 4096

Records = list[Raw] | dict[str, Raw]  # a JSON list or object, whose values are not yet decoded


class LabelFile:
    """Shows a file's outline, and decodes its records one at a time, which takes little memory.

    Args:
        path: the file.
        others: the other files that the user named. A companion is looked for among them first.
    """

    def __init__(self, path: Path, others: Sequence[Path] = ()) -> None:
        self.path = path
        self.others = others

    @cached_property
    def head(self) -> bytes:
        """The file's first bytes."""
        try:
            with self.path.open("rb") as file:
                return file.read(HEAD_BYTES).removeprefix(BOM_UTF8).lstrip()
        except OSError as error:
            raise PsgError(f"cannot read {self.path}: {error.strerror}") from None

    @property
    def is_json(self) -> bool:
        """Whether the file is meant to be JSON, by its suffix or by how it starts."""
        start = b"".join(self.head.split())
        return self.path.suffix.lower() == ".json" or start.startswith((b'{"', b"[{"))

    @cached_property
    def top(self) -> Records:
        """The outermost list or object. It is an empty list if the file is not JSON."""
        if not self.is_json:
            return []
        content = read_json_bytes(self.path)
        return decode_bytes(content, Records, str(self.path), "a format of labels")

    @property
    def keys(self) -> set[str]:
        """The keys of the outermost object. A list has none."""
        return set(self.top) if isinstance(self.top, dict) else set()

    @cached_property
    def record_keys(self) -> set[str]:
        """The keys of the first record, if the file is a list or an object of records."""
        return first_keys(self.top)

    def section(self, key: str) -> list[Raw]:
        """The list under this key of the outermost object."""
        if not isinstance(self.top, dict) or key not in self.top:
            raise PsgError(f"{self.path} has no list of {key}")
        try:
            return msgspec.json.decode(self.top[key], type=list[Raw])
        except msgspec.ValidationError as error:
            raise PsgError(f"{self.path}, {key}: {error}") from None

    def read_records[T, R](
        self, schema: type[T], convert: Callable[[str, T], R], section: str = ""
    ) -> list[R]:
        """Decode and convert each record, with a progress bar.

        Args:
            schema: the type of one record, usually a `msgspec.Struct`.
            convert: takes a record's key (in a list, its index as text) and the record. It may
                raise `ValueError`, whose message is shown after the file and the record.
            section: the key of the list of records. By default they are the whole file.

        Returns:
            What `convert` returned for each record.
        """
        records = self.section(section) if section else self.top
        items = records.items() if isinstance(records, dict) else enumerate(records)
        # Some tools write a whole number as 480.0, or as "480".
        decoder = msgspec.json.Decoder(schema, strict=False)
        results = []
        for key, raw in with_progress(items, f"reading {self.path.name}", len(records)):
            try:
                results.append(convert(str(key), decoder.decode(raw)))
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                place = f"{section or 'record '}[{key!r:.80}]{_identity(raw)}"
                raise PsgError(f"{self.path}, {place}: {error}") from None
        return results

    def companion(self, pattern: str) -> Path | None:
        """The file whose name fits this pattern: one that the user named, or one beside this."""
        for candidates in (self.others, sorted(self.path.parent.iterdir())):
            found = [path for path in candidates if has_name(path, pattern)]
            beside = [path for path in found if path.parent == self.path.parent]
            found = beside or found
            if len(found) > 1:
                raise PsgError(
                    f"{self.path} could go with {found[0]} or {found[1]}; "
                    "name the right one alone on the command line"
                )
            if found:
                return found[0]
        return None

    def required_companion(self, pattern: str) -> Path:
        """As `companion`, but it is an error if there is none."""
        path = self.companion(pattern)
        if path is None:
            raise PsgError(f"{self.path} needs a file named {pattern} in its folder")
        return path


def has_name(path: Path, pattern: str) -> bool:
    """Whether the file's name fits a lower-case pattern such as "*class*.csv", in any case."""
    return fnmatch(path.name.lower(), pattern)


def first_keys(records: Records) -> set[str]:
    """The keys of the first JSON object among these values, or inside the lists among them."""
    for raw in records.values() if isinstance(records, dict) else records:
        try:
            value = msgspec.json.decode(raw, type=Records)
            if isinstance(value, list) and value:
                value = msgspec.json.decode(value[0], type=dict[str, Raw])
        except (ValueError, RecursionError, msgspec.DecodeError):
            continue
        if isinstance(value, dict) and value:
            return set(value)
    return set()


class _Ids(msgspec.Struct):
    image_id: int | str | None = None
    id: int | str | None = None


def _identity(raw: Raw) -> str:
    """For a message: the record's own id, if it has one."""
    try:
        ids = msgspec.json.decode(raw, type=_Ids)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return ""
    if ids.image_id is not None:
        return f" (image_id {ids.image_id!r:.80})"
    return "" if ids.id is None else f" (id {ids.id!r:.80})"
