"""Find the globs that pair files whose paths differ, such as images/7_img.png and masks/7_gt.png.

A few names of each side are cut in every way into a prefix, a middle and a suffix. The cuts under which the sides have
the most middles in common become globs, which are then tried on all paths, so that a pairing is never a mere guess.
"""

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwright import storage
from shardwright.converters.images.discovery import MASK_WORDS, stem, vocabulary, words
from shardwright.converters.listing import Glob
from shardwright.converters.splits import SPLIT_WORDS
from shardwright.questions import Answer, OtherSource

# Words and numbers. A scale at the end, as in fernx4, is no part of the word before it.
_TOKEN = re.compile(r"[0-9]+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+?(?=x[0-9]+$|[^a-z]|$)|.", re.DOTALL)
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)), re.IGNORECASE)
_SEPARATORS = ("_", "-", ".", " ")
_SAMPLED_NAMES = 200
_MOST_CUTS = 40
_MOST_TOKENS = 24
# Where a folder has several kinds of annotation, these words mark the one of class ids, and the one that is for show.
_PREFERRED_WORDS = {"label": 1, "color": -1, "colour": -1}
# The words of a record's first image and of its second. With no words, the first is any other file.
_ROLES = {
    ("image", "mask"): (frozenset(), MASK_WORDS - {"labeled", "ann"}),
    ("image", "annotation"): (frozenset(), vocabulary("ann")),
    ("blur", "sharp"): (vocabulary("blur blurred blurry"), vocabulary("sharp")),
    ("lr", "hr"): (vocabulary("lr lq low"), vocabulary("hr hq high")),
    ("noisy", "clean"): (vocabulary("noisy noise hazy haze rain rainy"), vocabulary("clean clear norain")),
    ("image", "cleaned"): (frozenset(), vocabulary("cleaned")),
    ("input", "target"): (vocabulary("input inputs source"), vocabulary("target targets output outputs")),
    ("left", "right"): (vocabulary("left"), vocabulary("right")),
    ("image", "depth"): (frozenset(), vocabulary("depth depths disparity")),
}
_STRAY_SHARE = 0.1
_MOST_SIDES, _FEWEST_PAIRS = 4, 20


@dataclass(frozen=True)
class Side:
    """The paths of one feature's files under `root`."""

    root: str
    paths: Sequence[str]

    def levels(self) -> list[set[str]]:
        """The folders' names at each depth that all files reach."""
        folders = {path.rpartition("/")[0] for path in self.paths}
        return [set(names) for names in zip(*(folder.split("/") if folder else [] for folder in folders), strict=False)]


@dataclass(frozen=True)
class Pairing:
    """Globs that pair some files.

    Attributes:
        patterns: The glob of each feature, from its side's root.
        other_kinds: A feature, and a glob that could stand in for its own, where there are several files for a name.
        orphans: How many keys some of the globs lack.
        unmatched: How many files no glob matches.
    """

    sides: Mapping[str, Side]
    patterns: Mapping[str, str]
    other_kinds: Sequence[tuple[str, str]]
    pairs: int
    orphans: int
    unmatched: int

    def places(self) -> dict[str, str]:
        return {name: storage.join(self.sides[name].root, pattern) for name, pattern in self.patterns.items()}

    def answers(self) -> list[Answer]:
        """The command for these globs, and one for each other kind of file."""
        choices = [self, *(replace(self, patterns={**self.patterns, name: own}) for name, own in self.other_kinds)]
        options: dict[str, Any] = {"matched_only": True} if self.orphans else {}
        answers = []
        for choice in choices:
            places = {name: storage.shown(place) for name, place in choice.places().items()}
            arguments = ["pairs", *(f"{name}={place}" for name, place in places.items())]
            meaning = f"{' and '.join(places.values())} are pairs"
            answers.append(Answer(meaning, options, source=OtherSource(arguments, f"sw.ImagePairs({places!r})")))
        return answers


@dataclass(frozen=True)
class _Cut:
    prefix: str
    suffix: str
    middles: frozenset[str]

    def preference(self) -> tuple[int, ...]:
        rank = sum(_PREFERRED_WORDS.get(word, 0) for word in words(self.prefix + self.suffix))
        return rank, -len(self.prefix + self.suffix)


def find_pairing(sides: Mapping[str, Side]) -> Pairing | None:
    """None if no globs are found that pair any files."""
    levels = [side.levels() for side in sides.values()]
    folders, narrowed = [], []
    for index, side in enumerate(sides.values()):
        others = {_core(name, names) for own in levels[:index] + levels[index + 1 :] for names in own for name in names}
        folders.append(_folder_globs(side, levels[index], others))
        glob = Glob.of(folders[-1][0] + "*")
        narrowed.append([path for path in side.paths if glob.matches(path)])
    cuts = list(map(_list_cuts, narrowed))
    if not all(cuts):
        return None
    chosen = max((_with_partners(first, cuts[1:]) for first in cuts[0]), key=_merit)
    patterns, other_kinds, keys, matched = {}, [], [], 0
    for name, (folder, *other_folders), paths, cut, known in zip(sides, folders, narrowed, chosen, cuts, strict=True):
        patterns[name] = folder + _file_glob(paths, cut)
        glob = Glob.of(patterns[name])
        own = [glob.wildcards(path) for path in paths if glob.matches(path)]
        keys.append(set(own))
        matched += len(own)
        kinds = [kind for kind in known if kind != cut and kind.middles == cut.middles]
        other_kinds += [(name, folder + _file_glob(paths, kind)) for kind in kinds]
        for other in other_folders:
            glob = Glob.of(other + "*")
            inside = [path for path in sides[name].paths if glob.matches(path)]
            other_kinds += [
                (name, other + _file_glob(inside, k)) for k in _list_cuts(inside) if k.middles == cut.middles
            ]
    pairs = len(set.intersection(*keys))
    unmatched = sum(len(side.paths) for side in sides.values()) - matched
    return Pairing(sides, patterns, other_kinds, pairs, len(set.union(*keys)) - pairs, unmatched) if pairs else None


def _core(name: str, siblings: set[str]) -> str:
    """What a wildcard is to match: the split's word where folders differ only in that, as val_masks and test_masks."""
    found = _SPLIT_WORD.search(name)
    return found[0] if found and _around_split(siblings) else name


def _around_split(names: set[str]) -> str | None:
    pattern = _SPLIT_WORD.sub("*", min(names), 1)
    return pattern if all(_SPLIT_WORD.sub("*", name, 1) == pattern for name in names) else None


def _folder_globs(side: Side, levels: Sequence[set[str]], others: set[str]) -> list[str]:
    """Folders that vary are part of the key if the `others` have them too. If not, as X2 and X4, each is a kind."""
    globs = [""]
    for names in levels:
        if len(names) > 1 and any(_core(name, names) in others for name in names):
            globs = [f"{glob}{_around_split(names) or '*'}/" for glob in globs]
        else:
            globs = [f"{glob}{name}/" for glob in globs for name in sorted(names)][:_MOST_CUTS]
    if any(path.count("/") > len(levels) for path in side.paths):
        return [f"{glob}**/" for glob in globs]
    return globs


def _list_cuts(paths: Sequence[str]) -> list[_Cut]:
    stems = sorted({stem(path.rpartition("/")[2]) for path in paths})
    # An odd step does not meet the same one of two or four kinds of file each time.
    votes = Counter(affixes for name in stems[:: len(stems) // _SAMPLED_NAMES | 1] for affixes in _affixes(name))
    cuts = []
    for (prefix, suffix), _ in votes.most_common(_MOST_CUTS):
        fitting = (name for name in stems if name.startswith(prefix) and name.endswith(suffix))
        middles = frozenset(name[len(prefix) : len(name) - len(suffix)] for name in fitting)
        cuts.append(_Cut(prefix, suffix, middles))
    return cuts


def _affixes(name: str) -> list[tuple[str, str]]:
    """Each prefix and suffix that leave a middle of whole words and numbers."""
    tokens = list(_TOKEN.finditer(name))
    if len(tokens) > _MOST_TOKENS:
        tokens = tokens[: _MOST_TOKENS // 2] + tokens[-_MOST_TOKENS // 2 :]
    tokens = [token for token in tokens if token[0] not in _SEPARATORS]
    return [(name[: first.start()], name[last.end() :]) for i, first in enumerate(tokens) for last in tokens[i:]]


def _with_partners(first: _Cut, other_sides: Sequence[Sequence[_Cut]]) -> list[_Cut]:
    return [first, *(max(cuts, key=lambda cut: _merit([first, cut])) for cuts in other_sides)]


def _merit(cuts: Sequence[_Cut]) -> tuple[int, list[tuple[int, ...]]]:
    common = frozenset.intersection(*(cut.middles for cut in cuts))
    return len(common), [cut.preference() for cut in cuts]


def _file_glob(paths: Sequence[str], cut: _Cut) -> str:
    extensions = set()
    for path in paths:
        name = path.rpartition("/")[2]
        base = stem(name)
        if base.startswith(cut.prefix) and base.endswith(cut.suffix):
            extensions.add(name[len(base) :])
    return f"{cut.prefix}*{cut.suffix}{extensions.pop() if len(extensions) == 1 else '.*'}"


def find_pairs_by_words(root: str, paths: Sequence[str]) -> Pairing | None:
    """The pairs in one folder, where words such as "mask" or "blur" tell the sides, and the files do pair up."""
    sample = [_words_of(path) for path in paths[:: len(paths) // _SAMPLED_NAMES | 1]]
    telling = frozenset().union(*sample) - frozenset.intersection(*sample)
    for names, (first_words, second_words) in _ROLES.items():
        if not telling & second_words or (first_words and not telling & first_words):
            continue
        firsts, seconds = [], []
        for path in paths:
            own = _words_of(path) & telling
            if own & second_words:
                seconds.append(path)
            elif own & first_words or not first_words:
                firsts.append(path)
        sides = dict(zip(names, (Side(root, firsts), Side(root, seconds)), strict=True))
        found = find_pairing(sides) if len(seconds) >= _STRAY_SHARE * len(paths) else None
        if found is None:
            continue
        if names[1] == "mask":  # Often only some images have one, or each has several.
            if found.pairs * 2 * (len(found.other_kinds) + 1) >= min(len(firsts), len(seconds)):
                return found
        # Beside cloudy/, the folders rain/ and clear/ are classes.
        elif len(paths) - found.pairs * (2 + len(found.other_kinds) * bool(first_words)) <= _STRAY_SHARE * len(paths):
            return found
    return None


def find_pairs_of_classes(root: str, paths: Sequence[str], classes: Sequence[str | None]) -> Pairing | None:
    """The pairs in a few folders that have the same names, where those are more than a count of each folder's files."""
    names = [name for name in dict.fromkeys(classes) if name]
    if not 1 < len(names) <= _MOST_SIDES:
        return None
    sides = {
        name: Side(root, [path for path, own in zip(paths, classes, strict=True) if own == name]) for name in names
    }
    first, *others = ({stem(path.rpartition("/")[2]) for path in side.paths} for side in sides.values())
    if len(first) < _FEWEST_PAIRS or any(len(first ^ own) > _STRAY_SHARE * len(first) for own in others):
        return None
    numbers = [int(number[-9:]) for name in first for number in re.findall("[0-9]+", name)]
    is_count = len({re.sub("[0-9]+", "0", name) for name in first}) == 1 and statistics.median(numbers) <= len(first)
    return None if is_count else find_pairing({re.sub(r"\W", "_", name): side for name, side in sides.items()})


def _words_of(path: str) -> frozenset[str]:
    """A split's word may be glued to another, as in trainannot."""
    return frozenset().union(*(words(re.sub("^(train|val|test)", "", name)) for name in path.split("/")))
