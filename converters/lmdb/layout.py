"""Decide from a sample of a database what a record is, and what its values are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from shardwright.converters.images.records import KEY
from shardwright.converters.lmdb import caffe, entries
from shardwright.converters.lmdb.entries import (
    BOOKKEEPING_KEYS,
    COUNT_KEYS,
    Field,
    Layout,
    PerEntry,
    PerNumber,
    keys_of,
)
from shardwright.converters.options import Options, flag
from shardwright.converters.source import Context
from shardwright.errors import DataError, UsageError, option
from shardwright.questions import Answer

_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_FORM_NAMES = {
    caffe.DATUM: "Caffe Datums",
    caffe.TENSORS: "Caffe2 tensors",
    caffe.IMAGE: "image files",
    caffe.BYTES: "other bytes",
}
_MIXED_SHARE = 0.2  # Fewer values of another form are more likely damaged than meant.


@dataclass(kw_only=True, eq=False, repr=False)
class ValueOptions(Options):
    """What the user says about the values."""

    channel_order: str | None = flag("How bare colour pixels are stored.", choices=("bgr", "rgb"), parse=str.lower)
    names: Sequence[str] = flag("Caffe2: the name of each tensor, in order.", "NAME", many=True, name="name")
    values: str | None = flag(
        "Take each entry for a record, with a value of this kind.", choices=("datum", "tensors", "image", "bytes")
    )


@dataclass
class Reading:
    """How a database is read.

    Attributes:
        images: The features that hold image files or, with `has_pixels`, bare pixels.
        skipped: The keys of the database's own bookkeeping, which are in no record.
    """

    layout: Layout
    images: Sequence[str]
    skipped: Sequence[bytes]
    has_pixels: bool = False
    notes: list[str] = field(default_factory=list)


def decide(transaction: Any, sampled: Sequence[bytes], options: ValueOptions, context: Context) -> Reading:
    is_declared_per_entry = "value" in context.declared or set(context.declared) == {"image", KEY}
    may_join = options.values is None and not options.names and (context.is_partial or not is_declared_per_entry)
    if may_join and (reading := _per_number(transaction, sampled)):
        return reading
    return _per_entry(transaction, sampled, options, context)


def _bookkeeping(transaction: Any) -> list[bytes]:
    return [key for key in BOOKKEEPING_KEYS if transaction.get(key) is not None]


def _per_number(transaction: Any, sampled: Sequence[bytes]) -> Reading | None:
    """None unless the keys name fields that are parts of records. cat_1 and dog_1, both images, are two records."""
    counts = entries.fields_of(transaction, sampled)
    images: list[Field] = []
    for own in counts:
        some = list(filter(own.has, sampled)) or islice(filter(own.has, keys_of(transaction)), 1)
        forms = Counter(caffe.form_of(transaction.get(key)) for key in some)
        if forms[caffe.DATUM] or forms[caffe.TENSORS]:
            return None
        if forms[caffe.IMAGE] * 2 >= forms.total():
            images.append(own)
    fields = images + [own for own in counts if own not in images]
    names = {own.name for own in fields}
    if not fields or len(names) < len(fields) or KEY in names:
        return None
    first = fields[0]
    stated = [value for key in COUNT_KEYS if (value := transaction.get(key)) and value.isdigit()]
    is_counted = b"%d" % counts[first] in stated
    if not (is_counted or 0 < len(images) < len(fields)):
        return None

    def has_record(key: bytes) -> bool:
        return any(own.has(key) and transaction.get(first.key(own.number(key))) is not None for own in fields[1:])

    joined = sum(map(has_record, keys_of(transaction)))
    if joined * 2 < counts[first]:
        return None
    required = frozenset(own for own in fields if own in images or own.name == "label")
    reading = Reading(PerNumber(tuple(fields), required), [own.name for own in images], _bookkeeping(transaction))
    if unused := transaction.stat()["entries"] - len(reading.skipped) - counts[first] - joined:
        reading.notes.append(f"Left out the entries that belong to no {first.name}: {unused:,}.")
    if stated and not is_counted:
        reading.notes.append(f"The database says that it has {int(stated[0]):,} samples, and has {counts[first]:,}.")
    return reading


def _per_entry(transaction: Any, sampled: Sequence[bytes], options: ValueOptions, context: Context) -> Reading:
    keys = [key for key in sampled if key not in BOOKKEEPING_KEYS] or sampled
    forms = {key: caffe.form_of(transaction.get(key)) for key in keys}
    form = options.values or _commonest_form(Counter(forms.values()), transaction.stat()["entries"], context)
    if options.names and form != caffe.TENSORS:
        raise UsageError(f"{option('names')} names the tensors of Caffe2 records, and this database has none.")
    example = next((transaction.get(key) for key in keys if form in (forms[key], caffe.BYTES)), None)
    if example is None:
        raise DataError(f"{option('values', form)} finds no {_FORM_NAMES[form]} among the values.")
    first = caffe.record_of(example, form, options.names)
    if caffe.has_colour_pixels(first) and options.channel_order is None:
        context.decisions.ask(
            "The images are bare colour pixels, and no record tells the order of their channels.",
            Answer("they are BGR, as Caffe's convert_imageset and OpenCV write them", {"channel_order": "bgr"}),
            Answer("they are RGB, as Caffe's CIFAR converter and Pillow write them", {"channel_order": "rgb"}),
        )
    # Among plain values, an entry called "length" may be data like any other.
    bookkeeping = _bookkeeping(transaction) if form != caffe.BYTES else []
    skipped = [key for key in bookkeeping if caffe.form_of(transaction.get(key)) != form]
    layout = PerEntry(form, options.channel_order == "bgr", tuple(options.names), frozenset(skipped))
    has_pixels = getattr(first.get("image"), "ndim", 0) == caffe.PICTURE_AXES
    images = ["image"] if has_pixels or isinstance(first.get("image"), bytes) else []
    reading = Reading(layout, images, skipped, has_pixels)
    if form == caffe.BYTES and options.values is None:
        is_pickle = example.startswith(_PICKLE_STARTS) and example.endswith(b".")
        what = "pickles, which are never loaded" if is_pickle else "neither Caffe records nor images"
        reading.notes.append(f"The values are {what}, so they are stored as bytes.")
    return reading


def _commonest_form(counts: Counter[str], total: int, context: Context) -> str:
    """Of the sampled values, where there are `total` in all. A damaged one looks like plain bytes, which lose a tie."""
    form = max(counts, key=lambda own: (counts[own], own != caffe.BYTES))
    others = counts.total() - counts[form]
    share = others / counts.total()
    if others > 1 and share >= _MIXED_SHARE and share * total > context.budget(total):
        mix = " and ".join(f"{_FORM_NAMES[own]} ({number})" for own, number in counts.items())
        context.decisions.ask(
            f"The sampled values mix {mix}, and the keys do not tell which belong together. To join them, read the "
            "database yourself and pass its records to sw.Records.",
            Answer("each entry is to be kept as it is", {"values": caffe.BYTES}),
        )
    return form
