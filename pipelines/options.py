"""The options of a conversion, checked before anything starts."""

import math
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from shardwright import limits
from shardwright.converters.decisions import DECIDED, Decided, with_options
from shardwright.converters.splits import NO_GROUPS
from shardwright.errors import DataError, UsageError, option, unknown
from shardwright.format.manifest import Write, check_split_name
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.schema.schema import Schema, writable

DEFAULT_SPLIT = "train"
_EXAMPLE_SHARES = "train=0.9,val=0.1"
_KINDS = ("boxes", "points", "array")
_COMPRESSIONS = ("none", "gzip")
# At most one option of each group may be given.
_EXCLUSIVE = (
    ("split", "splits", "split_at"),
    ("split", "split_column"),
    ("own_splits", "split_column"),
    ("split_by", "stratify", "ordered"),
    ("shards", "shard_size"),
    ("overwrite", "append", "replace"),
)
_RECORDED = (
    *("split", "splits", "split_at", "split_by", "stratify", "ordered", "split_column"),
    *("shuffle", "shards", "shard_size", "cast", "reshape", "kind"),
)


def parse_pairs(given: Any, keyword: str, example: str) -> dict[str, Any]:
    """A dict as it is, or from "NAME=VALUE" strings."""
    if isinstance(given, Mapping):
        return dict(given)
    pairs = {}
    for text in given.split(",") if isinstance(given, str) else given:
        name, _, value = text.rpartition("=")
        if not name.strip() or name.strip() in pairs:
            raise UsageError(f"{option(keyword)} takes distinct names with values, as in {example}, not {text!r}.")
        pairs[name.strip()] = value.strip()
    return pairs


def parse_shares(splits: Any) -> dict[str, float]:
    shares = {}
    for name, value in parse_pairs(splits, "splits", _EXAMPLE_SHARES).items():
        try:
            shares[name] = float(value[:-1]) / 100 if str(value).endswith("%") else float(value)
        except (TypeError, ValueError):
            raise UsageError(f"The share of split {name!r} must be a number, not {value!r}.") from None
    if not all(share > 0 for share in shares.values()) or not math.isclose(sum(shares.values()), 1, abs_tol=1e-6):
        raise UsageError(f"The shares of {option('splits')} must be above 0 and add up to 1, unlike {shares}.")
    return shares


def parse_starts(split_at: Any) -> dict[str, str]:
    starts = {name: str(time) for name, time in parse_pairs(split_at, "split_at", "val=2021-11-01").items()}
    if not starts or DEFAULT_SPLIT in starts:
        raise UsageError(f"{option('split_at')} takes the start of each split after train, as in val=2021-11-01.")
    return starts


def parse_kinds(kind: Any) -> dict[str, str]:
    kinds = parse_pairs(kind or {}, "kind", "corners=points")
    for name in kinds.values():
        if name not in _KINDS:
            raise unknown(f"kind in {option('kind')}", name, _KINDS)
    return kinds


def parse_casts(cast: Any) -> dict[str, str]:
    pairs = parse_pairs(cast or {}, "cast", "price=float32")
    return {name: dtypes.canonical(dtype) for name, dtype in pairs.items()}


def parse_shapes(reshape: Any) -> dict[str, list[int]]:
    """Shapes by feature, each from "28x28x1" or a sequence of sizes. One size may be -1."""
    shapes = {}
    for name, given in parse_pairs(reshape or {}, "reshape", "image=28x28x1").items():
        text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        words = re.split("[x,]", text.lower())
        are_sizes = all(re.fullmatch(r"[1-9]\d{0,9}|-1", word) for word in words)
        if not are_sizes or words.count("-1") > 1 or len(words) > limits.RANK:
            raise UsageError(
                f"{option('reshape')} takes up to {limits.RANK} sizes as in image=28x28x1, of which one may be -1, "
                f"not {given!r}."
            )
        shapes[name] = [int(word) for word in words]
    return shapes


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "splits": parse_shares,
    "split_at": parse_starts,
    "cast": parse_casts,
    "reshape": parse_shapes,
    "kind": parse_kinds,
}
_RECORDED_TYPES: dict[str, Any] = {
    **dict.fromkeys(_PARSERS, dict),
    **dict.fromkeys(("split_by", "split_column"), str),
    **dict.fromkeys(("seed", "shard_size"), int),
    "stratify": str | bool,
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `shardwright.convert` for the meaning of each, but for these.

    Attributes:
        decided: What is settled so far: by a plan, by the write that is replayed, or by those that are added to.
        is_inherited: Whether the splits are those of the dataset that is added to, and not the user's.
    """

    split: str | None = None
    splits: Mapping[str, float] | None = None
    split_at: Mapping[str, str] | None = None
    own_splits: bool | None = None
    split_column: str | None = None
    split_by: str | None = None
    stratify: str | bool | None = None
    ordered: bool = False
    shuffle: bool | None = None
    seed: int = 0
    shards: int | None = None
    shard_size: int | None = None
    compression: str = "none"
    cast: Mapping[str, str] = field(default_factory=dict)
    reshape: Mapping[str, list[int]] = field(default_factory=dict)
    kind: Mapping[str, str] = field(default_factory=dict)
    schema: Schema | None = None
    skip_bad: int | str = 0
    strict: bool = False
    overwrite: bool = False
    replace: bool = False
    append: bool = False
    again: bool = False
    new_classes: bool = False
    decided: Decided = field(default_factory=Decided)
    is_inherited: bool = False

    def __post_init__(self) -> None:
        if self.schema is not None:  # It may have been printed from adopted records.
            object.__setattr__(self, "schema", writable(self.schema))
        self._check_combinations()
        names = self.split_names
        for name in names:
            check_split_name(name)
        if len(names) > limits.SPLITS:
            raise UsageError(f"A conversion may write up to {limits.SPLITS} splits, not {len(names)}.")
        if self.shards is not None and not (isinstance(self.shards, int) and 1 <= self.shards <= limits.SHARDS):
            raise UsageError(f"{option('shards')} is a number from 1 to {limits.SHARDS:,}, not {self.shards!r}.")
        if self.compression not in _COMPRESSIONS:
            raise unknown("compression", self.compression, _COMPRESSIONS)
        if not re.fullmatch(r"\d+|(100|\d\d?(\.\d+)?)%", str(self.skip_bad)):
            raise UsageError(
                f"{option('skip_bad')} is a number of records or a share such as 1%, not {self.skip_bad!r}."
            )

    def _check_combinations(self) -> None:
        given = {**vars(self), "split_by": self.group_feature}
        for group in _EXCLUSIVE:
            clashing = [option(keyword) for keyword in group if given[keyword]]
            if len(clashing) > 1:
                raise UsageError(f"{clashing[0]} and {clashing[1]} exclude each other.")
        for keyword in ("split_by", "stratify", "ordered"):
            if given[keyword] and not self.splits:
                raise UsageError(f"{option(keyword)} needs shares, as in {option('splits', _EXAMPLE_SHARES)}.")
        if self.again and not self.append:
            raise UsageError(f"{option('again', True)} needs {option('append', True)}.")

    @property
    def group_feature(self) -> str | None:
        """The feature by which the user groups records. With `split_at`, `split_by` names the time instead."""
        return None if self.split_at or self.split_by == NO_GROUPS else self.split_by

    @property
    def names_its_splits(self) -> bool:
        """Whether the user has named the splits. If not, the source may have some of its own."""
        return bool(self.split or self.splits or self.split_at)

    @property
    def split_names(self) -> list[str]:
        if self.splits:
            return list(self.splits)
        return [DEFAULT_SPLIT if self.split is None else self.split, *(self.split_at or ())]

    def fitted(self, answer: Answer) -> Answer:
        """The answer, less its advice to leave out what was not given."""
        return replace(answer, without=[keyword for keyword in answer.without if getattr(self, keyword, True)])

    def budget(self, count: int) -> int:
        """How many of `count` records may be rejected."""
        text = str(self.skip_bad)
        return int(Fraction(text[:-1]) * count / 100) if text.endswith("%") else int(text)

    def recorded(self) -> dict[str, Any]:
        """What decides the stored bytes, for the manifest."""
        given = {name: getattr(self, name) for name in _RECORDED if getattr(self, name)}
        if self.own_splits is not None:
            given["own_splits"] = self.own_splits
        return given | {"seed": self.seed, "compression": self.compression, DECIDED: self.decided.to_json()}

    @classmethod
    def of(cls, write: Write) -> "Options":
        """Those of a past write. They are checked as a user's are, since a manifest may have been edited."""
        decided, keywords = Decided.of(write), {*_RECORDED, "own_splits", "seed", "compression"}
        given = {key: value for key, value in with_options(write.options, decided.options).items() if key in keywords}
        for key, kind in _RECORDED_TYPES.items():
            if key in given and not isinstance(given[key], kind):
                raise DataError(f"The manifest is damaged: its option {key!r} is {reprlib.repr(given[key])}.")
        for key, parse in _PARSERS.items():
            if key in given:
                given[key] = parse(given[key])
        return cls(**{"shuffle": False, **given}, decided=decided)
