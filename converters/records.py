"""Dicts of features from Python: a list, an iterable, a generator function or a Keras Sequence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.converters import opened, spool
from shardwright.converters.dicts import DictSpooler
from shardwright.converters.images.features import ImageOptions, Size
from shardwright.converters.source import Context, Source, Survey
from shardwright.errors import DataError, UsageError
from shardwright.errors import context as naming
from shardwright.format.names import flatten
from shardwright.format.schema import as_schema

_OPENED_TYPE = "shardwright.readers.dataset.Dataset"  # By name, as a conversion loads no reader.
_BATCHED_TYPES = ("PyDataset", "Sequence")


class Records(Source):
    """Records that a Python object gives. It is read once, in this process, so it need not pickle.

    Args:
        records: Dicts in a list or any iterable, a function that returns or yields them, or a Keras
            `Sequence` or `PyDataset`, whose batches are taken apart. None is a missing value. What
            `sw.open` gives keeps its kinds, image files and class names, as with `sw.Stored`.
        names: The feature name of each item, where records or batches are tuples. None skips an item.
        schema: What the records must fit. Without one here or in `convert`, it is inferred from all of them.
        images: The features that hold images: all files (bytes or paths), or all pixels (arrays or Pillow images).
            Palette or grey ones with a name such as `mask` are masks.
        channels, resize, shorter_side, encoding, pages: How those images are stored.
    """

    kind = "records"

    def __init__(
        self,
        records: Any,
        *,
        names: Sequence[str | None] | None = None,
        schema: Any = None,
        images: Sequence[str] = (),
        channels: int | None = None,
        resize: Size | None = None,
        shorter_side: int | None = None,
        encoding: str | None = None,
        pages: str | None = None,
    ) -> None:
        is_collection = isinstance(records, Iterable) or hasattr(records, "__getitem__")
        if isinstance(records, Mapping | str | bytes) or not (is_collection or callable(records)):
            raise UsageError(
                "Records takes a list, an iterable or a generator function of dicts, or a Keras Sequence, "
                f"not a {type(records).__name__}."
            )
        self._records = records
        self._names: list[str | None] | None = None
        if names is not None:
            self._names = [names] if isinstance(names, str) else list(names)
        self._images = [images] if isinstance(images, str) else list(images)
        self._options = ImageOptions.parse(channels, resize, encoding, shorter_side, pages)
        self.schema = None if schema is None else as_schema(schema)

    def arguments(self) -> dict[str, Any]:
        return {"names": self._names, "images": self._images or None, **self._options.arguments()}

    def survey(self, context: Context) -> Survey:
        records = self._records
        if f"{type(records).__module__}.{type(records).__name__}" != _OPENED_TYPE:
            return self._spooled(self._each(), context)
        if survey := opened.stored_survey(records, self._images, self._options, context):
            return survey
        nested = {name: feature for name, feature in records.schema.items() if feature.traits.holds_json}
        if not context.declared or context.is_partial:  # Nothing else tells that a dict is one value.
            context = replace(context, declared={**nested, **context.declared}, is_partial=True)
        survey = self._spooled(opened.with_class_names(records, context), context)
        return opened.with_classes(survey, records.schema, context)

    def _spooled(self, records: Iterator[Any], context: Context) -> Survey:
        spooler = DictSpooler(context, self._images, self._options)
        blocks: list[spool.SpooledBlock] = []
        count = 0
        for batch in spooler.batches(records):
            url = storage.join(context.scratch, f"records-{len(blocks)}")
            blocks.append(spooler.save(url, spooler.pack(batch), "record ", np.arange(count, count + len(batch))))
            count += len(batch)
        return replace(spooler.survey(blocks), record="one of the given dicts")

    def _each(self) -> Iterator[Any]:
        records = self._records
        if any(kind.__name__ in _BATCHED_TYPES and "keras" in kind.__module__ for kind in type(records).__mro__):
            return self._unbatched(records)
        if callable(records) and not isinstance(records, Iterable):
            records = records()
        if not isinstance(records, Iterable) and hasattr(records, "__len__"):
            records = map(records.__getitem__, range(len(records)))
        return iter(records) if self._names is None else map(self._named, records)

    def _named(self, item: Any) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            return item
        items = item if isinstance(item, tuple | list) else (item,)
        if self._names is None or len(self._names) != len(items):
            example = ["image", "label", "weight"] if len(items) <= 3 else [f"x{i}" for i in range(len(items))]
            raise UsageError(
                f"Each item is a tuple of {len(items)}, and only you know what they mean. "
                f"Name them all, as in Records(..., names={example[: len(items)]})."
            )
        return {name: _as_tree(value) for name, value in zip(self._names, items, strict=True) if name is not None}

    def _unbatched(self, sequence: Any) -> Iterator[dict[str, Any]]:
        try:
            batches = sequence.num_batches if hasattr(sequence, "num_batches") else len(sequence)
        except (NotImplementedError, TypeError):
            batches = None
        if batches is None:
            raise UsageError("This Sequence has no end. Give it a __len__.")
        for index in range(batches):
            with naming(f"batch {index}"):
                arrays = {
                    name: np.asarray(v) if hasattr(v, "__array__") else v
                    for name, v in flatten(self._named(sequence[index])).items()
                }
                sizes = {name: len(v) if isinstance(v, list) or np.ndim(v) else None for name, v in arrays.items()}
                if len(set(sizes.values())) != 1 or None in sizes.values():
                    raise DataError(f"expected arrays of one batch size, found the sizes {sizes}.")
            for values in zip(*arrays.values(), strict=True):
                yield dict(zip(arrays, values, strict=True))


def _as_tree(value: Any) -> Any:
    """A model's several inputs come as a tuple of arrays: they become NAME/0, NAME/1 and so on."""
    if isinstance(value, tuple) and value and all(getattr(item, "ndim", 0) for item in value):
        return {str(index): item for index, item in enumerate(value)}
    return value
