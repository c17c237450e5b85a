"""The names of element types: their NumPy counterparts, how they widen, and which of them a TPU takes."""

import re
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from shardwright.errors import option, unknown

Array: TypeAlias = npt.NDArray[Any]

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
STRINGS = ("text", "bytes")
NAMES = ("bool", *INTEGERS, *FLOATS, *COMPLEX, *STRINGS)
_TIME = re.compile(r"(datetime|timedelta)64\[(Y|M|W|D|h|m|s|ms|us|ns)\]")
_ALIASES: dict[object, str] = {str: "text", "str": "text", "string": "text", bytes: "bytes"}

INFEED = ("bool", "int8", "uint8", "int32", "uint32", "int64", "bfloat16", "float32", "complex64")
_WIDER = {"int16": "int32", "uint16": "int32", "float16": "float32"}
_NARROWER = {"float64": "float32", "uint64": "int64", "complex128": "complex64"}


def is_time(name: str) -> bool:
    return _TIME.fullmatch(name) is not None


def is_supported(name: str) -> bool:
    return name in NAMES or is_time(name)


def canonical_name(dtype: Any) -> str:
    """The name for a dtype given as a string, a Python or NumPy type, or a TensorFlow dtype."""
    if isinstance(dtype, type):
        name = _ALIASES.get(dtype) or np.dtype(dtype).name
    else:
        name = getattr(dtype, "name", dtype)
        if isinstance(name, str):
            name = _ALIASES.get(name, name)
    if not isinstance(name, str) or not is_supported(name):
        raise unknown("dtype", name, NAMES)
    return name


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype of an array that holds such values. Strings are Python objects."""
    if name == "bfloat16":
        import ml_dtypes  # Slow to load, and seldom needed.

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(object if name in STRINGS else name)


def family(name: str) -> str:
    """Types of one family can share a column: the narrower is widened."""
    if name in INTEGERS or name in FLOATS or name in COMPLEX:
        return "number"
    return name.partition("[")[0]


def promote(first: str, second: str) -> str:
    """The type that holds both of two types of one family. Values are still checked one by one."""
    if first == second:
        return first
    if "uint64" in (first, second) and first in INTEGERS and second in INTEGERS:
        return "uint64"
    known_to_numpy = ["float32" if name == "bfloat16" else name for name in (first, second)]
    return np.result_type(*known_to_numpy).name


def infeed_dtype(dtype: str) -> str | None:
    """The dtype that holds `dtype` without loss on a TPU, if there is one."""
    if is_time(dtype):
        return "int64"
    if dtype in INFEED:
        return dtype
    return _WIDER.get(dtype)


def infeed_refusal(name: str, dtype: str) -> str:
    """Why a TPU cannot take a feature that has no `infeed_dtype`, and what to do."""
    if dtype in _NARROWER:
        narrow = _NARROWER[dtype]
        return (
            f"a TPU takes no {dtype}, and narrowing it can change values. If that is fine, read with "
            f"transforms=[sw.transforms.Cast({narrow!r}, features=[{name!r}])], or convert with "
            f"{option('cast', {name: narrow})}"
        )
    return (
        "a TPU takes no strings. Leave it out with features=[...], or turn it into ids in a transform or with "
        f"{option('label', name)}"
    )
