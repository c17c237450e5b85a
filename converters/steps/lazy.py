"""Records whose images are decoded only when a function looks at them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from crc32c import crc32c

from shardwright.format.dtypes import Array


def checksum(array: Array) -> int:
    return crc32c(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


class Lazy(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that is loaded on first use.

    A `Record` gives the array itself. Only a copy made by `{**record}` or `dict(record)` holds this object, which
    therefore acts as the array does.
    """

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        self._loaded: Any = None
        self._crc = 0

    @property
    def value(self) -> Any:
        if self._loaded is None:
            self._loaded = self._load()
            self._crc = checksum(self._loaded) if isinstance(self._loaded, np.ndarray) else 0
        return self._loaded

    def is_untouched(self, value: Any) -> bool:
        """Whether `value` is this very array, and nothing was written to it."""
        if value is not self and (self._loaded is None or value is not self._loaded):
            return False
        return self._loaded is None or (isinstance(self._loaded, np.ndarray) and checksum(self._loaded) == self._crc)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(loaded, options["out"]))
        return getattr(ufunc, method)(*map(loaded, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__array_interface__":
            raise AttributeError(name)
        return getattr(self.value, name)

    def __getitem__(self, index: Any) -> Any:
        return self.value[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.value[index] = value

    def __len__(self) -> int:
        return len(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


def loaded(value: Any) -> Any:
    return value.value if isinstance(value, Lazy) else value


class Record(dict[str, Any]):
    """A dict that loads a `Lazy` value when it is asked for."""

    def __getitem__(self, name: str) -> Any:
        return loaded(super().__getitem__(name))

    def get(self, name: str, default: Any = None) -> Any:
        return loaded(super().get(name, default))

    def pop(self, name: str, *default: Any) -> Any:
        return loaded(super().pop(name, *default))

    def values(self) -> Any:
        return [self[name] for name in self]

    def items(self) -> Any:
        return [(name, self[name]) for name in self]

    def copy(self) -> "Record":
        return Record(super().items())

    def __or__(self, other: Any) -> Any:
        merged = self.copy()
        merged.update(other)
        return merged


def unloaded(record: Mapping[str, Any]) -> dict[str, Any]:
    """A plain dict of the same values, with none loaded that is not yet."""
    return dict(dict.items(record)) if isinstance(record, Record) else dict(record)
