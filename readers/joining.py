"""Datasets that join a mix after step 0 must fit the batches that the earlier ones have settled.

Shapes, weights and fitted values come from the datasets of step 0, so that adding another changes no earlier batch.
"""

from dataclasses import replace
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, UsageError
from shardwright.readers.chain import plan_chain
from shardwright.readers.order.mix import Mix
from shardwright.readers.preparation import Preparation
from shardwright.schema.feature import shape_text


def admit_later_datasets(preparation: Preparation, mix: Mix, bucketed: list[str]) -> Preparation:
    """The preparation of the opening, able to parse every dataset. Buckets themselves check the `bucketed`."""
    if not mix.later:
        return preparation
    mix.require_agreement(preparation.features)
    for name in mix.time_factors(preparation.features):
        raise DataError(
            f"The datasets of the mix have the time {name!r} in different units, which only fixed weights go with. "
            "Convert them with one schema=, or leave it out with features=[...]."
        )
    _require_same_form(preparation, mix)

    features = {name: replace(mix.schema[name], optional=own.optional) for name, own in preparation.features.items()}
    frame = preparation.for_one_frame()
    settled, needed = plan_chain(frame), plan_chain(replace(frame, features=features, padded_shapes={}, pad_to={}))
    paddings, longest = settled.paddings(), needed.paddings()
    for name, value in settled.drop_unasked(settled.types).items():
        if value.is_static and needed.types[name].shape != value.shape:
            raise UsageError(
                f"{name!r} has the shape {shape_text(value.shape)} in the datasets of step 0, and another in one that "
                "joins later. Only a feature that varies can be padded with pad_to, so resize or crop it first."
            )
        if name in bucketed or name in preparation.pad_to or name not in paddings or name not in longest:
            continue
        room, shape = paddings[name].shape, longest[name].shape
        if shape != room:
            sizes = [shape[axis] for axis in paddings[name].axes]
            raise UsageError(
                f"{name!r} is padded to {shape_text(room)}, as the datasets of step 0 need, and reaches "
                f"{shape_text(shape)} in one that joins later. Pass pad_to={{{name!r}: "
                f"{sizes[0] if len(sizes) == 1 else sizes}}}, which pads the earlier batches more too, or cut it with "
                "Truncate."
            )

    # What `pad_to` and crops are checked against must cover all datasets.
    statistics: dict[str, Any] = dict(preparation.statistics)
    for name in features:
        for key, extreme in (("min_shape", min), ("max_shape", max)):
            found: list[Any] = [each.selection.statistics.get(name, {}).get(key) for each in mix.ingredients]
            if all(found):
                statistics[name] = {**statistics.get(name, {}), key: list(map(extreme, zip(*found, strict=True)))}
    return replace(preparation, features=features, statistics=statistics)


def _require_same_form(preparation: Preparation, mix: Mix) -> None:
    for ingredient in mix.ingredients[len(mix.opening.ingredients) :]:
        selection, place = ingredient.selection, storage.shown(ingredient.root)
        for name, settled in preparation.features.items():
            own = selection.schema[name]
            has_gaps = own.optional and selection.statistics.get(name, {}).get("missing") != 0
            if has_gaps and not preparation.has_gaps(name):
                raise DataError(
                    f"{place} joins the mix later and has gaps in {name!r}, for which the batches of step 0 have no "
                    "mark or weight. Fill or drop those records, or give it a weight from step 0."
                )
            if len(own.classes or ()) > len(settled.classes or ()):
                raise DataError(
                    f"{place} joins the mix later and has {len(own.classes or ())} classes of {name!r}, where the "
                    f"datasets of step 0 have {len(settled.classes or ())}. Convert them with one list of classes."
                )
