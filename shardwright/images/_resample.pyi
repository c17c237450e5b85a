from shardwright.schema.dtypes import Array

def resample(old: Array, new: Array, rows: tuple[bytes, bytes], columns: tuple[bytes, bytes], /) -> None:
    """Fill `new` from `old`. `rows` and `columns` are taps: int32 starts, and a row of float32 weights for each."""

def mirror(old: Array, new: Array, row_bytes: int, pixel_bytes: int, /) -> None:
    """Fill `new` with the rows of `old`, each with its pixels in reverse. Both are contiguous."""

def rescale(floats: Array, source: Array | None, origins: bytes, factors: bytes, run: int, /) -> None:
    """Set `floats` to `(value - origin) * factor`, from a `source` of uint8 or else in place. Both are contiguous.

    Each float32 of `origins` and `factors` serves `run` values, and after the last they start again.
    """
