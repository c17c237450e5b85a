"""What all built-in transforms share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from shardwright.errors import unknown
from shardwright.questions import Answer
from shardwright.readers.outputs import names_in
from shardwright.readers.preparation import BuiltIn, Preparation, batch_dtype
from shardwright.readers.tf.roles import Roles, by_using

Record = dict[str, Any]
Names = str | Sequence[str] | None


class Transform(BuiltIn, ABC):
    """The base of the built-in transforms, to which the Reader also tells what the schema knows.

    A transform applies to `features`, or else to all that it finds fit.
    """

    def __init__(self, *, features: Names = None) -> None:
        self.features = None if features is None else names_in(features)

    def __call__(self, record: Mapping[str, Any], seed: Any) -> Record:
        return self.apply({name: tf.convert_to_tensor(value) for name, value in record.items()}, seed, Roles())

    @abstractmethod
    def apply(self, record: Record, seed: Any, roles: Roles) -> Record:
        """The changed record. What the transform learns or changes about its tensors goes into `roles`."""

    def check_alone(self, roles: Roles) -> None:
        """Ask what this transform leaves open, whatever the record is by then."""

    def check_stored(self, specs: Record, roles: Roles) -> bool:
        """Ask what it leaves open about a record as it is stored, of which `specs` are the types.

        Returns:
            Whether the next transform can be judged by the same types.
        """
        return False

    def _named(self, record: Record) -> list[str]:
        """`features`, which must all be in the record."""
        for name in self.features or ():
            if name not in record:
                raise unknown("feature", name, record)
        return list(self.features or ())

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _call(self, **changes: Any) -> str:
        settings = self._settings() | changes
        arguments = ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)
        return f"{type(self).__name__}({arguments})"

    def _instead(self, meaning: str, **changes: Any) -> Answer:
        """The answer that gives this transform other arguments."""
        return by_using(meaning, self._call(**changes))

    def __repr__(self) -> str:
        return self._call()


def check_transforms(preparation: Preparation) -> None:
    """Ask the questions that need no trace. The others come when the first graph is built.

    This runs no op: that would start TensorFlow's runtime, after which no devices or strategy can be set up.
    """
    roles = Roles.of(preparation, {})
    specs = {name: tf.TensorSpec(one.shape, batch_dtype(one)) for name, one in preparation.features.items()}
    is_as_stored = True
    for transform in preparation.transforms:
        if isinstance(transform, Transform):
            transform.check_alone(roles)
        is_as_stored = is_as_stored and isinstance(transform, Transform) and transform.check_stored(specs, roles)
