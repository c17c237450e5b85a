"""Find globs that pair files whose names differ by a prefix or a suffix, such as 7_img.png and 7_gt.png.

A few names of each side are cut in every way into a prefix, a middle and a suffix. The cuts under which the sides have
the most middles in common become globs, which are then tried on all paths, so that advice is never a mere guess.
"""

import os
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardwright import storage
from shardwright.converters.images.names import stem, words
from shardwright.converters.listing import Glob
from shardwright.errors import spelled

_TOKEN = re.compile(r"[0-9]+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|.", re.DOTALL)
_SEPARATORS = ("_", "-", ".", " ")
_SAMPLED_NAMES = 200
_MOST_CUTS = 40
_MOST_TOKENS = 24
# Where a folder has several kinds of annotation, these words mark the one of class ids, and the one that is for show.
_PREFERRED_WORDS = {"label": 1, "color": -1, "colour": -1}


@dataclass(frozen=True)
class Side:
    """The paths of one feature's files under `root`. `folders` is a glob for the folders that they lie in."""

    root: str
    paths: Sequence[str]
    folders: str

    @classmethod
    def under(cls, root: str, paths: Sequence[str]) -> "Side":
        """Folders that all the files share are spelled out, so that they are no part of a key."""
        folders = [folder.split("/") for folder in {path.rpartition("/")[0] for path in paths}]
        shared = os.path.commonprefix(folders)  # noqa: RUF071 (these are lists of names)
        pattern = "".join(f"{name}/" for name in shared if name)
        return cls(root, paths, pattern + "**/" if len(folders) > 1 else pattern)


@dataclass(frozen=True)
class Pairing:
    """Globs that pair some files.

    Attributes:
        places: The glob of each feature, as the user would type it.
        other_kinds: Globs that could stand in for one of those, where a folder holds several files for each name.
        orphans: How many keys some of the globs lack.
    """

    places: Mapping[str, str]
    other_kinds: Sequence[str]
    pairs: int
    orphans: int

    def arguments(self) -> str:
        typed = " ".join(f"{shlex.quote(name)}={shlex.quote(place)}" for name, place in self.places.items())
        return spelled(command_line=typed, python=repr(dict(self.places)))


@dataclass(frozen=True)
class _Cut:
    prefix: str
    suffix: str
    middles: frozenset[str]

    def preference(self) -> tuple[int, int]:
        rank = sum(_PREFERRED_WORDS.get(word, 0) for word in words(self.prefix + self.suffix))
        return rank, -len(self.prefix + self.suffix)


def pairing(sides: Mapping[str, Side]) -> Pairing | None:
    """None if no globs are found that pair any files."""
    cuts = [_cuts(side) for side in sides.values()]
    choices = [_with_partners(first, cuts[1:]) for first in cuts[0]]
    if not choices or not all(cuts):
        return None
    chosen = max(choices, key=_merit)
    places, other_kinds, keys = {}, [], []
    for (name, side), cut, known in zip(sides.items(), chosen, cuts, strict=True):
        pattern = _pattern(side, cut)
        glob = Glob.of(pattern)
        keys.append({glob.wildcards(path) for path in side.paths if glob.matches(path)})
        places[name] = _shown(side, pattern)
        other_kinds += [_shown(side, _pattern(side, kind)) for kind in known if _is_other_kind(kind, cut)]
    pairs = len(set.intersection(*keys))
    return Pairing(places, other_kinds, pairs, len(set.union(*keys)) - pairs) if pairs else None


def _cuts(side: Side) -> list[_Cut]:
    stems = sorted({stem(path.rpartition("/")[2]) for path in side.paths})
    # An odd step does not meet the same one of two or four kinds of file each time.
    step = len(stems) // _SAMPLED_NAMES | 1
    votes = Counter(affixes for name in stems[::step] for affixes in _affixes(name))
    cuts = []
    for (prefix, suffix), _ in votes.most_common(_MOST_CUTS):
        fitting = (name for name in stems if name.startswith(prefix) and name.endswith(suffix))
        cuts.append(_Cut(prefix, suffix, frozenset(name[len(prefix) : len(name) - len(suffix)] for name in fitting)))
    return cuts


def _affixes(name: str) -> list[tuple[str, str]]:
    """Each prefix and suffix that leave a middle of whole words and numbers."""
    tokens = list(_TOKEN.finditer(name))
    if len(tokens) > _MOST_TOKENS:
        tokens = tokens[: _MOST_TOKENS // 2] + tokens[-_MOST_TOKENS // 2 :]
    tokens = [token for token in tokens if token[0] not in _SEPARATORS]
    return [(name[: first.start()], name[last.end() :]) for i, first in enumerate(tokens) for last in tokens[i:]]


def _with_partners(first: _Cut, other_sides: Sequence[Sequence[_Cut]]) -> list[_Cut]:
    return [first, *(max(cuts, key=lambda cut: _merit([first, cut])) for cuts in other_sides if cuts)]


def _merit(cuts: Sequence[_Cut]) -> tuple[int, list[tuple[int, int]]]:
    common = frozenset.intersection(*(cut.middles for cut in cuts))
    return len(common), [cut.preference() for cut in cuts]


def _is_other_kind(cut: _Cut, chosen: _Cut) -> bool:
    return cut != chosen and cut.middles == chosen.middles


def _pattern(side: Side, cut: _Cut) -> str:
    extensions = set()
    for path in side.paths:
        name = path.rpartition("/")[2]
        base = stem(name)
        if base.startswith(cut.prefix) and base.endswith(cut.suffix):
            extensions.add(name[len(base) :])
    extension = extensions.pop() if len(extensions) == 1 else ".*"
    return f"{side.folders}{cut.prefix}*{cut.suffix}{extension}"


def _shown(side: Side, pattern: str) -> str:
    return storage.shown(storage.join(side.root, pattern))
