"""The form of a batch: a dict, or (x, y) and (x, y, weight) for Keras."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from shardwright.errors import UsageError, unknown
from shardwright.format.names import MASK

Selection: TypeAlias = str | list[str] | tuple[str, ...] | None


def names_in(selection: Selection) -> list[str]:
    return [] if selection is None else [selection] if isinstance(selection, str) else list(selection)


def _shaped(selection: Selection, values: Mapping[str, Any]) -> Any:
    if isinstance(selection, str):
        return values[selection]
    chosen = {name: values[name] for name in names_in(selection)}
    return chosen if isinstance(selection, list) else tuple(values[name] for name in names_in(selection))


@dataclass(frozen=True)
class Outputs:
    inputs: Selection
    targets: Selection

    def __post_init__(self) -> None:
        for selection in (self.inputs, self.targets):
            if selection is not None and not (isinstance(selection, str | list | tuple) and selection):
                raise UsageError(
                    f"inputs and targets are each a name, a list of names or a tuple of names, not {selection!r}."
                )
        if self.inputs is None and self.targets is not None:
            raise UsageError("targets= needs inputs= too.")

    @property
    def names(self) -> list[str]:
        return names_in(self.inputs) + names_in(self.targets)

    def used(self, record: Mapping[str, Any]) -> dict[str, Any]:
        for name in self.names:
            if name not in record and name != MASK:
                raise unknown("feature", name, record)
        return {name: value for name, value in record.items() if not self.names or name in self.names}

    def arranged(self, batch: dict[str, Any], real: Any, weight: float) -> Any:
        """`real` marks the rows that are not padding, in evaluation; in training it is None."""
        if real is not None:
            batch = batch | {MASK: real}
        elif MASK in self.names:
            raise UsageError(f"Training batches have no padding, and so no {MASK}.")
        if self.inputs is None:
            return batch
        x = _shaped(self.inputs, batch)
        if self.targets is None:
            # Keras would take a bare tuple of inputs for (x, y).
            return (x,) if isinstance(x, tuple) else x
        if real is None:
            return x, _shaped(self.targets, batch)
        rows = tf.cast(real, tf.float32) * weight
        weights = {
            name: tf.reshape(rows, rows.shape + [1] * _loss_axes(batch[name])) for name in names_in(self.targets)
        }
        return x, _shaped(self.targets, batch), _shaped(self.targets, weights)


def _loss_axes(target: Any) -> int:
    """How many axes a Keras loss has beyond the batch's.

    A loss reduces the target's last axis, unless that holds class ids. Keras drops one trailing 1 from
    a weight, so where the target could be ids, the longer form serves both.
    """
    rank = target.shape.rank
    has_channels = rank < 2 or target.shape[-1] == 1 or (rank >= 4 and target.shape[-1] <= 4)
    return int(max(0, rank - 2) if has_channels or target.dtype.is_floating else rank - 1)
