"""The vocabulary: renaming, keeping the commonest names, and telling things from stuff."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from psg_blip.formats.labels import Labels, clean_name, name_key
from psg_blip.formats.name_table import read_name_table
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError, first_few

from .draft import Draft
from .options import ImportOptions


class Renamer(dict[str, str]):
    """Maps each name in the files to its name in the dataset, or to "" if it is left out.

    Names that differ only in letter case or spaces get the spelling that came first.

    Args:
        table: the user's table of new names, if there is one.
        lower_case: whether to put every name in lower case.
    """

    def __init__(self, table: Path | None, lower_case: bool) -> None:
        self.table = table
        self.lower_case = lower_case
        self.new_names = read_name_table(table) if table else {}
        self.spellings: dict[str, str] = {}

    def __missing__(self, name: str) -> str:
        new_name = clean_name(self.new_names.get(name_key(name), name))
        key = name_key(new_name)
        spelling = key if self.lower_case else new_name
        self[name] = self.spellings.setdefault(key.casefold(), spelling)
        return self[name]

    def report_unused(self, notices: list[str]) -> None:
        """Name the table's rows that fit no name. It is an error if none fits."""
        used = set(map(name_key, self))
        unused = [name for name in self.new_names if name not in used]
        if self.table and len(unused) == len(self.new_names):
            raise PsgError(f"{self.table}: the labels have no name that is in its first column")
        if unused:
            notices.append(f"the labels lack these names of {self.table}: {first_few(unused)}")


class Naming:
    """Gives the drafts their final names. Call the three methods in order."""

    def __init__(self, sources: Sequence[Labels], options: ImportOptions) -> None:
        self.options = options
        self.classes = Renamer(options.class_map, lower_case=False)
        self.predicates = Renamer(options.predicate_map, lower_case=True)
        # Each declared class is known by its name, as each file may number the classes anew.
        self.source_ids: dict[str, int] = {}
        self.declared_things: set[str] = set()
        self.declared_stuff: set[str] = set()
        for source in sources:
            self._declare(source)

    def _declare(self, source: Labels) -> None:
        for category in source.categories:
            name = self.classes[category.name]
            if not name:
                continue
            self.source_ids.setdefault(name, category.id)
            if category.isthing is not None:
                (self.declared_things if category.isthing else self.declared_stuff).add(name)
            if name in self.declared_things and name in self.declared_stuff:
                raise PsgError(f"{source.path}: {name!r} is both a thing and stuff")

    def rename(self, drafts: list[Draft], notices: list[str]) -> None:
        """Apply the tables. Objects and relations whose name is then blank are left out."""
        dropped: Counter[str] = Counter()
        for draft in drafts:
            labels = draft.labels
            for labelled in labels.objects:
                labelled.name = self.classes[labelled.name]
            relations = [
                (subject, object_, self.predicates[predicate])
                for subject, object_, predicate in labels.relations
                if self.predicates[predicate]
            ]
            dropped["relations"] += len(labels.relations) - len(relations)
            labels.relations = relations
            dropped.update(draft.keep_objects(lambda labelled: labelled.name))
        self.classes.report_unused(notices)
        self.predicates.report_unused(notices)
        if dropped.total():
            notices.append(
                f"{dropped['objects']} objects and {dropped['relations']} relations are left out, "
                "as a name of theirs is blank, or a table renames it to nothing"
            )

    def keep_commonest(self, drafts: list[Draft], notices: list[str]) -> None:
        """Apply `max_classes`, and then `max_predicates` to the relations that remain."""
        if self.options.max_classes is not None:
            classes = _commonest(_class_counts(drafts), self.options.max_classes)
            dropped: Counter[str] = Counter()
            for draft in drafts:
                dropped.update(draft.keep_objects(lambda labelled: labelled.name in classes))
            self.source_ids = {
                name: number for name, number in self.source_ids.items() if name in classes
            }
            notices.append(
                f"the {len(classes)} commonest classes are kept, which leaves out "
                f"{dropped['objects']} objects and {dropped['relations']} relations"
            )

        if self.options.max_predicates is not None:
            counts = _predicate_counts(drafts)
            predicates = _commonest(counts, self.options.max_predicates)
            for draft in drafts:
                labels = draft.labels
                labels.relations = [edge for edge in labels.relations if edge[2] in predicates]
            num_dropped = counts.total() - sum(counts[name] for name in predicates)
            notices.append(
                f"the {len(predicates)} commonest predicates are kept, which leaves out "
                f"{num_dropped} relations"
            )

    def vocabulary(self, drafts: list[Draft], notices: list[str]) -> Vocabulary:
        """Declared classes go by their ids. Other classes and the predicates are alphabetical."""
        undeclared = sorted(_class_counts(drafts).keys() - self.source_ids.keys(), key=name_key)
        names = [*self.source_ids, *undeclared]
        names.sort(key=lambda name: self.source_ids.get(name, math.inf))

        chosen_stuff = _find_classes("--stuff", self.options.stuff, names)
        chosen_things = _find_classes("--thing", self.options.things, names)
        if conflicts := chosen_stuff & self.declared_things:
            raise PsgError(f"--stuff: the category {min(conflicts)!r} has isthing 1")
        if conflicts := chosen_stuff & chosen_things:
            raise PsgError(f"--stuff and --thing both name {min(conflicts)!r}")

        stuff = self.declared_stuff.intersection(names) - chosen_stuff - chosen_things
        if promoted := _repeated_within_images(drafts, stuff):
            notices.append(
                "these classes are marked as stuff, but repeat within images, so they become "
                f"things (--stuff NAME keeps one as stuff): {first_few(sorted(promoted))}"
            )
        stuff = (stuff - promoted) | chosen_stuff
        return Vocabulary(
            tuple(name for name in names if name not in stuff),
            tuple(name for name in names if name in stuff),
            tuple(sorted(_predicate_counts(drafts))),
        )

    def source_category_ids(self, vocabulary: Vocabulary) -> list[int] | None:
        """Each class's id in the files, if each has one of its own."""
        ids = [self.source_ids[name] for name in vocabulary.classes if name in self.source_ids]
        return ids if len(set(ids)) == len(vocabulary.classes) else None


def _find_classes(flag: str, typed_names: Sequence[str], names: list[str]) -> set[str]:
    """The classes that the user named with this flag, in the dataset's spelling."""
    name_of_key = {name_key(name): name for name in names}
    chosen = set()
    for text in typed_names:
        name = name_of_key.get(name_key(text))
        if name is None:
            raise PsgError(f"{flag}: no class is called {text!r}")
        chosen.add(name)
    return chosen


def _class_counts(drafts: list[Draft]) -> Counter[str]:
    return Counter(labelled.name for draft in drafts for labelled in draft.labels.objects)


def _predicate_counts(drafts: list[Draft]) -> Counter[str]:
    return Counter(predicate for draft in drafts for _, _, predicate in draft.labels.relations)


def _commonest(counts: Counter[str], number: int) -> set[str]:
    """A tie goes to the name that is first in the alphabet."""
    return set(sorted(counts, key=lambda name: (-counts[name], name))[:number])


def _repeated_within_images(drafts: list[Draft], names: set[str]) -> set[str]:
    """Those of these classes that some image has twice, not counting crowds or parts."""
    repeated: set[str] = set()
    for draft in drafts if names else ():
        if draft.source.has_stuff_in_parts:
            continue
        counts = Counter(
            labelled.name for labelled in draft.labels.objects if not labelled.is_crowd
        )
        repeated.update(name for name, count in counts.items() if count > 1 and name in names)
    return repeated
