"""The names of features: those that are reserved, and those that nested dicts get."""

from collections.abc import Container, Mapping
from typing import Any

from shardwright import limits
from shardwright.errors import DataError, UsageError

MASK = "_mask"
LENGTH, SHAPE, PRESENT = "__length", "__shape", "__present"


def flatten(tree: Mapping[Any, Any], prefix: str = "", depth: int = 1, *, whole: Container[str] = ()) -> dict[str, Any]:
    """Nested dicts as one dict, with names joined by "/". The values of the names in `whole` stay as they are."""
    if depth > limits.NESTING:
        raise DataError(f"dicts may nest {limits.NESTING} deep; {prefix!r} goes deeper")
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if not isinstance(key, str):
            raise DataError(f"expected text as a feature's name, found {key!r}")
        leaves = {prefix + key: value}
        if isinstance(value, Mapping) and prefix + key not in whole:
            leaves = flatten(value, f"{prefix}{key}/", depth + 1, whole=whole)
        for name, item in leaves.items():
            if name in flat:
                raise DataError(f"two values have the name {name!r}")
            flat[name] = item
    return flat


def check_name(name: str) -> None:
    if name == MASK or name.endswith((LENGTH, SHAPE, PRESENT)):
        raise UsageError(
            f"The feature name {name!r} is reserved, like all that end in {LENGTH}, {SHAPE} or {PRESENT} "
            f"and {MASK} itself. Rename the feature."
        )
    if not name or name != name.encode(errors="replace").decode():
        raise UsageError(f"A feature's name must be valid, non-empty text, not {name!r}.")
