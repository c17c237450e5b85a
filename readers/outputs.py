"""The form of a batch: a dict, or x, (x, y) and (x, y, weight) for Keras. Values may be of any library."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from shardwright.errors import UsageError, unknown
from shardwright.format.names import MASK

Selection: TypeAlias = str | list[str] | tuple[str, ...] | None
_IMAGE_BATCH_RANK = 4
_MOST_CHANNELS = 4


def names_in(selection: str | Sequence[str] | None) -> list[str]:
    if selection is None:
        return []
    if isinstance(selection, str):
        return [selection]
    return list(selection)


def _selected(selection: Selection, values: Mapping[str, Any]) -> Any:
    """One value for a name, a dict for a list of names, and a tuple for a tuple."""
    if isinstance(selection, str):
        return values[selection]
    if isinstance(selection, list):
        return {name: values[name] for name in selection}
    return tuple(values[name] for name in names_in(selection))


@dataclass(frozen=True)
class Outputs:
    """A Reader's `inputs` and `targets`. With neither, a batch is a dict."""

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
        """The values of a record that reach the batch."""
        if not self.names:
            return dict(record)
        for name in self.names:
            if name not in record and name != MASK:
                raise unknown("feature", name, record)
        return {name: value for name, value in record.items() if name in self.names}

    def require_no_mask(self) -> None:
        if MASK in self.names:
            raise UsageError(f"Training batches have no padding, and so no {MASK}.")

    def for_training(self, batch: dict[str, Any]) -> Any:
        self.require_no_mask()
        return self._unweighted(batch)

    def for_evaluation(self, batch: dict[str, Any], is_real: Any, weights_of: Callable[[Any], Any]) -> Any:
        """`is_real` marks the rows that are no padding, and `weights_of(target)` gives one target's weights."""
        batch = batch | {MASK: is_real}
        if self.targets is None:
            return self._unweighted(batch)
        weights = {name: weights_of(batch[name]) for name in names_in(self.targets)}
        return *self._unweighted(batch), _selected(self.targets, weights)

    def _unweighted(self, batch: dict[str, Any]) -> Any:
        if self.inputs is None:
            return batch
        x = _selected(self.inputs, batch)
        if self.targets is not None:
            return x, _selected(self.targets, batch)
        if isinstance(x, tuple):
            return (x,)  # Keras would take a bare tuple of inputs for (x, y).
        return x


def weight_shape(target_shape: Sequence[int], is_floating: bool) -> list[int]:
    """The shape in which one weight for each row fits Keras's loss for a batch of targets.

    A loss reduces the target's last axis, unless that holds class ids. Keras drops one trailing 1 from
    a weight, so where the target could be ids, the longer form serves both.
    """
    rows, rank, last = target_shape[0], len(target_shape), target_shape[-1]
    if rank == 1:
        return [rows]
    has_channels = last == 1 or (rank >= _IMAGE_BATCH_RANK and last <= _MOST_CHANNELS)
    loss_rank = rank - 1 if has_channels or is_floating else rank
    return [rows] + [1] * (loss_rank - 1)
