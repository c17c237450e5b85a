"""What the arrays of a record are, by the schema and by the Reader's `kinds`.

The Reader's word changes what transforms do with an array, and never how it is parsed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardwright.errors import UsageError, unknown
from shardwright.format import dtypes
from shardwright.format.feature import Feature, shape_text
from shardwright.format.kinds import KINDS, Kind, Shape

_KEYS = ("kind", "channels_first")


@dataclass(frozen=True)
class Meaning:
    """The traits of a kind, and for a grid whether its channels come first."""

    traits: Kind
    channels_first: bool = False

    def require_fit(self, name: str, dtype: str, shape: Shape) -> None:
        # Transforms make float32 of coordinates, however they are stored.
        is_real = dtype in dtypes.INTEGERS + dtypes.FLOATS
        as_moved = "float32" if self.traits.coordinates and is_real else dtype
        if lack := self.traits.lack(as_moved, shape, 1, self.channels_first):
            raise UsageError(f"Feature {name!r} is {dtype}{shape_text(shape)}, and its kind needs {lack}.")


def meanings(features: Mapping[str, Feature], kinds: Mapping[str, Any]) -> dict[str, Meaning]:
    """The meaning of each array of which more is known than its type."""
    if not isinstance(kinds, Mapping):
        raise UsageError(f"kinds is a dict such as {{'scan': 'volume'}}, not {kinds!r}.")
    found = {
        name: Meaning(feature.traits, feature.channels_first)
        for name, feature in features.items()
        if feature.traits != Kind()
    }
    for name, given in kinds.items():
        found[name] = _given(name, given)
        if name in features:
            found[name].require_fit(name, features[name].dtype, features[name].shape)
    return found


def _given(name: str, given: Any) -> Meaning:
    """`given` is the name of a kind, or the keys that a schema file has for it."""
    entry = given if isinstance(given, Mapping) else {"kind": given}
    for key in entry:
        if key not in _KEYS:
            raise unknown(f"key in kinds[{name!r}]", key, _KEYS)
    kind = entry.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    return Meaning(KINDS[kind], bool(entry.get("channels_first")))
