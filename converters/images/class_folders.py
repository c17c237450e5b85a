"""Which folders, or which parts of file names, are classes.

Within each split, the class is the outermost folder whose name varies. The split's own folder does not count, and
neither do the wrappers that archives leave around the data. All of this goes by folder, not by file.

A split may lack classes, as a contest's test set does. train/Cat and test/cats are one class, unless a split has both.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.converters.decisions import Decisions
from shardwright.converters.images.discovery import (
    GENERIC_WORDS,
    MASK_WORDS,
    as_key,
    is_generic,
    stem,
    vocabulary,
    words,
)
from shardwright.converters.listing import Glob
from shardwright.converters.splits import (
    SPLIT_WORDS,
    TRAINING_WORDS,
    NamedSplits,
    sort_splits,
    split_in,
)
from shardwright.errors import listing
from shardwright.questions import Answer, Question
from shardwright.schema.resemblance import names_an_entity

Folder = tuple[str, ...]  # The names from the root down. The root itself is ().
_Level = tuple[int, str]  # A folder's depth, from 1, and its name.

_PART_WORDS = GENERIC_WORDS | vocabulary("part parts batch fold shard chunk")
# Other generic words may well name a class: photo beside sketch, or unknown.
_CONTAINER_WORDS = vocabulary("image images img imgs data dataset files unlabeled unlabelled unsorted thumbnails")
# What cameras and scripts call their files.
_NO_CLASS_WORDS = GENERIC_WORDS.union(
    MASK_WORDS,
    SPLIT_WORDS,
    vocabulary("dsc dscn dscf pxl gopr dji mvimg im p frame scan screenshot sample file tile page slice copy"),
)
_NUMBERED = re.compile(r"(.*?[^\W\d_])[ ._(-]*\d+\)?")
_SHORTEST_SINGULAR = 3
_MOST_SPELLED = 4
_NAMED_SHARE = 0.8
NO_CLASSES = Answer("no folder is a class", {"class_level": [0]})


def show_folders(folders: Iterable[Folder]) -> str:
    return listing(["".join(f"{name}/" for name in folder) for folder in folders], _MOST_SPELLED)


def find_exclusions(unwanted: Collection[str], paths: Iterable[str]) -> list[str]:
    """A few globs that leave out just some of the paths: their outermost folders, wherever that will do."""
    kept = set(paths).difference(unwanted)
    for folder in {path.rpartition("/")[0] for path in kept}:
        while folder and folder not in kept:
            kept.add(folder)
            folder = folder.rpartition("/")[0]
    tops: dict[str, None] = {}
    for path in unwanted:
        while (parent := path.rpartition("/")[0]) and parent not in kept:
            path = parent
        tops[path] = None
    if len(tops) <= _MOST_SPELLED:
        return list(tops)
    named = [("*/" * top.count("/"), top.rpartition("/")[2]) for top in tops]
    shared = set.intersection(*(set(re.findall("[_.-]?[A-Za-z]+", stem(name))) for _, name in named))
    by_extension = {above + _any_stem(name) for above, name in named}
    by_word = [{f"{above}*{word}*" for above, _ in named} for word in sorted(shared)]
    by_name = {above + name for above, name in named}
    for globs in [by_extension, *by_word, by_name]:
        if len(globs) <= _MOST_SPELLED and not any(any(map(Glob.of(glob).matches, kept)) for glob in globs):
            return sorted(globs)
    return list(tops)


def _any_stem(name: str) -> str:
    """*.png for 7.png. A folder keeps its name."""
    return name if stem(name) == name else "*" + name.removeprefix(stem(name))


def group_in(name: str) -> str | None:
    """What a folder such as patient00001 is one of."""
    match = _NUMBERED.fullmatch(name)
    return match[1].lower() if match and names_an_entity(match[1]) else None


@dataclass(frozen=True)
class SplitFolder:
    """The files of one folder that lie in one split. `split_depth` is that of the folder that names it, or 0."""

    folder: Folder
    split: str
    split_depth: int

    @classmethod
    def of(cls, folder: str, split: str, rest: str) -> "SplitFolder":
        """`rest` is the folder without its split's word."""
        names = tuple(folder.split("/")) if folder else ()
        for depth, name in enumerate(names if folder != rest else (), 1):
            found = split_in(name, (split,))
            if found and "/".join(filter(None, [*names[: depth - 1], found.rest, *names[depth:]])) == rest:
                return cls(names, split, depth)
        return cls(names, split, 0)

    @property
    def split_rest(self) -> str:
        """What the name of the split's folder says further: "A" for trainA, and nothing for train_images2."""
        found = split_in(self.folder[self.split_depth - 1], (self.split,)) if self.split_depth else None
        return found.rest if found and not words(found.rest) <= _PART_WORDS else ""

    def depth(self, level: int) -> int:
        return level if level >= 0 else len(self.folder) + 1 + level


class FolderTree:
    """The places of some files. Where they have no splits, each place's split is ""."""

    def __init__(self, paths: Sequence[str], named: NamedSplits | None) -> None:
        self.paths = paths
        folders = [path.rpartition("/")[0] for path in paths]
        rests = [rest.rpartition("/")[0] for rest in named.rests] if named else folders
        keys = list(zip(folders, named.splits if named else [""] * len(paths), rests, strict=True))
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.places = [SplitFolder.of(*key) for key in numbers]
        self._numbers = [numbers[key] for key in keys]
        self.splits = sort_splits(place.split for place in self.places)

    def by_file(self, values: Mapping[SplitFolder, str]) -> list[str | None]:
        own = [values.get(place) for place in self.places]
        return [own[number] for number in self._numbers]

    def has_classes_for_splits(self, levels: Sequence[int], declared: Collection[str]) -> bool:
        """Whether the user or the schema says that the folders that are named like splits are classes."""
        named = [place for place in self.places if place.split_depth]
        return bool(named) and all(
            place.split_depth in map(place.depth, levels) or place.folder[place.split_depth - 1] in declared
            for place in named
        )

    def exclude_option(self, places: Collection[SplitFolder]) -> dict[str, Any]:
        """The option that leaves out the files of some places."""
        marks = self.by_file(dict.fromkeys(places, "out"))
        unwanted = [path for path, mark in zip(self.paths, marks, strict=True) if mark]
        return {"exclude": find_exclusions(unwanted, self.paths)}


class ClassFolders:
    """The classes of a tree, on evidence or at the `levels` that the user gives.

    Attributes:
        names: The class of each place that has one.
    """

    def __init__(self, tree: FolderTree, declared: Collection[str], levels: Sequence[int] = ()) -> None:
        self.tree = tree
        self._declared = declared
        self._found = self._find_on_evidence()
        names = self._at(levels) if levels else {place: name for place, (_, name) in self._found.items()}
        self.names = {place: as_key(name) for place, name in names.items()}

    def _find_on_evidence(self) -> dict[SplitFolder, _Level]:
        tree = self.tree
        # The A of trainA is a class if there is a testA too. The "extra" of train_extra is none.
        uses = Counter(rest for rest, _ in {(place.split_rest, place.split) for place in tree.places} if rest)
        rests = {rest for rest, count in uses.items() if count > 1 or len(tree.splits) == 1}
        branches: dict[str, dict[SplitFolder, list[_Level]]] = {split: {} for split in tree.splits}
        for place in tree.places:
            levels = list(enumerate(place.folder, 1))
            if depth := place.split_depth:
                levels[depth - 1 : depth] = [(depth, place.split_rest)] if place.split_rest in rests else []
            branches[place.split][place] = levels
        found: dict[str, dict[SplitFolder, _Level]] = {}
        for split in tree.splits * 2:  # A split with one folder learns from the others whether that is a class.
            known = {name for other, own in found.items() if other != split for _, name in own.values()}
            found[split] = _class_levels(branches[split], set(map(_normalize_class, known.union(self._declared))))
        return {place: level for own in found.values() for place, level in own.items()}

    def _at(self, levels: Sequence[int]) -> dict[SplitFolder, str]:
        names = {}
        for place in self.tree.places:
            depths = list(map(place.depth, levels))
            if all(0 < depth <= len(place.folder) and depth != place.split_depth for depth in depths):
                names[place] = "/".join(place.folder[depth - 1] for depth in depths)
        # The level that holds train's classes may hold just a wrapper in test.
        labelled = {place.split for place in self._found}
        return {place: name for place, name in names.items() if place.split in labelled} or names

    def level(self, below: int = 0) -> int:
        """The level of the class folders, or of those some levels `below` them, as the user would give it."""
        depths = {depth for depth, _ in self._found.values()}
        if len(depths) <= 1:
            return depths.pop() + below if depths else 0
        # The splits have different wrappers, so only a count from the files is the same for all.
        place, (depth, _) = next(iter(self._found.items()))
        return depth + below - len(place.folder) - 1

    def as_read(self) -> dict[str, Any]:
        return {"class_level": [self.level()]}

    def class_folder(self, place: SplitFolder) -> Folder:
        return place.folder[: self._found[place][0]]

    def class_folders(self) -> list[Folder]:
        return list(dict.fromkeys(map(self.class_folder, self._found)))

    @property
    def are_groups(self) -> bool:
        """Whether the folders are numbered patients, videos or the like, which may well be no classes."""
        names = set(self.names.values())
        return bool(names) and all(map(group_in, names)) and not names <= set(self._declared)

    def _by_split(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {split: set() for split in self.tree.splits}
        for place, name in self.names.items():
            found[place.split].add(name)
        return {split: names for split, names in found.items() if names}

    def unify_spellings(self, decisions: Decisions) -> None:
        """Train's Cat and test's cats are one class, unless some split has both."""
        spellings: dict[str, list[str]] = {}
        distinct: set[str] = set()
        for names in self._by_split().values():
            distinct.update(bare for bare, count in Counter(map(_normalize_class, names)).items() if count > 1)
            for name in sorted(names):
                spellings.setdefault(_normalize_class(name), []).append(name)
        renamed = {
            name: first
            for bare, (first, *others) in spellings.items()
            for name in others
            if name != first and bare not in distinct and name not in self._declared
        }
        if renamed:
            self.names = {place: renamed.get(name, name) for place, name in self.names.items()}
            changes = listing([f"{old} for {new}" for old, new in renamed.items()], _MOST_SPELLED)
            decisions.take(f"The splits spell their classes differently. Took {changes}.", changes_data=True)

    def say_wrappers(self, decisions: Decisions) -> None:
        """Only the innermost folder of files that have no class could have been meant as one."""
        folders = [place.folder for place in self.tree.places if len(place.folder) > place.split_depth]
        if folders and not self.names:
            other = Answer("that is the class", {"class_level": [-1]})
            decisions.take(f"Took {show_folders(dict.fromkeys(folders))} for no class.", self.as_read(), other=other)

    def require_one_reading(self, decisions: Decisions, *, has_captions: bool) -> None:
        """Ask where the classes may be other folders than those that were found."""
        names = sorted(set(self.names.values()))
        question = self._ask_if_mixed() or self._ask_if_divided() or self._ask_if_renamed()
        if self.are_groups or (has_captions and names and all(map(str.isdigit, names))):
            question = Question("The folders are only numbered.", [NO_CLASSES])
        if question:
            as_read = Answer(f"the classes are {listing(names, 3)}", self.as_read())
            raise decisions.stop(question.text, *question.answers, as_read)

    def _inside(self, place: SplitFolder) -> list[_Level]:
        """The folders below a place's class, but for its split's."""
        levels = list(enumerate(place.folder, 1))[self._found[place][0] :]
        return [level for level in levels if level[0] != place.split_depth]

    def _ask_if_mixed(self) -> Question | None:
        """Some of the classes are none: images/ beside docs/, or augmented/ with all the others' names inside it."""
        classes = set(self.names.values())
        inner: dict[str, set[str]] = {name: set() for name in classes}
        for place, name in self.names.items():
            inner[name].update(own for _, own in self._inside(place)[:1])
        odd = set()
        for name, own in inner.items():
            is_container = words(name) and words(name) <= _CONTAINER_WORDS
            is_set_apart = (is_generic(name) or name.lower() in TRAINING_WORDS) and not all(inner.values())
            if is_container or (len(own) > 1 and (is_set_apart or own & classes - {name})):
                odd.add(name)
        if not odd or odd == classes:
            return None
        places = {place for place, name in self.names.items() if name in odd}
        folders = show_folders(sorted(set(map(self.class_folder, places))))
        alone = Answer(f"only {folders} is wanted", self.tree.exclude_option(self.names.keys() - places))
        without = Answer(f"{folders} is not wanted", self.tree.exclude_option(places))
        text = f"{folders} does not look like a class, and lies beside {listing(sorted(classes - odd), 3)}."
        return Question(text, [alone, without, NO_CLASSES])

    def _ask_if_divided(self) -> Question | None:
        """Most classes are divided further, as an alphabet is into characters."""
        insides = {place: self._inside(place) for place in self._found}
        for index in reversed(range(min(map(len, insides.values()), default=0))):
            inner = {(self.names[place], *(name for _, name in own[: index + 1])) for place, own in insides.items()}
            sizes = Counter(names[:-1] for names in inner)
            last = {names[-1] for names in inner}
            if sum(size > 1 for size in sizes.values()) * 2 <= len(sizes) or _are_parts(last):
                continue
            place, own = next(iter(insides.items()))
            depth, name = own[index]
            level = self.level(depth - self._found[place][0])
            answers = [Answer(f"the classes are such as {name}", {"class_level": [level]})]
            if len(last) < len(inner):
                both = f"the classes are such as {self.names[place]}/{name}"
                answers.append(Answer(both, {"class_level": [self.level(), level]}))
            return Question(f"The classes may be divided further, as in {show_folders([place.folder])}.", answers)
        return None

    def _ask_if_renamed(self) -> Question | None:
        """A split may lack some classes, or have more. As many under other names may be the same ones."""
        by_split = self._by_split()
        first, known = next(iter(by_split.items()), ("", set()))
        for split, names in by_split.items():
            if names != known and len(names) == len(known):
                own, others = listing(sorted(names - known), 3), listing(sorted(known - names), 3)
                advice = "If those are the same classes, name their folders alike."
                return Question(f"Split {split} has {own} where {first} has {others}. {advice}", [])
        return None


def _class_levels(branch: Mapping[SplitFolder, Sequence[_Level]], known: set[str]) -> dict[SplitFolder, _Level]:
    """The outermost level whose names vary. A lone name is a class only if it is `known` as one."""

    def names_at(index: int) -> set[str]:
        return {levels[index][1] for levels in branch.values() if len(levels) > index}

    index = 0
    while names := names_at(index):
        are_known = known.issuperset(map(_normalize_class, names))
        if len(names) > 1 and (are_known or not _are_parts(names)):
            break
        if are_known and known.isdisjoint(map(_normalize_class, names_at(index + 1))):
            break
        index += 1
    return {place: levels[index] for place, levels in branch.items() if len(levels) > index}


def _are_parts(names: Collection[str]) -> bool:
    """Whether folders only divide the files, as images_part_1 and images_part_2 do."""
    found = {words(name) for name in names}
    return len(found) == 1 and bool(found.pop() & _PART_WORDS)


def _normalize_class(name: str) -> str:
    """A class's name without case, punctuation, plural or split."""
    found = split_in(name)
    letters = re.sub(r"[ _-]", "", as_key(found.rest if found and found.rest else name).casefold())
    return letters.removesuffix("s") if len(letters) > _SHORTEST_SINGULAR else letters


def class_in_name(path: str) -> str | None:
    """The class of cat.0.jpg or Maine_Coon_12.jpg: the name without its number."""
    match = _NUMBERED.fullmatch(stem(path.rpartition("/")[2]))
    return as_key(match[1]) if match else None


def with_classes_in_names(
    classes: Sequence[str | None], splits: Sequence[str], paths: Sequence[str]
) -> list[str | None]:
    """A split that has no class folders takes its files' names, if all are those of the other splits' classes."""
    known = {_normalize_class(name): name for name in set(classes) if name}
    unlabelled = set(splits).difference(split for split, name in zip(splits, classes, strict=True) if name)
    found = list(classes)
    for index, split in enumerate(splits):
        if split in unlabelled:
            name = class_in_name(paths[index]) or stem(paths[index].rpartition("/")[2])
            found[index] = None if name.isdigit() else known.get(_normalize_class(name))
            if found[index] is None:
                unlabelled.remove(split)
    return [new if split in unlabelled else old for split, old, new in zip(splits, classes, found, strict=True)]


def could_be_classes(names: Sequence[str | None], splits: Sequence[str], declared: Collection[str]) -> bool:
    """For what `class_in_name` gives for each file. The names of a contest's test set are bare numbers."""
    counts = Counter(filter(None, names))
    found = {(split, name) for split, name in zip(splits, names, strict=True) if name}
    labelled = {split for split, _ in found}
    if len(counts) < 2 or counts.total() < _NAMED_SHARE * sum(split in labelled for split in splits):
        return False
    if counts.keys() <= set(declared):
        return True
    # Names that only tell the splits apart are no classes, and neither are those that hardly repeat.
    if len(found) == len(labelled) or len(counts) * 2 > counts.total():
        return False
    return not any(words(name) <= _NO_CLASS_WORDS or re.search(r"\d", name) for name in counts)
