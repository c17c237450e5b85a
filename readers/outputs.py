"""The form of a batch: a dict, or x, (x, y) and (x, y, weight) for Keras. Values may be of any library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from shardwright.errors import UsageError, unknown
from shardwright.format.names import MASK, PRESENT
from shardwright.readers.padding import companions
from shardwright.readers.weights import NUMPY, Elements, Library, weighed

Selection: TypeAlias = str | list[str] | tuple[str, ...] | None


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
    """A Reader's `inputs` and `targets`. With neither, a batch is a dict.

    Attributes:
        elements: The targets whose gaps, or whose padding too, weigh 0.
        weighs_training: Whether training batches have weights too.
    """

    inputs: Selection
    targets: Selection
    elements: Mapping[str, Elements] = field(default_factory=dict)
    weighs_training: bool = False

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
        kept = self.names + [companion for name in self.elements for companion in companions(name)]
        return {name: value for name, value in record.items() if name in kept}

    def presence_in(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The marks of gaps in the inputs and targets. They outlive a function that returns only the values."""
        return {name + PRESENT: record[name + PRESENT] for name in self.names if name + PRESENT in record}

    def require_no_mask(self) -> None:
        if MASK in self.names:
            raise UsageError(f"Training batches have no padding, and so no {MASK}.")

    def for_training(self, batch: dict[str, Any], library: Library = NUMPY) -> Any:
        self.require_no_mask()
        if not self.weighs_training:
            return self._unweighted(batch)
        rows = batch[names_in(self.targets)[0]].shape[0]
        return self._weighted(batch, library.as_float32(np.ones(rows)), library)

    def for_evaluation(self, batch: dict[str, Any], is_real: Any, weight: float, library: Library = NUMPY) -> Any:
        """`is_real` marks the rows that are no padding, and `weight` is what each of those weighs."""
        batch = batch | {MASK: is_real}
        if self.targets is None:
            return self._unweighted(batch)
        return self._weighted(batch, library.as_float32(is_real) * np.float32(weight), library)

    def _weighted(self, batch: dict[str, Any], row_weights: Any, library: Library) -> Any:
        targets, weights = {}, {}
        for name in names_in(self.targets):
            targets[name], weights[name] = weighed(batch, name, row_weights, self.elements.get(name), library)
        return _selected(self.inputs, batch), _selected(self.targets, targets), _selected(self.targets, weights)

    def _unweighted(self, batch: dict[str, Any]) -> Any:
        if self.inputs is None:
            return batch
        x = _selected(self.inputs, batch)
        if self.targets is not None:
            return x, _selected(self.targets, batch)
        if isinstance(x, tuple):
            return (x,)  # Keras would take a bare tuple of inputs for (x, y).
        return x
