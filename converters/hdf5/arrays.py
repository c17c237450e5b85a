"""HDF5 files whose datasets share a sample axis."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.columns import BLOCK_BYTES, Block, Column, Reject
from shardwright.converters.hdf5 import files
from shardwright.converters.hdf5.fields import IMAGE, NUMBER, OPAQUE, Field, Leaf
from shardwright.converters.hdf5.layout import Layout, find_layout
from shardwright.converters.hdf5.slabs import Slabs
from shardwright.converters.imaging import ImageOptions
from shardwright.converters.scanning import scan
from shardwright.converters.source import Context, Rows, Survey, file_stamps, scan_spans, within
from shardwright.errors import DataError, listing, size_text
from shardwright.errors import context as naming
from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.images.header import sniff
from shardwright.images.prepare import Recipe

_SLAB_BYTES = 96 << 20


@dataclass(frozen=True)
class _File:
    url: str
    start: int
    stop: int
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class _Part:
    rows: Rows
    files: tuple[_File, ...]

    def blocks(self, only: Sequence[str] | None = None) -> Iterator[Block]:
        positions = self.rows.positions()
        for file in self.files:
            fields = [f for f in file.fields if only is None or any(leaf.name in only for leaf in f.leaves)]
            rows = within(positions, file.start, file.stop) - file.start
            if len(rows):
                with files.open_file(file.url) as opened, naming(storage.shown(file.url)):
                    yield from _blocks(opened, fields, rows, file.start)

    def origin(self, position: int) -> str:
        file = next(file for file in self.files if position < file.stop)
        return f"{storage.shown(file.url)}, record {position - file.start}"


def _blocks(file: Any, fields: Sequence[Field], rows: Array, base: int) -> Iterator[Block]:
    total = sum(field.record_bytes for field in fields) or 1
    datasets = [file[field.path] for field in fields]
    stop = int(rows[-1]) + 1
    readers = [
        Slabs(dataset, field, stop, max(_SLAB_BYTES * field.record_bytes // total, _SLAB_BYTES // 8 // len(fields)))
        for dataset, field in zip(datasets, fields, strict=True)
    ]
    overhead = sum(len(leaf.name) + 12 for field in fields for leaf in field.leaves)
    most = max(1, BLOCK_BYTES // (total + overhead))
    # The size of variable-length values is unknown until some are read, so such blocks start small.
    step = 1 if any(dataset.dtype.hasobject for dataset in datasets) else most
    while len(rows):
        now, rows = rows[:step], rows[step:]
        try:
            block = Block(now + base, _columns(fields, [reader.take(now) for reader in readers]))
        except OSError:
            yield from _salvaged(fields, readers, now, base)
            continue
        yield block
        if step < most or any(dataset.dtype.hasobject for dataset in datasets):
            size = sum(column.values.nbytes for column in block.columns.values())
            step = max(1, min(most, 4 * step, BLOCK_BYTES * len(now) // max(1, size)))


def _columns(fields: Sequence[Field], arrays: Sequence[Array]) -> dict[str, Column]:
    columns = {}
    for field, records in zip(fields, arrays, strict=True):
        with naming(field.path):
            columns.update(field.columns(records))
    return columns


def _salvaged(fields: Sequence[Field], readers: Sequence[Slabs], rows: Array, base: int) -> Iterator[Block]:
    """Halve the rows until those of a damaged chunk stand alone."""
    arrays = []
    for field, reader in zip(fields, readers, strict=True):
        try:
            arrays.append(reader.read(int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]])
        except OSError as error:
            if len(rows) == 1:
                yield Block(rows[:0], {}, (Reject(int(rows[0]) + base, f"{field.path} cannot be read ({error})"),))
            else:
                for half in np.array_split(rows, 2):
                    yield from _salvaged(fields, readers, half, base)
            return
    yield Block(rows + base, _columns(fields, arrays))


def survey_arrays(
    urls: Sequence[str],
    features: Mapping[str, str] | None,
    axis: int | None,
    raw: bool,
    options: ImageOptions,
    context: Context,
) -> Survey:
    layouts = _layouts(urls, features, axis, raw, context)
    images = set() if raw else _image_leaves(urls, layouts, context)
    sources: list[_File] = []
    for url, layout in zip(urls, layouts, strict=True):
        start = sources[-1].stop if sources else 0
        fields = tuple(field.with_images(images) for field in layout.fields)
        sources.append(_File(url, start, start + fields[0].length, fields))
    count = sources[-1].stop
    found, notes = _common_features(sources)
    record_bytes = sum(field.record_bytes for field in sources[0].fields)
    if record_bytes > limits.RECORD_BYTES:
        raise DataError(
            f"{storage.shown(urls[0])}: a record would take {size_text(record_bytes)}, over the limit of "
            f"{size_text(limits.RECORD_BYTES)}. Check --axis, or choose datasets with --feature."
        )

    part = partial(_part, sources)
    leaves = [leaf for source in sources for field in source.fields for leaf in field.leaves]
    unsure = sorted({leaf.name for leaf in leaves if leaf.form != NUMBER or leaf.packing})
    sizes = {name: _size(feature) * count for name, feature in found.items()}
    recipes: dict[str, Recipe] = {}
    if unsure and count:
        observed = scan(context, part, scan_spans(count), only=unsure, images=sorted(images))
        scanned, recipes = observed.infer(options, context)
        forms = {leaf.name: leaf.form for leaf in leaves}
        for name in filter(scanned.__contains__, unsure):
            sizes[name] = observed.sizes[name]
            if (found[name].dtype != "bytes" and not found[name].variable_axes) or name in images:
                found[name] = scanned[name]
            elif found[name].dtype == "bytes" and forms[name] != OPAQUE and name not in observed.binary:
                found[name] = found[name].retyped(dtype="text")
    if not images:
        options.require_unused()
    left_out = {path: reason for layout in reversed(layouts) for path, reason in layout.left_out.items()}
    notes += left_out_notes(left_out)
    if any(leaf.packing for leaf in leaves):
        packed = sorted({leaf.name for leaf in leaves if leaf.packing})
        notes.append(
            f"Applied netCDF packing and fill values to {listing(packed)} (--raw keeps stored values). "
            "Values outside a valid_range are kept."
        )
    read = [*urls, *sorted(set().union(*(layout.linked for layout in layouts)))]
    return Survey(found, count, sum(sizes.values()), part, partial(file_stamps, read), notes, recipes)


def left_out_notes(left_out: Mapping[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for path, reason in left_out.items():
        by_reason.setdefault(reason, []).append(path)
    return [f"Left out {listing(paths, 20)}: {reason}." for reason, paths in by_reason.items()]


def _part(sources: Sequence[_File], rows: Rows) -> _Part:
    return _Part(rows, tuple(file for file in sources if file.start < rows.stop and rows.start < file.stop))


def _size(feature: Feature) -> float:
    return feature.fixed_size * dtypes.numpy_dtype(feature.dtype).itemsize


def _layouts(
    urls: Sequence[str], features: Mapping[str, str] | None, axis: int | None, raw: bool, context: Context
) -> list[Layout]:
    casts = {**{name: feature.dtype for name, feature in context.declared.items()}, **context.casts}

    def layout(url: str, chosen: Mapping[str, str] | None) -> Layout:
        with files.open_file(url) as file, naming(storage.shown(url)):
            convention = files.convention(url, file)
            return find_layout(
                file, files.PLAIN if raw and convention == files.NETCDF else convention, chosen, axis, casts
            )

    layouts = [layout(url, features) for url in urls]
    if features or len({frozenset(field.path for field in each.fields) for each in layouts}) == 1:
        return layouts
    # A short file can have as many samples as there are class names. The longest file settles it.
    longest = max(layouts, key=lambda each: each.fields[0].length)
    paths = [field.path for field in longest.fields]
    for url, each in zip(urls, layouts, strict=True):
        own = {field.path for field in each.fields}
        if odd := (own - {*paths, *longest.left_out}) | (set(paths) - own - set(each.left_out)):
            raise DataError(
                f"{storage.shown(url)} and {storage.shown(urls[layouts.index(longest)])} do not both have "
                f"{listing(sorted(odd))}. Choose the common datasets with --feature."
            )
    return [replace(layout(url, {path: path for path in paths}), left_out=longest.left_out) for url in urls]


def _common_features(sources: Sequence[_File]) -> tuple[dict[str, Feature], list[str]]:
    def features(source: _File) -> dict[str, Feature]:
        leaves = [leaf for field in source.fields for leaf in field.leaves]
        found = {leaf.name: Feature("bytes") if leaf.form == IMAGE else leaf.feature for leaf in leaves}
        if len(found) < len(leaves):
            raise DataError(f"{storage.shown(source.url)}: two values would have one name. Rename with --feature.")
        return found

    common, widened = features(sources[0]), []
    for source in sources[1:]:
        own = features(source)
        for name in {**common, **own}:
            ours, theirs = common.get(name), own.get(name)
            if (
                not ours
                or not theirs
                or dtypes.family(ours.dtype) != dtypes.family(theirs.dtype)
                or theirs.retyped(dtype=ours.dtype) != ours
            ):
                expected, found = (feature.describe() if feature else "nothing" for feature in (ours, theirs))
                raise DataError(
                    f"{storage.shown(source.url)}: feature {name!r}: expected {expected} as in "
                    f"{storage.shown(sources[0].url)}, found {found}{' with other classes' * (expected == found)}."
                )
            if theirs.dtype != ours.dtype:
                common[name] = ours.retyped(dtype=dtypes.promote(ours.dtype, theirs.dtype))
                widened.append(name)
    return common, [
        f"The files differ in the dtype of {name}; {common[name].dtype} holds them all."
        for name in dict.fromkeys(widened)
    ]


def _image_leaves(urls: Sequence[str], layouts: Sequence[Layout], context: Context) -> set[str]:
    """The leaves among whose first values is an image file."""

    def could_be(leaf: Leaf) -> bool:
        is_bytes = (leaf.feature.dtype, len(leaf.feature.shape)) in (("bytes", 0), ("uint8", 1))
        declared = context.declared.get(leaf.name)
        return is_bytes and not leaf.packing and (declared is None or declared.is_image)

    url, layout = next(
        (pair for pair in zip(urls, layouts, strict=True) if pair[1].fields[0].length), (urls[0], layouts[0])
    )
    found = set()
    with files.open_file(url) as file:
        for field in layout.fields:
            for leaf in filter(could_be, field.leaves if field.length and field.record_bytes < 1 << 26 else ()):
                try:
                    records = Slabs(file[field.path], field, field.length, 0).read(0, min(4, field.length))
                except OSError:
                    continue
                if any(map(sniff, replace(leaf, form=IMAGE).column(records, False).values.to_pylist())):
                    found.add(leaf.name)
    return found
