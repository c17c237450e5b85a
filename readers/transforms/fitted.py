"""The transforms that are fitted on the training records: `Standardize` and `Vocabulary`.

A fit describes a feature as it is stored. So it is refused after a transform that changes the values, and an evaluation
asks wherever the fit that it would make may not be the one that the model was trained with. `fits.py` makes the fits.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import Placeholder, UsageError, listing, unknown
from shardwright.questions import Answer, ask
from shardwright.readers.outputs import with_rank
from shardwright.readers.transforms import grids
from shardwright.readers.transforms.backend import Backend, Draws
from shardwright.readers.transforms.base import Names, Operation, Record, Transform
from shardwright.readers.transforms.fits import Fits, FittedRecords, arrow_type
from shardwright.readers.transforms.id_tables import FIRST_ID, GAP_ID, IdTable
from shardwright.readers.transforms.roles import PLANE_AXES, Meaning, Roles, Types, answer_with_kind
from shardwright.readers.transforms.shapes import require_count
from shardwright.readers.transforms.values import (
    WIDEST_PIXEL_BYTES,
    Change,
    Elementwise,
    Value,
    as_plain,
    require_deviation,
    require_real,
)
from shardwright.schema import dtypes
from shardwright.schema.feature import PRESENT, Feature, shape_text
from shardwright.schema.kinds import KINDS

_TRAINING_SPLIT = "train"


def _borrowing(meaning: str) -> Answer:
    return Answer(meaning, {"fitted": Placeholder("ITS_PREPROCESSING")})


class Fitted(Transform):
    """A transform that learns from the records of `split`, whichever are read."""

    def __init__(self, *, split: str | None, features: Names) -> None:
        super().__init__(features=features)
        self.split = split
        self._trained_on: set[str] = set()  # The records that it was fitted on for Readers of training.

    def check_alone(self, roles: Roles) -> None:
        fits: Fits | None = roles.fits
        if fits is None or fits.mix is None or fits.is_borrowed:
            return
        if self.split is None:
            self._require_plain_training_split(fits)
        identity = FittedRecords(fits.mix, self.split or _TRAINING_SPLIT).identity
        if fits.training:
            self._trained_on.add(identity)
        elif identity not in self._trained_on:
            self._require_fit_of_training(fits)

    def _require_plain_training_split(self, fits: Fits) -> None:
        if _TRAINING_SPLIT not in fits.splits:
            raise ask(
                f"{type(self).__name__} is fitted on the training data, and there is no split {_TRAINING_SPLIT!r}.",
                *(self._instead(f"you train on {split!r}", split=split) for split in fits.splits),
                _borrowing("you train on another dataset"),
            )
        if fits.reads_part_of(_TRAINING_SPLIT):
            own = [] if fits.has_indices else [self._instead(f"you train on {fits.read!r}", split=fits.read)]
            raise ask(
                f"Only a part of {_TRAINING_SPLIT!r} is read, and a fit on all of it would draw on records that are "
                "held out. Give the Readers of training and of validation the same split=.",
                *own,
                self._instead("you train on another slice", split=Placeholder("THAT_SLICE")),
                self._instead(f"all of {_TRAINING_SPLIT!r} may count", split=_TRAINING_SPLIT),
            )

    def _require_fit_of_training(self, fits: Fits) -> None:
        """Ask where there is a sign that a model was trained with another fit than this evaluation would make."""
        if self._trained_on:
            raise ask(
                f"This {type(self).__name__} was fitted on other records for training than it would be here, as after "
                "a mix or an append.",
                _borrowing("you evaluate that Reader's model"),
                self._instead("you evaluate another model, with a new transform"),
            )
        *earlier, latest = fits.count_after_writes(_TRAINING_SPLIT) if self.split is None else [0]
        if earlier or (self.split is None and fits.has_lost_records):
            cause = "added to" if earlier else "deleted from"
            before = [] if fits.has_lost_records else earlier[-3:]
            raise ask(
                f"Records were {cause} this dataset, and a model must be evaluated with the {type(self).__name__} that "
                "it was trained with.",
                _borrowing("you have that model's preprocessing"),
                *(
                    self._instead(f"it was trained on the first {count:,}", split=f"{_TRAINING_SPLIT}[:{count}]")
                    for count in before
                ),
                self._instead(f"it was trained on the {latest:,} that there are now", split=_TRAINING_SPLIT),
            )

    def _require_stored_values(self, name: str, types: Types, roles: Roles) -> None:
        """Fail unless a value still is what a fit on its stored feature describes. It may have been cut or moved."""
        stored, dtype = roles.schema[name].dtype, types[name].dtype
        is_rounded = dtype in ("bool", *dtypes.INTEGERS) and stored in dtypes.INTEGERS + dtypes.FLOATS
        has_moved = name in roles.box_formats or (name in roles.coordinates(types) and bool(roles.sized))
        if name in roles.rescaled:
            raise UsageError(f"Feature {name!r} is scaled already, or has ids, so a fit on its stored values is wrong.")
        if has_moved or (is_rounded and not np.can_cast(dtypes.numpy_dtype(stored), dtype)):
            raise UsageError(
                f"{type(self).__name__} is fitted on {name!r} as it is stored, and a transform before it changes the "
                "values. Put it first."
            )
        if name in roles.altered and self.split is None:
            raise ask(
                f"{type(self).__name__} is fitted on {name!r} as it is stored, and a function before it changes that. "
                "If the function makes other values of it, put the function last, or do its work as you convert.",
                self._instead("the stored values still describe it, as after a cut or noise", split=_TRAINING_SPLIT),
            )


class Standardize(Fitted, Elementwise):
    """Map images, volumes and signals, or `features`, to float32 with the mean 0 and the deviation 1.

    In records that have none of those, it maps all floats but the Reader's `targets`. Each channel of a grid, and each
    entry of a vector, has a mean and a deviation of its own.

    It is fitted on the stored values, before any crop. A whole split's means come from the manifest, which for large
    arrays has those of a sample. Any other fit reads each record once, and is then cached. In a mix, means go by the
    datasets' weights.

    Args:
        split: The split or the slice that it is fitted on, whichever is read. By default "train".
        mean, std: Numbers in the stored units, to use in place of a fit.

    >>> sw.transforms.Standardize(mean=40, std=10, features="age")({"age": [30, 60]}, seed=(0, 0))["age"].tolist()
    [-1.0, 2.0]
    """

    def __init__(
        self,
        *,
        split: str | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        features: Names = None,
    ) -> None:
        super().__init__(split=split, features=features)
        require_deviation(std)
        self.mean = as_plain(mean)
        self.std = as_plain(std)

    @property
    def _is_fitted(self) -> bool:
        return self.mean is None and self.std is None

    def check_alone(self, roles: Roles) -> None:
        if self._is_fitted:
            super().check_alone(roles)

    def _choose_values(self, types: Types, roles: Roles) -> list[Value]:
        if not self._is_fitted:
            return super()._choose_values(types, roles)
        if self.features or grids.find(types, roles) or not (names := _find_measurements(types, roles)):
            values = super()._choose_values(types, roles)
        else:
            values = [Value(name, types[name], -1 if _ends_in_columns(name, types) else None) for name in names]
        for value in values:
            name, feature = value.name, roles.schema.get(value.name)
            if feature is None:
                continue
            self._require_stored_values(name, types, roles)
            if value.channel_axis or name in roles.meanings or feature.dtype == "uint8":
                continue
            if len(feature.shape) == PLANE_AXES and feature.shape[-1] not in (None, 1, feature.shape[0]):
                raise ask(
                    f"Feature {name!r} has the shape {shape_text(feature.shape)}, as a grey image has, and as rows of "
                    "several measurements have.",
                    answer_with_kind("each column has a scale of its own", name, "signal"),
                    answer_with_kind("all its values have one scale", name, "image"),
                )
        return values

    def _plan_value(self, value: Value, roles: Roles) -> Change:
        require_real(self, value)
        name, dtype = value.name, value.type.dtype
        mean, std = self._moments(value, roles)
        # A large offset, as in a time, would take all the digits of a float32.
        wide = (
            "float32" if dtypes.numpy_dtype(dtype).itemsize <= WIDEST_PIXEL_BYTES or dtype == "float32" else "float64"
        )
        origin, factor = np.asarray(value.spread(mean, "mean"), wide), np.asarray(1 / value.spread(std, "std"), wide)
        roles.rescaled.add(name)

        def standardize(record: Record, xp: Backend) -> Any:
            floats = xp.cast(xp.rescale(record[name], origin, factor), "float32")
            return _blank_gap(floats, name, record, xp, 0.0)

        return "float32", standardize

    def _moments(self, value: Value, roles: Roles) -> tuple[Any, Any]:
        if not self._is_fitted:
            return (0 if self.mean is None else self.mean), (1 if self.std is None else self.std)
        name, found = value.name, None
        if roles.fits and name in roles.schema:
            found = roles.fits.find_moments(name, self.split or _TRAINING_SPLIT, _stored_channel_axis(value, roles))
        if found is None:
            raise UsageError(f"There is no mean and deviation of {name!r}. Pass Standardize(mean=..., std=...).")
        return found[0], [spread or 1 for spread in found[1]]


def _find_measurements(types: Types, roles: Roles) -> list[str]:
    """The stored floats of a table. Integers may be ids, and a model is to predict its targets in their own units."""
    others = {*roles.meanings, *roles.rescaled, *(roles.fits.targets if roles.fits else ())}
    stored = {name for name, feature in roles.schema.items() if feature.dtype in dtypes.FLOATS}
    return [name for name, value in types.items() if value.is_floating and name in stored and name not in others]


def _ends_in_columns(name: str, types: Types) -> bool:
    return bool(types[name].rank) and types[name].shape[-1] is not None


def _stored_channel_axis(value: Value, roles: Roles) -> int | None:
    """Where the channels that a tensor has by now are in the stored feature. None if it has but one."""
    count, shape = value.channel_count, roles.schema[value.name].shape
    if count in (1, None):
        return None
    meaning = roles.meanings.get(value.name)
    for axis in (0,) if meaning and meaning.channels_first else (len(shape) - 1, 0):
        if shape and shape[axis] == count:
            return axis
    raise UsageError(
        f"Feature {value.name!r} has {count} channels by now, and is stored as {shape_text(shape)}. Put Standardize "
        "first, or pass Standardize(mean=..., std=...)."
    )


def _blank_gap(values: Any, name: str, record: Record, xp: Backend, blank: Any) -> Any:
    if name + PRESENT not in record:
        return values
    return xp.where(with_rank(record[name + PRESENT], len(values.shape)), values, blank)


class Vocabulary(Fitted):
    """Map strings or integers of any shape to int64 ids for an embedding.

    Padding and gaps get 0, and unknown values 1. The rest follow by falling count in the training records, and equally
    common ones in rising order, strings by their bytes. `reader.preprocessing.vocabulary_size` tells how many ids there
    are.

    It counts the stored values, before any `Truncate`. That reads each record once, and is then cached. In a mix, each
    record counts once, whatever its dataset's weight.

    Args:
        features: One feature, or several that share their ids.
        min_count: A value that occurs less often, in all of them together, is unknown.
        size: The most ids that there may be, with 0 and 1.
        split: The split or the slice that it is fitted on, whichever is read. By default "train".

    >>> _ = sw.convert(sw.Records({"city": city} for city in ["Oslo", "Lima", "Oslo"]), "cities", quiet=True)
    >>> reader = sw.Reader("cities", batch_size=3, training=False, transforms=sw.transforms.Vocabulary("city"))
    >>> next(reader.numpy())["city"].tolist()
    [2, 3, 2]
    """

    marks_gaps = True

    def __init__(
        self, features: str | Sequence[str], *, min_count: int = 1, size: int | None = None, split: str | None = None
    ) -> None:
        super().__init__(split=split, features=features)
        if not self.features or len(set(self.features)) < len(self.features):
            raise UsageError(f"Vocabulary needs the name of a feature, or a list of different ones, not {features!r}.")
        self.min_count = require_count("min_count", min_count)
        self.size = None if size is None else require_count("size", size)
        if self.size is not None and self.size <= FIRST_ID:
            raise UsageError(f"size counts the ids of gaps and of unknown values too, so it must be above {FIRST_ID}.")

    def check_alone(self, roles: Roles) -> None:
        super().check_alone(roles)
        self._find_table(roles)  # So that its size is known, also where a function comes before it.

    def plan(self, types: Types, roles: Roles) -> Operation:
        names, table = self._require_features(types), self._find_table(roles)
        for name in names:
            self._require_stored_values(name, types, roles)
            if not (types[name].dtype == "string" if table.holds_strings else types[name].is_integer):
                raise UsageError(f"Feature {name!r} is {types[name].dtype} by now. Put Vocabulary first.")
            # Whatever it was, it is no grid now, and its classes no longer name its ids.
            roles.rescaled.add(name)
            roles.meanings[name] = Meaning(KINDS["array"])
            roles.layouts.pop(name, None)
            roles.schema = {**roles.schema, name: Feature("int64", roles.schema[name].shape)}

        def change(record: Record, xp: Backend, draws: Draws) -> Record:
            gap = xp.cast(GAP_ID, "int64")
            ids = xp.look_up([record[name] for name in names], table)
            return {name: _blank_gap(own, name, record, xp, gap) for name, own in zip(names, ids, strict=True)}

        ids = {name: replace(types[name], dtype="int64") for name in names}
        return Operation(ids, change, is_elementwise=True, looked_up=names)

    def _find_table(self, roles: Roles) -> IdTable:
        fits: Fits | None = roles.fits
        names = self.features or []
        if fits is None:
            raise UsageError("A Vocabulary is fitted on a dataset, so it works only in a Reader's transforms=[...].")
        for name in names:
            if name not in roles.schema:
                raise unknown("stored feature", name, roles.schema)
            if roles.schema[name].dtype not in dtypes.STRINGS + dtypes.INTEGERS:
                raise UsageError(f"Vocabulary is for strings and integers, and {name!r} is {roles.schema[name].dtype}.")
            if roles.schema[name].traits.is_picture:
                raise UsageError(f"Vocabulary is not for pictures, and {name!r} is one.")
        value_types = {arrow_type(roles.schema[name]) for name in names}
        if len(value_types) > 1:
            found = listing([f"{name!r} is {roles.schema[name].dtype}" for name in names])
            raise UsageError(f"Features that share a Vocabulary need values of one type, and {found}.")
        table = fits.find_table(names, self.split or _TRAINING_SPLIT, min_count=self.min_count, size=self.size)
        if table is None or {table.values.type} != value_types:
            raise UsageError(f"No one vocabulary was fitted for just the values of {listing(list(map(repr, names)))}.")
        return table
