"""What the user asked for."""

from dataclasses import dataclass

from shardwright.converters.imaging import ImageOptions
from shardwright.converters.source import Context


@dataclass(frozen=True)
class Choices:
    """The keywords of `HDF5`."""

    features: dict[str, str] | None
    axis: int | None
    per_group: str | None
    per_file: bool | None
    raw: bool
    labels: tuple[str, ...]
    images: ImageOptions


def casts_of(context: Context) -> dict[str, str]:
    return {**{name: feature.dtype for name, feature in context.declared.items()}, **context.casts}


def closed_names(context: Context) -> frozenset[str] | None:
    """The only features that the records may have, if a schema or the dataset that is added to lists them all."""
    return frozenset(context.declared) if context.declared and not context.is_partial else None
