"""Gaps and padding in a Reader's `inputs` and `targets`: what is weighed, what is left out, and what must be asked.

A gap or padding in a target is never learnt or scored. Weights see to that, but Keras's plain `metrics=` ignore them.
So evaluation leaves out the records whose only target is a gap, and asks wherever else it would need a weight of 0.

What is real weighs all/real (`outputs.py`). The statistics cannot give that share: they come from a sample, and
transforms may change a target's size. So it is counted, once, in the weights of a trial read. Evaluation reads all
records for this. Training reads its first few thousand, since there the share is only a constant factor of the loss.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import UsageError, listing
from shardwright.questions import Answer, Question, ask_all
from shardwright.readers.chain import plan_chain, require_batchable
from shardwright.readers.outputs import Elements, names_in
from shardwright.readers.preparation import Preparation, leading_axes
from shardwright.schema import dtypes
from shardwright.schema.feature import PRESENT

_TRAINING_SAMPLE = 4096
_PLAIN_METRICS = "Keras's plain metrics= ignore weights, and would score {}: compile with weighted_metrics= instead."


def find_lone_target_with_gaps(preparation: Preparation) -> str | None:
    """The target by which evaluation leaves records out, if there is one."""
    names = set(names_in(preparation.outputs.targets))
    if len(names) != 1 or names & set(preparation.window_names):
        return None
    return next(filter(preparation.has_gaps, names), None)


def choose_weights(
    preparation: Preparation, element_weights: bool | None, *, training: bool, may_trace: bool
) -> Preparation:
    """Say which targets are weighed, or ask. The shares of their real elements are not measured yet.

    Only a trace tells what a user's TensorFlow function leaves of a target. It starts TensorFlow's runtime, after which
    no strategy can be set up, so a Reader does without one as it is built, and comes back before its first read.
    """
    outputs = preparation.outputs
    if element_weights and outputs.targets is None:
        raise UsageError("element_weights=True needs targets=, since the weights are those of the targets.")
    targets, questions = list(dict.fromkeys(names_in(outputs.targets))), _about_inputs(preparation)
    if not preparation.needs_tensorflow or all(_is_plain_scalar(preparation, name) for name in targets):
        axes = {name: leading_axes(size) for name, size in preparation.pad_to.items()}  # `map` may make them.
        axes |= plan_chain(preparation).padded_axes()
    elif may_trace:
        from shardwright.readers.tf import preparing

        axes = preparing.trace(preparation)
    elif questions:
        raise ask_all(questions)
    else:
        return preparation

    varying = [name for name in targets if axes.get(name)]
    with_gaps = [name for name in targets if preparation.has_gaps(name) or axes.get(name) == ()]
    if preparation.cutting:  # A frame beyond the edge of its series is a gap too.
        with_gaps = [name for name in targets if name in with_gaps or preparation.cutting.stencil.may_repeat(name)]
    if not training and find_lone_target_with_gaps(preparation):
        with_gaps = []

    if varying and element_weights is None:
        questions.append(_about_sizes(varying, has_gaps=bool(with_gaps), training=training))
    elif with_gaps and not (training or varying or element_weights):
        text = f"Some records lack the target {listing(with_gaps)}, and those gaps weigh 0. "
        answer = Answer("the model has no plain metrics=", {"element_weights": True})
        questions.append(Question(text + _PLAIN_METRICS.format("them"), [answer]))
    if questions:
        raise ask_all(questions)

    elements = {name: Elements(()) for name in with_gaps}
    if element_weights:
        elements |= {name: Elements(axes[name]) for name in varying}
    weighs_training = training and bool(elements or element_weights)
    return replace(preparation, outputs=replace(outputs, elements=elements, weighs_training=weighs_training))


def _is_plain_scalar(preparation: Preparation, name: str) -> bool:
    return name in preparation.features and not preparation.features[name].shape and name not in preparation.pad_to


def _about_sizes(varying: Sequence[str], *, has_gaps: bool, training: bool) -> Question:
    text = f"The target {listing(varying)} varies in size, and the weights that hide its padding depend on the model."
    if not training:
        text += " " + _PLAIN_METRICS.format("gaps and padding" if has_gaps else "padding that the model does not mask")
    answers = [
        Answer("the model predicts every element, and masks nothing", {"element_weights": True}),
        Answer(
            "it masks the padding itself, as Embedding(mask_zero=True) does, or its loss is one number a record, as "
            "CTC is",
            {"element_weights": False},
        ),
    ]
    return Question(text, answers)


def _about_inputs(preparation: Preparation) -> list[Question]:
    inputs = preparation.outputs.inputs
    names = names_in(inputs)
    unsettled = [name for name in dict.fromkeys(names) if preparation.has_gaps(name) and preparation.hides_gaps(name)]
    if not unsettled:
        return []
    stored = {name: preparation.features[preparation.stored_name(name)] for name in unsettled}
    blanks = {name: "" if stored[name].dtype in dtypes.STRINGS else 0 for name in unsettled}
    with_flags = names + [name + PRESENT for name in unsettled]
    answers = [
        Answer("a value of your choice is to stand for a gap", {"pad_value": {**preparation.pad_values, **blanks}}),
        Answer("the model is to be told", {"inputs": with_flags if isinstance(inputs, list) else tuple(with_flags)}),
    ]
    text = f"Some records lack the input {listing(unsettled)}, and a model would take each gap for a real zero."
    return [Question(text, answers)]


def measure_real_shares(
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
    outputs = preparation.outputs
    if not outputs.elements:
        return preparation
    names = list(outputs.elements)
    trial = replace(preparation, outputs=replace(outputs, inputs=names, targets=names))
    if not preparation.needs_tensorflow and not runs_python:
        require_batchable(preparation)
    if not preparation.transforms and not runs_python:
        trial = trial.narrow(names)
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
