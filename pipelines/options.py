"""The options of a conversion. Each is declared once, as a field of `Options`.

A field says what the default is, how the user's forms of it are parsed, and whether the manifest records it. The
keywords of `convert` follow from the fields. An `Options` that exists is valid, and holds only parsed values.
"""

import inspect
import math
import operator
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from inspect import Parameter
from typing import Any, TypeVar

from shardwright import limits
from shardwright.converters.decisions import DECIDED, Decided, with_options
from shardwright.converters.source import Source
from shardwright.converters.splits import NO_GROUPS
from shardwright.errors import DataError, UsageError, option, unknown
from shardwright.format.manifest import Write, check_split_name
from shardwright.format.schema import Schema, as_schema, writable_schema
from shardwright.questions import Answer
from shardwright.schema import dtypes
from shardwright.storage.paths import Path, parse_size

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
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _parse_pairs(given: Any, keyword: str, example: str) -> dict[str, Any]:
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


def _parse_shares(splits: Any) -> dict[str, float]:
    shares = {}
    for name, value in _parse_pairs(splits, "splits", _EXAMPLE_SHARES).items():
        try:
            shares[name] = float(value[:-1]) / 100 if str(value).endswith("%") else float(value)
        except (TypeError, ValueError):
            raise UsageError(f"The share of split {name!r} must be a number, not {value!r}.") from None
    if not all(share > 0 for share in shares.values()) or not math.isclose(sum(shares.values()), 1, abs_tol=1e-6):
        raise UsageError(f"The shares of {option('splits')} must be above 0 and add up to 1, unlike {shares}.")
    return shares


def _parse_starts(split_at: Any) -> dict[str, str]:
    starts = {name: str(time) for name, time in _parse_pairs(split_at, "split_at", "val=2021-11-01").items()}
    if not starts or DEFAULT_SPLIT in starts:
        raise UsageError(f"{option('split_at')} takes the start of each split after train, as in val=2021-11-01.")
    return starts


def _parse_kinds(kind: Any) -> dict[str, str]:
    kinds = _parse_pairs(kind or {}, "kind", "corners=points")
    for name in kinds.values():
        if name not in _KINDS:
            raise unknown(f"kind in {option('kind')}", name, _KINDS)
    return kinds


def _parse_casts(cast: Any) -> dict[str, str]:
    pairs = _parse_pairs(cast or {}, "cast", "price=float32")
    return {name: dtypes.canonical_name(dtype) for name, dtype in pairs.items()}


def _parse_shapes(reshape: Any) -> dict[str, list[int]]:
    """Shapes by feature, each from "28x28x1" or a sequence of sizes. One size may be -1."""
    shapes = {}
    for name, given in _parse_pairs(reshape or {}, "reshape", "image=28x28x1").items():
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


def _parse_shard_size(size: int | str) -> int:
    return parse_size(size, option("shard_size"))


def _parse_shards(shards: Any) -> int:
    if not (isinstance(shards, int) and 1 <= shards <= limits.SHARDS):
        raise UsageError(f"{option('shards')} is a number from 1 to {limits.SHARDS:,}, not {shards!r}.")
    return shards


def _parse_compression(compression: Any) -> str:
    name = str(compression or "none").lower()
    if name not in _COMPRESSIONS:
        raise unknown("compression", name, _COMPRESSIONS)
    return name


def _parse_skip_bad(amount: int | str) -> int | str:
    if amount and not re.fullmatch(r"\d+|(100|\d\d?(\.\d+)?)%", str(amount)):
        raise UsageError(f"{option('skip_bad')} is a number of records or a share such as 1%, not {amount!r}.")
    return amount or 0


def _parse_schema(schema: Schema | Path) -> Schema:
    return writable_schema(as_schema(schema))  # It may have been printed from adopted records.


def _option(
    default: Any = None, *, parse: Callable[[Any], Any] | None = None, recorded: Any = None, even_if_off: bool = False
) -> Any:
    """A field that is a keyword of `convert`. None always stands for the default.

    Args:
        parse: Gives the field's value from any form that a user may give, and from that value itself.
        recorded: Its type in the manifest, for an option that decides the stored bytes.
        even_if_off: Whether the manifest also records False and 0.
    """
    return field(default=default, metadata={"parse": parse, "recorded": recorded, "even_if_off": even_if_off})


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `shardwright.convert` for the meaning of each, but for the last two, which are no keywords of it.

    Attributes:
        decided: What is settled so far: by a plan, by the write that is replayed, or by those that are added to.
        is_inherited: Whether the splits are those of the dataset that is added to, and not the user's.
    """

    split: str | None = _option(recorded=str)
    splits: Mapping[str, float] | None = _option(parse=_parse_shares, recorded=dict)
    split_at: Mapping[str, str] | None = _option(parse=_parse_starts, recorded=dict)
    split_by: str | None = _option(recorded=str)
    stratify: str | bool | None = _option(recorded=str | bool)
    ordered: bool = _option(False, parse=bool, recorded=int)
    split_column: str | None = _option(recorded=str)
    shuffle: bool | None = _option(parse=bool, recorded=int)
    shards: int | None = _option(parse=_parse_shards, recorded=int)
    shard_size: int | None = _option(parse=_parse_shard_size, recorded=int)
    cast: Mapping[str, str] = _option((), parse=_parse_casts, recorded=dict)
    reshape: Mapping[str, list[int]] = _option((), parse=_parse_shapes, recorded=dict)
    kind: Mapping[str, str] = _option((), parse=_parse_kinds, recorded=dict)
    own_splits: bool | None = _option(parse=bool, recorded=int, even_if_off=True)
    seed: int = _option(0, parse=operator.index, recorded=int, even_if_off=True)
    compression: str = _option("none", parse=_parse_compression, recorded=str)
    schema: Schema | None = _option(parse=_parse_schema)  # noqa: RUF009 (the call gives a field)
    skip_bad: int | str = _option(0, parse=_parse_skip_bad)
    strict: bool = _option(False)
    overwrite: bool = _option(False)
    replace: bool = _option(False)
    append: bool = _option(False)
    again: bool = _option(False)
    new_classes: bool = _option(False)
    decided: Decided = field(default_factory=Decided)
    is_inherited: bool = False

    def __post_init__(self) -> None:
        for name, keyword in _KEYWORDS.items():
            value = keyword.default if getattr(self, name) is None else getattr(self, name)
            parse = keyword.metadata["parse"]
            object.__setattr__(self, name, parse(value) if parse and value is not None else value)
        self._check_combinations()
        names = self.split_names
        for name in names:
            check_split_name(name)
        if len(names) > limits.SPLITS:
            raise UsageError(f"A conversion may write up to {limits.SPLITS} splits, not {len(names)}.")

    @classmethod
    def for_source(cls, source: Source, given: Mapping[str, Any]) -> "Options":
        """The keywords of a call of `convert`, with the source's own defaults."""
        for name in given:
            if name not in _KEYWORDS:
                raise unknown("option of convert", name, _KEYWORDS)
        defaults: dict[str, Any] = {"shuffle": source.shuffles_by_default or None, "schema": source.schema}
        return cls(**defaults | {name: value for name, value in given.items() if value is not None})

    @classmethod
    def from_write(cls, write: Write) -> "Options":
        """Those of a past write. They are checked as a user's are, since a manifest may have been edited."""
        decided = Decided.of(write)
        given = {key: value for key, value in with_options(write.options, decided.options).items() if key in _RECORDED}
        for key, value in given.items():
            if not isinstance(value, _RECORDED[key].metadata["recorded"] | None):
                raise DataError(f"The manifest is damaged: its option {key!r} is {reprlib.repr(value)}.")
        return cls(**{"shuffle": False, **given}, decided=decided)

    def to_json(self) -> dict[str, Any]:
        """What decides the stored bytes, for the manifest."""
        recorded = {}
        for name, keyword in _RECORDED.items():
            value = getattr(self, name)
            if value or (value is not None and keyword.metadata["even_if_off"]):
                recorded[name] = value
        return recorded | {DECIDED: self.decided.to_json()}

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

    def trim_answer(self, answer: Answer) -> Answer:
        """The answer, less its advice to leave out what was not given."""
        return replace(answer, without=[keyword for keyword in answer.without if getattr(self, keyword, True)])

    def budget(self, count: int) -> int:
        """How many of `count` records may be rejected."""
        text = str(self.skip_bad)
        return int(Fraction(text[:-1]) * count / 100) if text.endswith("%") else int(text)


_KEYWORDS = {keyword.name: keyword for keyword in fields(Options) if keyword.metadata}
_RECORDED = {name: keyword for name, keyword in _KEYWORDS.items() if keyword.metadata["recorded"]}


def takes_options(function: _Function) -> _Function:
    """Show the options in place of a function's last parameter, `**options`: to `help`, and to the command line."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=keyword.default) for name, keyword in _KEYWORDS.items()]
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords])
    return function
