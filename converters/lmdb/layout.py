"""Decide from a sample of a database what a record is, and what its values are."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from shardwright.converters.decisions import Decisions
from shardwright.converters.images.records import KEY
from shardwright.converters.lmdb import caffe, entries
from shardwright.converters.lmdb.entries import (
    BOOKKEEPING_KEYS,
    COUNT_KEYS,
    Anchors,
    Field,
    Layout,
    PerEntry,
    PerNumber,
)
from shardwright.converters.source import Context, LeftOut
from shardwright.errors import DataError, UsageError, listing, option
from shardwright.questions import Answer

_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_FORM_NAMES = {
    caffe.DATUM: "Caffe Datums",
    caffe.TENSORS: "Caffe2 tensors",
    caffe.IMAGE: "image files",
    caffe.BYTES: "other bytes",
}
_MIXED_SHARE = 0.2  # Fewer values of another form are more likely damaged than meant.


@dataclass(frozen=True)
class ValueOptions:
    """What the user says about the values. With a `form`, each entry is a record."""

    form: str | None
    channel_order: str | None
    names: tuple[str, ...]


@dataclass
class Reading:
    """How a database is read.

    Attributes:
        sampled: The keys of some records.
        images: The features that hold image files or, with `has_pixels`, bare pixels.
        decisions: What was taken and what is to be asked. They come from a task, so the driver adds them to its own.
    """

    layout: Layout
    anchors: Anchors
    sampled: Sequence[bytes]
    images: Sequence[str]
    has_pixels: bool = False
    notes: list[str] = field(default_factory=list)
    decisions: Decisions = field(default_factory=Decisions)
    left_out: list[LeftOut] = field(default_factory=list)


def decide(transaction: Any, anchors: Anchors, options: ValueOptions, context: Context) -> Reading:
    """`anchors` are those of all entries."""
    sampled = entries.sample(transaction, anchors)
    forms = {key: caffe.form_of(transaction.get(key)) for key in sampled}
    is_declared_per_entry = "value" in context.declared or set(context.declared) == {"image", KEY}
    if options.form is None and not options.names and (context.is_partial or not is_declared_per_entry):
        counts = entries.fields_of(transaction, sampled)
        if counts and (reading := _per_number(transaction, anchors.count, counts, forms)):
            return reading
    return _per_entry(transaction, anchors, forms, options, context)


def _is_pickle(value: bytes) -> bool:
    return value.startswith(_PICKLE_STARTS) and value.endswith(b".")


def _pickle_note(what: str) -> str:
    return f"{what} are pickles, which are never loaded, so they are stored as bytes."


def _bookkeeping(transaction: Any) -> list[bytes]:
    return [key for key in BOOKKEEPING_KEYS if transaction.get(key) is not None]


def _left_out(bookkeeping: Sequence[bytes]) -> list[LeftOut]:
    return [LeftOut(key.decode(), "the database's own bookkeeping") for key in bookkeeping]


def _per_number(transaction: Any, total: int, counts: Counter[Field], forms: Mapping[bytes, str]) -> Reading | None:
    """None unless the fields are parts of records. cat_1 and dog_1, both images, are two records."""
    votes: dict[Field, Counter[str]] = {}
    for own in counts:
        some = [key for key in forms if own.has(key)] or islice(entries.record_keys(transaction, own.has), 1)
        votes[own] = Counter(caffe.form_of(transaction.get(key)) for key in some)
    images = [own for own in counts if votes[own][caffe.IMAGE] * 2 >= votes[own].total()]
    fields = images + [own for own in counts if own not in images]
    first, names = fields[0], {own.name for own in fields}
    stated = [value for key in COUNT_KEYS if (value := transaction.get(key)) and value.isdigit()]
    is_counted = b"%d" % counts[first] in stated
    are_caffe = any(own[caffe.DATUM] or own[caffe.TENSORS] for own in votes.values())
    if are_caffe or len(names) < len(fields) or KEY in names or not (is_counted or 0 < len(images) < len(fields)):
        return None

    def has_record(key: bytes) -> bool:
        own = next((own for own in fields[1:] if own.has(key)), None)
        return own is not None and transaction.get(first.key(own.number(key))) is not None

    joined = sum(map(has_record, entries.record_keys(transaction)))
    if joined * 2 < counts[first]:
        return None
    required = [own for own in fields if own in images or own.name == "label"]
    layout = PerNumber(tuple(fields), frozenset(required))
    reading = Reading(layout, Anchors.of(transaction, first.has), [], [own.name for own in images])
    bookkeeping = _bookkeeping(transaction)
    reading.left_out += _left_out(bookkeeping)
    if unused := total - len(bookkeeping) - counts[first] - joined:
        reading.notes.append(f"Left out the entries that belong to no {first.name}: {unused:,}.")
    if stated and not is_counted:
        reading.notes.append(f"The database says that it has {int(stated[0]):,} samples, and has {counts[first]:,}.")
    pickled = {own.name for own in fields for key in forms if own.has(key) and _is_pickle(transaction.get(key))}
    if pickled:
        reading.notes.append(_pickle_note(f"The values of {listing(sorted(pickled))}"))
    return reading


def _per_entry(
    transaction: Any, anchors: Anchors, forms: Mapping[bytes, str], options: ValueOptions, context: Context
) -> Reading:
    data = {key: form for key, form in forms.items() if key not in BOOKKEEPING_KEYS} or dict(forms)
    form = options.form or _first_form(list(data.values()))
    if options.names and form != caffe.TENSORS:
        raise UsageError(f"{option('names')} names the tensors of Caffe2 records, and this database has none.")
    are_pickles = sum(_is_pickle(transaction.get(key)) for key in data) * 2 > len(data)
    # Among plain values, an entry called "length" may be data like any other.
    skipped = []
    if form != caffe.BYTES:
        skipped = [key for key in _bookkeeping(transaction) if caffe.form_of(transaction.get(key)) != form]
    layout = PerEntry(form, options.channel_order == "bgr", options.names, frozenset(skipped))
    if skipped:
        anchors = Anchors.of(transaction, layout.is_record)
    example = next((key for key in data if form in (data[key], caffe.BYTES)), None)
    if example is None:
        raise DataError(f"{option('values', form)} finds no {_FORM_NAMES[form]} among the values.")
    first = caffe.record_of(transaction.get(example), form, options.names)
    has_pixels = getattr(first.get("image"), "ndim", 0) == caffe.PICTURE_AXES
    images = ["image"] if has_pixels or isinstance(first.get("image"), bytes) else []
    reading = Reading(layout, anchors, list(data), images, has_pixels, left_out=_left_out(skipped))
    if caffe.has_colour_pixels(first) and options.channel_order is None:
        reading.decisions.ask(
            "The images are bare colour pixels, and no record tells the order of their channels.",
            Answer("they are BGR, as Caffe's convert_imageset and OpenCV write them", {"channel_order": "bgr"}),
            Answer("they are RGB, as Caffe's CIFAR converter and Pillow write them", {"channel_order": "rgb"}),
        )
    if options.form is None:
        _require_one_form(reading, form, Counter(data.values()), context)
    if form == caffe.BYTES and are_pickles:
        reading.notes.append(_pickle_note("The values"))
    elif form == caffe.BYTES and options.form is None:
        reading.notes.append("The values are neither Caffe records nor images, so they are stored as bytes.")
    return reading


def _first_form(forms: Sequence[str]) -> str:
    """The commonest form of the first values. A damaged value looks like plain bytes, so those do not vote."""
    votes = Counter(form for form in forms[: entries.FIRST_ENTRIES] if form != caffe.BYTES)
    return votes.most_common(1)[0][0] if votes else caffe.BYTES


def _require_one_form(reading: Reading, form: str, counts: Counter[str], context: Context) -> None:
    """Ask where the sampled values, of which `counts` has the forms, are not all of `form`."""
    others = counts.total() - counts[form]
    share, count = others / counts.total(), reading.anchors.count
    if others > 1 and share >= _MIXED_SHARE and share * count > context.budget(count):
        mix = " and ".join(f"{_FORM_NAMES[own]} ({number})" for own, number in counts.items())
        reading.decisions.ask(
            f"The sampled values mix {mix}, and the keys do not tell which belong together. To join them, read the "
            "database yourself and pass its records to sw.Records.",
            Answer("each entry is to be kept as it is", {"values": caffe.BYTES}),
        )
