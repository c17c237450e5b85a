"""What a TPU's infeed takes."""

from shardwright.format import dtypes

INFEED = ("bool", "int8", "uint8", "int32", "uint32", "int64", "bfloat16", "float32", "complex64")
_WIDER = {"int16": "int32", "uint16": "int32", "float16": "float32"}
_NARROWER = {"float64": "float32", "uint64": "int64", "complex128": "complex64"}


def infeed_dtype(dtype: str) -> str | None:
    """The dtype that holds `dtype` without loss on a TPU, if there is one."""
    return "int64" if dtypes.is_time(dtype) else dtype if dtype in INFEED else _WIDER.get(dtype)


def refusal(name: str, dtype: str) -> str:
    if dtype in _NARROWER:
        narrow = _NARROWER[dtype]
        return (
            f"a TPU takes no {dtype}, and narrowing it can change values. If that is fine, read with "
            f"transforms=[sw.transforms.Cast({narrow!r}, features=[{name!r}])], or convert with --cast {name}={narrow}"
        )
    return (
        "a TPU takes no strings. Leave it out with features=[...], or turn it into ids in a transform or with --label"
    )
