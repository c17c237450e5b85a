"""The options of a conversion, checked before anything starts."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from shardwright import limits
from shardwright.errors import UsageError, unknown
from shardwright.format import dtypes
from shardwright.format.manifest import check_split_name
from shardwright.format.schema import Schema

DEFAULT_SPLIT = "train"


def parse_pairs(given: Any, flag: str, example: str) -> dict[str, Any]:
    """A dict as it is, or from "NAME=VALUE" strings."""
    if isinstance(given, Mapping):
        return dict(given)
    pairs = {}
    for text in given.split(",") if isinstance(given, str) else given:
        name, _, value = text.rpartition("=")
        if not name.strip() or name.strip() in pairs:
            raise UsageError(f"{flag} takes distinct names with values, as in {example}, not {text!r}.")
        pairs[name.strip()] = value.strip()
    return pairs


def parse_shares(splits: Any) -> dict[str, float]:
    shares = {}
    for name, value in parse_pairs(splits, "--splits", "train=0.9,val=0.1").items():
        try:
            shares[name] = float(value[:-1]) / 100 if str(value).endswith("%") else float(value)
        except (TypeError, ValueError):
            raise UsageError(f"The share of split {name!r} must be a number, not {value!r}.") from None
    if not all(share > 0 for share in shares.values()) or not math.isclose(sum(shares.values()), 1, abs_tol=1e-6):
        raise UsageError(f"The shares of --splits must be above 0 and add up to 1, unlike {shares}.")
    return shares


def parse_casts(cast: Any) -> dict[str, str]:
    pairs = parse_pairs(cast or {}, "--cast", "price=float32")
    return {name: dtypes.canonical(dtype) for name, dtype in pairs.items()}


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `shardwright.convert` for the meaning of each."""

    split: str | None = None
    splits: Mapping[str, float] | None = None
    own_splits: bool | None = None
    split_by: str | None = None
    stratify: str | bool | None = None
    shuffle: bool = False
    seed: int = 0
    shards: int | None = None
    shard_size: int | None = None
    compression: str = "none"
    cast: Mapping[str, str] = field(default_factory=dict)
    schema: Schema | None = None
    skip_bad: int | str = 0
    overwrite: bool = False
    append: bool = False
    strict: bool = False

    def __post_init__(self) -> None:
        for first, second in (
            ("split", "splits"),
            ("split_by", "stratify"),
            ("shards", "shard_size"),
            ("overwrite", "append"),
        ):
            if getattr(self, first) and getattr(self, second):
                raise UsageError(f"--{first} and --{second} exclude each other.".replace("_", "-"))
        if (self.split_by or self.stratify) and not self.splits:
            raise UsageError("--split-by and --stratify need --splits, as in --splits train=0.9,val=0.1.")
        names = self.split_names
        for name in names:
            check_split_name(name)
        if len(names) > limits.SPLITS:
            raise UsageError(f"A conversion may write up to {limits.SPLITS} splits, not {len(names)}.")
        if self.shards is not None and not (isinstance(self.shards, int) and 1 <= self.shards <= limits.SHARDS):
            raise UsageError(f"--shards is a number from 1 to {limits.SHARDS:,}, not {self.shards!r}.")
        if self.compression not in ("none", "gzip"):
            raise unknown("compression", self.compression, ("none", "gzip"))
        if not re.fullmatch(r"\d+|(100|\d\d?(\.\d+)?)%", str(self.skip_bad)):
            raise UsageError(f"--skip-bad is a number of records or a share such as 1%, not {self.skip_bad!r}.")

    @property
    def split_names(self) -> list[str]:
        return list(self.splits or [DEFAULT_SPLIT if self.split is None else self.split])

    def budget(self, count: int) -> int:
        """How many of `count` records may be rejected."""
        text = str(self.skip_bad)
        return int(Fraction(text[:-1]) * count / 100) if text.endswith("%") else int(text)

    def recorded(self) -> dict[str, Any]:
        """What decides the stored bytes, for the manifest."""
        names = ("split", "splits", "split_by", "stratify", "shuffle", "shards", "shard_size", "cast")
        given = {name: getattr(self, name) for name in names if getattr(self, name)}
        if self.own_splits is not None:
            given["own_splits"] = self.own_splits
        return given | {"seed": self.seed, "compression": self.compression}
