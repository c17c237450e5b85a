"""The options of a conversion, checked before anything starts."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from shardwright import limits
from shardwright.errors import UsageError, option, unknown
from shardwright.format import dtypes
from shardwright.format.manifest import check_split_name
from shardwright.format.schema import Schema, writable

DEFAULT_SPLIT = "train"
_EXAMPLE_SHARES = "train=0.9,val=0.1"
_COMPRESSIONS = ("none", "gzip")
# At most one option of each group may be given.
_EXCLUSIVE = (
    ("split", "splits", "own_splits", "split_column"),
    ("split_by", "stratify", "ordered"),
    ("shards", "shard_size"),
    ("overwrite", "append", "replace"),
)
_RECORDED = ("split", "splits", "split_by", "stratify", "ordered", "split_column", "shuffle", "shards", "shard_size")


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


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `shardwright.convert` for the meaning of each."""

    split: str | None = None
    splits: Mapping[str, float] | None = None
    own_splits: bool | None = None
    split_column: str | None = None
    split_by: str | None = None
    stratify: str | bool | None = None
    ordered: bool = False
    shuffle: bool = False
    seed: int = 0
    shards: int | None = None
    shard_size: int | None = None
    compression: str = "none"
    cast: Mapping[str, str] = field(default_factory=dict)
    reshape: Mapping[str, list[int]] = field(default_factory=dict)
    schema: Schema | None = None
    skip_bad: int | str = 0
    strict: bool = False
    overwrite: bool = False
    replace: bool = False
    append: bool = False
    new_classes: bool = False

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
        for group in _EXCLUSIVE:
            given = [option(keyword) for keyword in group if getattr(self, keyword)]
            if len(given) > 1:
                raise UsageError(f"{given[0]} and {given[1]} exclude each other.")
        for keyword in ("split_by", "stratify", "ordered"):
            if getattr(self, keyword) and not self.splits:
                raise UsageError(f"{option(keyword)} needs shares, as in {option('splits', _EXAMPLE_SHARES)}.")

    @property
    def names_its_splits(self) -> bool:
        """Whether the user has named the splits. If not, the source may have some of its own."""
        return bool(self.split or self.splits)

    @property
    def split_names(self) -> list[str]:
        if self.splits:
            return list(self.splits)
        return [DEFAULT_SPLIT if self.split is None else self.split]

    def budget(self, count: int) -> int:
        """How many of `count` records may be rejected."""
        text = str(self.skip_bad)
        return int(Fraction(text[:-1]) * count / 100) if text.endswith("%") else int(text)

    def recorded(self) -> dict[str, Any]:
        """What decides the stored bytes, for the manifest. `Options(**recorded)` decides the same."""
        given = {name: getattr(self, name) for name in (*_RECORDED, "cast", "reshape") if getattr(self, name)}
        if self.own_splits is not None:
            given["own_splits"] = self.own_splits
        return given | {"seed": self.seed, "compression": self.compression}
