"""What a TPU's infeed takes."""

from shardwright.errors import option
from shardwright.format import dtypes

INFEED = ("bool", "int8", "uint8", "int32", "uint32", "int64", "bfloat16", "float32", "complex64")
_WIDER = {"int16": "int32", "uint16": "int32", "float16": "float32"}
_NARROWER = {"float64": "float32", "uint64": "int64", "complex128": "complex64"}


def infeed_dtype(dtype: str) -> str | None:
    """The dtype that holds `dtype` without loss on a TPU, if there is one."""
    if dtypes.is_time(dtype):
        return "int64"
    if dtype in INFEED:
        return dtype
    return _WIDER.get(dtype)


def refusal(name: str, dtype: str) -> str:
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
