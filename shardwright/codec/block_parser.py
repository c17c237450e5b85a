"""Find the value lists of a whole block of Examples at once, with no schema.

A parser of one record keeps a position, reads the field there, and moves on. This one keeps an array of positions, one
for each record, and makes each such step for all of them with a few NumPy calls. Python so runs once for each feature,
and not for each record. It goes down the levels of the usual form (see `usual_form`):

1. From the records to their entries, in as many steps as the longest record has entries.
2. From all entries of all records to their names and lists, in one step.
3. From the lists of strings to their strings, in as many steps as the longest has strings.
4. The entries are grouped by name.

A step never stops for a bad record. It reads whatever bytes are there, clipped to the block, and notes the rows where
they are not what the usual form has. If there are any, protobuf rewrites or refuses those records, the new bytes are
put behind the block's, and the block is walked once more.

A block whose records are all laid out alike takes a quicker way, in `alike`.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.blocks.columns import cut, offsets_of
from shardwright.codec.alike import lists_if_alike
from shardwright.codec.framing import FOOTER, HEADER, Frames
from shardwright.codec.lists import Entries, Lists
from shardwright.codec.usual_form import BYTES, FIRST, FLOAT, FLOAT_BYTES, KIND_OF_TAG, SECOND, UNSET, rewritten
from shardwright.codec.varints import BITS, DIGIT, LONGEST_SIZE, MORE
from shardwright.errors import DataError
from shardwright.schema.dtypes import Array

_PAST_ANY_END = 1 << 40
_ALL = slice(None)
_KIND_OF_BYTE = np.array([KIND_OF_TAG.get(byte, UNSET) for byte in range(256)], np.uint8)


@dataclass(frozen=True)
class _Fields:
    """Some length-prefixed fields: their tags, and where their bodies start and stop."""

    tags: Array
    starts: Array
    stops: Array


@dataclass(frozen=True)
class _Repeated:
    """The members of some messages that each are a run of fields number 1.

    Attributes:
        owners: For each member, the number of its message. First members come first, then second ones, and so on.
        unusual: The numbers of the messages that hold anything else.
    """

    owners: Array
    starts: Array
    stops: Array
    unusual: Array


def find_lists(frames: Frames, places: Array | slice = _ALL) -> Lists:
    """The lists of framed records, or of those at `places`. A record that is no Example is in the result's `errors`."""
    return lists_between(frames.data, frames.offsets[:-1][places] + HEADER, frames.offsets[1:][places] - FOOTER)


def lists_between(data: Array, starts: Array, stops: Array) -> Lists:
    """As `find_lists`, for records that lie anywhere in `data`."""
    if len(starts) > 1:
        features = _fields(data, starts)
        if ((features.tags == FIRST) & (features.stops == stops)).all():
            alike = lists_if_alike(data, data.data[starts[0] : stops[0]], features.starts, stops)
            if alike is not None:
                return alike
    lists, unusual = _walk(data, starts, stops, {})
    if not len(unusual):
        return lists
    errors: dict[int, DataError] = {}
    records = []
    for row in unusual.tolist():
        try:
            records.append(rewritten(data.data[starts[row] : stops[row]]))
        except DataError as error:
            errors[row] = error.with_traceback(None)  # Its traceback would keep the block in memory.
            records.append(b"")
    offsets = len(data) + offsets_of(np.array([len(record) for record in records]))
    starts, stops = starts.copy(), stops.copy()
    starts[unusual], stops[unusual] = offsets[:-1], offsets[1:]
    lists, _ = _walk(np.concatenate([data, np.frombuffer(b"".join(records), np.uint8)]), starts, stops, errors)
    return lists


def _walk(data: Array, starts: Array, stops: Array, errors: dict[int, DataError]) -> tuple[Lists, Array]:
    """The lists, and the rows in an unusual form. The lists are right only if there is no such row."""
    features = _fields(data, starts)
    has_features = (features.tags == FIRST) & (features.stops == stops)
    found = _repeated(data, np.where(has_features, features.starts, stops), stops)

    names = _fields(data, found.starts)
    values = _fields(data, names.stops)
    kinds, bodies, is_list = _lists_in(data, values.starts, found.stops)
    is_usual = (names.tags == FIRST) & (values.tags == SECOND) & (values.stops == found.stops) & is_list
    is_filled = is_usual & (kinds != UNSET) & (bodies < found.stops)

    packed, are_whole = _numbers_in(data, kinds, bodies, found.stops)
    is_usual &= ~is_filled | (kinds == BYTES) | are_whole
    entries = Entries(found.owners, kinds, np.where(is_filled, packed, 0), np.where(is_filled, found.stops - packed, 0))

    texts = np.flatnonzero(is_filled & (kinds == BYTES))
    strings = _repeated(data, bodies[texts], found.stops[texts])
    entries.sizes[texts] = np.bincount(strings.owners, minlength=len(texts))
    entries.starts[texts] = offsets_of(entries.sizes[texts])[:-1]
    order = np.argsort(strings.owners, kind="stable")

    keys = cut(data, np.where(is_usual, names.starts, 0), np.where(is_usual, names.stops - names.starts, 0))
    named, badly_named = _by_name(entries, keys)
    unusual = [
        np.flatnonzero(~has_features & (starts < stops)),
        found.unusual,
        entries.rows[~is_usual],
        entries.rows[texts[strings.unusual]],
        *badly_named,
    ]
    lists = Lists(len(starts), data, named, strings.starts[order], (strings.stops - strings.starts)[order], errors)
    return lists, np.unique(np.concatenate(unusual))


def _fields(data: Array, positions: Array) -> _Fields:
    """The field at each position, taken to be length-prefixed."""
    byte = data.take(positions + 1, mode="clip")
    sizes, starts = (byte & DIGIT).astype(np.int64), positions + 2
    longer = np.flatnonzero(byte >= MORE)
    for index in range(1, LONGEST_SIZE):
        if not len(longer):
            break
        byte = data.take(starts[longer], mode="clip")
        sizes[longer] |= (byte & DIGIT).astype(np.int64) << BITS * index
        starts[longer] += 1
        longer = longer[byte >= MORE]
    sizes[longer] = _PAST_ANY_END
    return _Fields(data.take(positions, mode="clip"), starts, starts + sizes)


def _repeated(data: Array, starts: Array, stops: Array) -> _Repeated:
    """Each round takes the next member of every message that has one left."""
    owners = np.flatnonzero(starts < stops)
    positions, ends = starts[owners], stops[owners]
    nothing = owners[:0]
    all_owners, all_starts, all_stops, unusual = [nothing], [nothing], [nothing], [nothing]
    while len(owners):
        members = _fields(data, positions)
        bodies, positions = members.starts, members.stops
        is_usual = (members.tags == FIRST) & (positions <= ends)
        if not is_usual.all():
            unusual.append(owners[~is_usual])
            owners, bodies, positions, ends = owners[is_usual], bodies[is_usual], positions[is_usual], ends[is_usual]
        all_owners.append(owners)
        all_starts.append(bodies)
        all_stops.append(positions)
        has_more = positions < ends
        if not has_more.all():
            owners, positions, ends = owners[has_more], positions[has_more], ends[has_more]
    return _Repeated(*map(np.concatenate, (all_owners, all_starts, all_stops, unusual)))


def _lists_in(data: Array, starts: Array, stops: Array) -> tuple[Array, Array, Array]:
    """For each feature: its kind, where its list's body starts, and whether it is one list or nothing at all."""
    lists = _fields(data, starts)
    is_empty = starts == stops
    kinds = np.where(is_empty, UNSET, _KIND_OF_BYTE.take(lists.tags))
    return kinds, lists.starts, is_empty | ((kinds != UNSET) & (lists.stops == stops))


def _numbers_in(data: Array, kinds: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    """For each list, taken to be of numbers: where they start, and whether they are one packed run of whole ones."""
    packed = _fields(data, starts)
    whole_floats = (stops - packed.starts) & (FLOAT_BYTES - 1) == 0  # NumPy's % is many times slower.
    whole_varints = data.take(stops - 1, mode="clip") < MORE
    is_one_run = (packed.tags == FIRST) & (packed.stops == stops)
    return packed.starts, is_one_run & np.where(kinds == FLOAT, whole_floats, whole_varints)


def _by_name(entries: Entries, keys: pa.Array) -> tuple[dict[str, Entries], list[Array]]:
    """The entries of each name, and the rows that have a name twice, or one that is not UTF-8."""
    coded = keys.dictionary_encode()
    codes = coded.indices.to_numpy().astype(np.min_scalar_type(len(coded.dictionary)))  # Narrow integers sort fastest.
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    named, unusual = {}, []
    for key, members in zip(coded.dictionary.to_pylist(), groups, strict=False):
        own = entries.take(members)
        if not (np.diff(own.rows) > 0).all():
            own = own.take(np.argsort(own.rows, kind="stable"))
            unusual.append(own.rows[1:][np.diff(own.rows) == 0])
        try:
            named[key.decode()] = own
        except UnicodeDecodeError:
            unusual.append(own.rows)
    return named, unusual
