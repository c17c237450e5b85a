"""What a built-in transform is: plain settings, and a way to plan an `Operation` from the types of a record.

Planning happens once, in Python, and sees no values. It chooses the features, raises every question and error that
types can tell, and says what types come out. The operation then runs on each record, or is traced once into a graph. It
is written in the operations of `backend.py`, so it is the same in NumPy and in TensorFlow.
"""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from shardwright.errors import unknown
from shardwright.questions import Answer
from shardwright.readers.outputs import names_in
from shardwright.readers.transforms.backend import NUMPY, Backend, Draws, SeededDraws
from shardwright.readers.transforms.roles import Roles, Types, ValueType, answer_with_code

Record = dict[str, Any]
Names = str | Sequence[str] | None
# TensorFlow's back end is a plug-in: it imports this folder, and is loaded only by a call that brings tensors.
_TENSORFLOW_BACKEND = "shardwright.readers.tf.backend"


@dataclass(frozen=True)
class Operation:
    """A transform as it applies to records of certain types. It is called from several threads at once.

    Attributes:
        types: Those of the values that it changes or makes.
        change: Gives those values, from the whole record. It never writes to an array that it is given.
        is_elementwise: It draws nothing, keeps shapes, and counts axes only from the end. So it may be given a whole
            padded batch, and what it makes of the padding is blanked afterwards.
        windowed: The images that it reads only through `open_grid`, which therefore need not be decoded yet.
        looked_up: The values that it reads only through `look_up`, whose strings therefore may stay in Arrow.
    """

    types: Types
    change: Callable[[Record, Backend, Draws], Record]
    is_elementwise: bool = False
    windowed: Sequence[str] = ()
    looked_up: Sequence[str] = ()

    def run(self, record: Record, xp: Backend, draws: Draws) -> Record:
        """The whole record after this operation."""
        changed = self.change(record, xp, draws)
        if self.is_elementwise:
            return record | changed
        return record | {name: xp.with_shape(changed[name], value.shape) for name, value in self.types.items()}

    def run_on_batch(self, batch: Record, xp: Backend) -> Record:
        """Only for one that `is_elementwise`."""
        return self.run(batch, xp, cast(Draws, None))


class Transform(ABC):
    """The base of the built-in transforms. One applies to `features`, or else to all that it finds fit.

    Its public attributes are the arguments of its constructor, and are plain data.
    """

    features: list[str] | None
    drops_boxes = False  # Whether it may, so that the boxes must be read wherever their labels are.
    is_random = False
    marks_gaps = False  # Whether, in its `features`, it leaves 0 to gaps and padding alone.

    def __init__(self, *, features: Names = None) -> None:
        self.features = None if features is None else names_in(features)

    @abstractmethod
    def plan(self, types: Types, roles: Roles) -> Operation:
        """The operation for records of `types`. What the transform learns or changes about them goes into `roles`."""

    def check_alone(self, roles: Roles) -> None:  # noqa: B027
        """Ask what this transform leaves open, whatever the record is by then."""

    def __call__(self, record: Mapping[str, Any], seed: Any) -> Record:
        """Apply this to a dict of arrays, or of tensors. `seed` is two integers, or for arrays a NumPy generator."""
        tensorflow = sys.modules.get("tensorflow")
        if tensorflow and any(map(tensorflow.is_tensor, (seed, *record.values()))):
            tensors: Record = importlib.import_module(_TENSORFLOW_BACKEND).call_transform(self, record, seed)
            return tensors
        key, position = seed.integers(1 << 63, size=2) if isinstance(seed, np.random.Generator) else seed
        arrays = {name: np.asarray(value) for name, value in record.items()}
        step = self.plan({name: ValueType.of(array) for name, array in arrays.items()}, Roles())
        changed = step.run(arrays, NUMPY, SeededDraws(key, [position])[0])
        return {**record, **{name: changed[name] for name in step.types}}

    def settings(self) -> dict[str, Any]:
        """The keywords that make this transform again, also after a trip through JSON."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        return self._spell()

    def _require_features(self, types: Types) -> list[str]:
        """`features`, which must all be in the record."""
        for name in self.features or ():
            if name not in types:
                raise unknown("feature", name, types)
        return list(self.features or ())

    def _spell(self, **changes: Any) -> str:
        settings = self.settings() | changes
        arguments = ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)
        return f"{type(self).__name__}({arguments})"

    def _instead(self, meaning: str, **changes: Any) -> Answer:
        """The answer that gives this transform other arguments."""
        return answer_with_code(meaning, self._spell(**changes))
