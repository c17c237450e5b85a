"""Which targets are weighed element by element, and what share of their elements is real.

The statistics cannot give that share: they come from a sample, and transforms may change a target's size. So it is
counted, once, in the weights of a trial read. Evaluation reads all records for this. Training reads its first few
thousand, since there the share is only a constant factor of the loss.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import UsageError
from shardwright.readers.outputs import names_in
from shardwright.readers.preparation import Preparation
from shardwright.readers.weights import Elements

_TRAINING_SAMPLE = 4096


def with_element_weights(preparation: Preparation, wanted: bool | None, *, training: bool) -> Preparation:
    """Apply a Reader's `element_weights`. The shares are yet to be `measured`."""
    outputs = preparation.outputs
    if wanted is None:
        wanted = not training
    elif wanted and outputs.targets is None:
        raise UsageError("element_weights=True needs targets=, since the weights are those of the targets.")
    if not wanted:
        return preparation
    elements = {
        name: Elements(preparation.variable_axes(name))
        for name in names_in(outputs.targets)
        if name in preparation.padded_shapes or _has_gaps(preparation, name) or preparation.transforms
    }
    return replace(preparation, outputs=replace(outputs, elements=elements, weighs_training=training))


def _has_gaps(preparation: Preparation, name: str) -> bool:
    if name not in preparation.features or not preparation.features[name].optional:
        return False
    return preparation.statistics.get(name, {}).get("missing") != 0


def _with_traced_elements(preparation: Preparation) -> Preparation:
    """Only a trace tells which targets the transforms leave padded, and along which axes."""
    from shardwright.readers.tf import preparing

    axes = preparing.trace(preparation)
    elements = {
        name: Elements(axes.get(name, ()))
        for name in preparation.outputs.elements
        if name in axes or _has_gaps(preparation, name)
    }
    return replace(preparation, outputs=replace(preparation.outputs, elements=elements))


def measured(
    preparation: Preparation,
    read: Callable[[Preparation], Iterable[Any]],
    *,
    records: int,
    training: bool,
    runs_python: bool = False,
) -> Preparation:
    """`read` gives a preparation's batches as arrays, as a lone worker gets them from the first step.

    `runs_python` says that it also calls a function of the user's, which may need any feature.
    """
    if preparation.transforms and preparation.outputs.elements:
        preparation = _with_traced_elements(preparation)
    outputs = preparation.outputs
    if not outputs.elements:
        return preparation
    names = list(outputs.elements)
    trial = replace(preparation, outputs=replace(outputs, inputs=names, targets=names))
    if not preparation.transforms and not runs_python:
        trial = replace(
            trial,
            features={name: preparation.features[name] for name in names},
            padded_shapes={name: shape for name, shape in preparation.padded_shapes.items() if name in names},
        )
    if training:
        records = min(records, _TRAINING_SAMPLE)
    shares = _real_shares((weights for _, _, weights in read(trial)), records)
    elements = {name: replace(outputs.elements[name], real_share=shares[name]) for name in names}
    return replace(preparation, outputs=replace(outputs, elements=elements))


def _real_shares(batches: Iterable[Mapping[str, Any]], records: int) -> dict[str, float]:
    """For each target, the share of weights that are not 0 in the first `records` rows."""
    sums: dict[str, float] = {}
    left = records
    for batch in batches:
        for name, weights in batch.items():
            rows = weights[:left]
            sums[name] = sums.get(name, 0.0) + np.count_nonzero(rows) / max(1, rows[0].size)
        left -= len(rows)
        if not left:
            break
    # Where nothing is real every weight is 0, and any share will do.
    return {name: total / records or 1.0 for name, total in sums.items()}
