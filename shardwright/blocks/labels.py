"""The one rule by which the spellings of a label become classes, and classes become ids.

Spellings are one class where they differ only in case, in spaces, in their Unicode form, in a final period, or as
1 and 1.0 do. Words such as NA and ? are gaps. Classes that are declared keep their names and ids, and an exact match
with one always wins.

>>> found = find_classes(["cat", "Cat ", "dog", "NA"])
>>> found.names, found.ids["Cat "], found.gaps
(('cat', 'dog'), 0, ('NA',))
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from shardwright.errors import listing
from shardwright.schema.dtypes import Array
from shardwright.storage.paths import natural_key

if TYPE_CHECKING:
    import pyarrow as pa

UNKNOWN, GAP = -1, -2
# "None" is not among these: it is a class as often as not, as beside "Mild" and "Severe".
_GAP_WORDS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
# A gap word is a class among so many others of its kind: North America, a punctuation mark, the language Min Nan.
_PEERS = {"NA": (re.compile("[A-Z]{2}"), 3), "?": (re.compile("[!.,;]"), 1), "nan": (re.compile("[a-z]{2,3}"), 20)}
# Single letters are an alphabet, in which case matters, unless they are only these short forms of words.
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?(0|[1-9][0-9]*)(?:\.0+)?")
_FINAL_PERIOD = re.compile(r"(?<=.\w)\.$")
_ID = re.compile("[0-9]{1,9}")


def _tidy(spelling: str) -> str:
    """Without what nobody sees, or means."""
    text = " ".join(unicodedata.normalize("NFC", spelling).split())
    return text.partition(".")[0] if _WHOLE_NUMBER.fullmatch(text) else text


def _is_one_letter(text: str) -> bool:
    """Also where it repeats, as in the genotypes AA, Aa and aa."""
    return text.isalpha() and len(set(text.lower())) == 1


def _are_initials(names: Iterable[str]) -> bool:
    letters = {name.lower() for name in names if _is_one_letter(name)}
    return any(letters <= initials for initials in _INITIALS)


def _key(text: str, are_initials: bool) -> str:
    """What all tidy spellings of one class share."""
    if len(text) > 1:  # A single character may be the very glyph that is to be told from its likes.
        text = _FINAL_PERIOD.sub("", unicodedata.normalize("NFKC", text))
    if number := _WHOLE_NUMBER.fullmatch(text):
        return (number[1] or "") + number[2]
    return text if _is_one_letter(text) and not are_initials else text.lower()


def _gap_words(classes: Collection[str]) -> frozenset[str]:
    named = [name for name in classes if name not in _GAP_WORDS]
    return _GAP_WORDS - {
        word for word, (peer, fewest) in _PEERS.items() if sum(map(bool, map(peer.fullmatch, named))) >= fewest
    }


class ClassIds:
    """Looks spellings up among a label's classes."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._ids = {name: index for index, name in enumerate(classes)}

    def __contains__(self, name: str) -> bool:
        """Whether a class is spelt exactly so."""
        return name in self._ids

    def of(self, names: "pa.Array") -> Array:
        """The id of each name, or GAP, or UNKNOWN. Each distinct name is looked up once."""
        coded = names.dictionary_encode()
        distinct = np.array([self.id_of(name) for name in coded.dictionary.to_pylist()], np.int64)
        ids: Array = distinct.take(coded.indices.to_numpy())
        return ids

    def id_of(self, spelling: str) -> int:
        if spelling in self._ids:
            return self._ids[spelling]
        text = _tidy(spelling)
        if text in self._by_tidy_name:
            return self._by_tidy_name[text]
        if text in self._gap_words:
            return GAP
        return self._by_key.get(_key(text, self._are_initials), UNKNOWN)

    @cached_property
    def _by_tidy_name(self) -> dict[str, int]:
        return _place_of_each(map(_tidy, self._classes))

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return _place_of_each(_key(_tidy(name), self._are_initials) for name in self._classes)

    @cached_property
    def _are_initials(self) -> bool:
        return _are_initials(self._by_tidy_name)

    @cached_property
    def _gap_words(self) -> frozenset[str]:
        return _gap_words(self._by_tidy_name)

    @property
    def expected(self) -> str:
        """What a message says in place of an unknown name."""
        return "one of the classes " + listing([repr(name) for name in self._classes])


def _place_of_each(keys: Iterable[str]) -> dict[str, int]:
    """The place of each key. One that two classes share names neither."""
    places: dict[str, int] = {}
    for place, key in enumerate(keys):
        places[key] = UNKNOWN if key in places else place
    return places


@dataclass(frozen=True)
class Classes:
    """What some spellings come to.

    Attributes:
        names: The classes in the order of their ids: those that were declared, and then the `new` ones.
        ids: The id of each spelling, or GAP.
        merged: For each class that is spelt in several ways, or not as it was declared, its other spellings.
        gaps: The spellings that stand for no value.
        unused: The ids that no record has, and that are classes so that the others stay what they are.
    """

    names: tuple[str, ...]
    new: tuple[str, ...]
    ids: Mapping[str, int]
    merged: Mapping[str, tuple[str, ...]]
    gaps: tuple[str, ...]
    unused: tuple[str, ...] = ()

    def changes(self, label: str) -> list[str]:
        """A sentence for each way in which the values of `label` are changed: decisions with `changes_data`."""
        sentences = []
        if self.merged:
            each = [f"{' and '.join(map(repr, others[:3]))} for {name!r}" for name, others in self.merged.items()]
            sentences.append(f"In {label}, took {listing(each, 4)}.")
        if words := [repr(word) for word in self.gaps if word.strip()]:
            sentences.append(f"In {label}, took {listing(words)} for a missing value.")
        return sentences


def find_classes(spellings: Iterable[str], declared: Sequence[str] = (), *, has_gaps: bool = True) -> Classes:
    """The classes of a label. `ClassIds(names)` gives each spelling the id that it has here.

    Args:
        spellings: All that occur, in any order. Where they repeat, or are a `Counter`, a class is named by its
            commonest spelling.
        declared: The classes that a schema, the dataset that is added to, or the file itself gives.
        has_gaps: False where a value cannot be missing, as in a list, or in the name of a folder.
    """
    counts = Counter(spellings)
    known = ClassIds(declared)
    strangers: Counter[str] = Counter()
    for spelling, count in counts.items():
        if known.id_of(spelling) < 0:
            strangers[_tidy(spelling) or spelling] += count
    gap_words = [text for text in strangers if text.strip() in _GAP_WORDS]
    new = _choose_names({text: count for text, count in strangers.items() if text not in gap_words}, declared)
    gaps = _gap_words([*map(_tidy, declared), *new]) if has_gaps else frozenset()
    new |= {text for text in gap_words if text.strip() not in gaps}
    ordered = _sort_classes(new) if declared else _order_keeping_ids(new)
    names = (*declared, *ordered)

    lookup = ClassIds(names)
    ids = {spelling: lookup.id_of(spelling) for spelling in sorted(counts)}
    by_class: dict[int, list[str]] = defaultdict(list)
    for spelling, class_id in ids.items():
        by_class[class_id].append(spelling)
    gap_spellings = tuple(by_class.pop(GAP, ()))
    merged = {
        names[class_id]: tuple(spelling for spelling in own if spelling != names[class_id])
        for class_id, own in sorted(by_class.items())
        if len(own) > 1 or (class_id < len(declared) and _tidy(own[0]) != names[class_id] != own[0])
    }
    return Classes(names, tuple(ordered), ids, merged, gap_spellings, tuple(n for n in ordered if n not in new))


def _choose_names(counts: Mapping[str, int], declared: Sequence[str]) -> set[str]:
    """The commonest spelling of each class; of equally common ones, that with the fewest capitals."""
    are_initials = _are_initials([*declared, *counts])
    taken = {_key(_tidy(name), are_initials) for name in declared}
    names: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], sum(map(str.isupper, text)), len(text), text)):
        key = _key(text, are_initials)
        names.setdefault(text if key in taken else key, text)
    return set(names.values())


def _order_keeping_ids(names: set[str]) -> list[str]:
    """The names in order. Numbers that start at 0 and fill half their range are ids already, and stay so."""
    by_id = {int(name): name for name in names if _ID.fullmatch(name)}
    if len(by_id) == len(names) and 0 in by_id and max(by_id) < 2 * len(by_id):
        return [by_id.get(number, str(number)) for number in range(max(by_id) + 1)]
    return _sort_classes(names)


def _sort_classes(names: set[str]) -> list[str]:
    """Class names in the order of their ids: by value if all are integers, else naturally."""
    try:
        return sorted(names, key=lambda name: (int(name), name))
    except ValueError:
        return sorted(names, key=natural_key)
