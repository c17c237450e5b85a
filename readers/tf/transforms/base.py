"""What all built-in transforms share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from shardwright.readers.outputs import names_in
from shardwright.readers.preparation import BuiltIn
from shardwright.readers.tf.roles import Roles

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

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({settings})"
