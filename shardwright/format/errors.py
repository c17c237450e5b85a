"""A released path of `shardwright.errors`."""

from shardwright.errors import (
    DataError,
    Error,
    UsageError,
    context,
    counted,
    listing,
    missing_extra,
    size_text,
    unknown,
)

__all__ = ["DataError", "Error", "UsageError", "context", "counted", "listing", "missing_extra", "size_text", "unknown"]
