"""What a script has set in the modules of its functions, carried to the workers.

A worker imports a module afresh, so it knows nothing of `prep.SCALE = 100`. The driver therefore pickles each attribute
that the functions may read, and a worker takes those that differ from its own. The others it leaves, so that objects
keep their identity, and a lock or a connection that the import makes need not travel.
"""

import os
import pickle
import sys
import types
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.errors import UsageError
from shardwright.pipelines.execution import sending
from shardwright.pipelines.steps.functions.fingerprint import Digest, Walk
from shardwright.pipelines.steps.functions.user_code import is_users_file

_SMALL_BYTES = 4 << 20  # A larger value, such as a model, is sent only once a worker has found that it lacks it.
_MISSING = object()
_INTERPRETER = uuid.uuid4().hex
_taken: set[str] = set()  # The last state that this process has taken on.


@dataclass(frozen=True)
class _Attribute:
    """`owner` is the pickle of a module, a class or a function. `value` is None where it is not sent."""

    owner: bytes
    name: str
    label: str
    digest: str
    value: bytes | None

    def differs(self) -> bool:
        try:
            owner = pickle.loads(self.owner)
        except ImportError:  # If the function does need this module, it fails by itself, and names its line.
            return False
        own = _get(owner, self.name)
        return own is _MISSING or _measure(own)[0] != self.digest


@dataclass(frozen=True)
class ModuleState:
    """`driver` tells the process that it comes from, and `job` one run of some steps from any other."""

    attributes: Sequence[_Attribute]
    driver: tuple[str, int]
    job: str

    @classmethod
    def of(cls, walk: Walk, on_worker: Callable[[Callable[[Any], list[bool]], Any], list[bool]]) -> "ModuleState":
        """`on_worker` gives what a function makes of one argument in a worker's process."""
        attributes, large = [], []
        for owner, name in walk.attributes():
            if not _is_imported_by_workers(owner):
                continue
            value = _get(owner, name)
            if _is_unseeded(value):  # With a copy of it, every worker would draw the same numbers.
                continue
            digest, size = _measure(value)
            if size is None and name in walk.assigned:  # The function will make the worker's own.
                continue
            label = f"{getattr(owner, '__qualname__', owner.__name__)}.{name}"
            attribute = _Attribute(sending.to_pickle(owner), name, label, digest, None)
            if size is not None and size > _SMALL_BYTES:
                large.append((attribute, value))
            else:
                attributes.append(attribute if size is None else replace(attribute, value=sending.to_pickle(value)))
        if large:
            differing = on_worker(_compare_all, [attribute for attribute, _ in large])
            for (attribute, value), differs in zip(large, differing, strict=True):
                if differs:
                    attributes.append(replace(attribute, value=sending.to_pickle(value)))
        return cls(attributes, (_INTERPRETER, os.getpid()), uuid.uuid4().hex)

    def take_on(self) -> None:
        """Before a worker's first task. Later ones find what the function itself has changed, as in one process."""
        with sending.lock:  # A cluster's worker may run tasks on several threads.
            if self.job in _taken or self.driver == (_INTERPRETER, os.getpid()):
                return
            for attribute in self.attributes:
                if attribute.differs():
                    _set(attribute)
            _taken.clear()
            _taken.add(self.job)


def _is_unseeded(value: Any) -> bool:
    """The system gives NumPy 128 bits, and a person's seed is far shorter."""
    seeds = value.bit_generator.seed_seq if isinstance(value, np.random.Generator) else None
    entropy = getattr(seeds, "entropy", None)
    return isinstance(entropy, int) and entropy >= 1 << 96


def _compare_all(attributes: Iterable[_Attribute]) -> list[bool]:
    return [attribute.differs() for attribute in attributes]


def _get(owner: Any, name: str) -> Any:
    """Not `getattr`, which would bind a class's methods, and find what it inherits."""
    return getattr(owner, name) if name.endswith("defaults__") else vars(owner).get(name, _MISSING)


def _set(attribute: _Attribute) -> None:
    cause = "it cannot be pickled"
    if attribute.value is not None:
        try:
            owner = pickle.loads(attribute.owner)
            setattr(
                owner, attribute.name, _with_own_markers(pickle.loads(attribute.value), _get(owner, attribute.name))
            )
        except Exception as error:  # Unpickling runs the user's code.
            cause = f"{type(error).__name__}: {error}"
        else:
            return
    raise UsageError(
        f"{attribute.label} is not what importing its module gives, and cannot be sent to the workers ({cause}). "
        "Make it in the __init__ of a class, and pass that class in place of the function."
    )


def _with_own_markers(value: Any, own: Any) -> Any:
    """A bare `object()`, as among a function's defaults, means nothing but its identity, which a copy would lose."""
    if type(value) is type(own) is tuple and len(value) == len(own):
        return tuple(map(_with_own_markers, value, own))
    if type(value) is type(own) is dict:
        value.update({key: own[key] for key in value if type(value[key]) is type(own.get(key)) is object})
    return own if type(value) is type(own) is object and own is not _MISSING else value


def _is_imported_by_workers(owner: Any) -> bool:
    """The others, such as a script's functions and all lambdas, travel whole, with their values."""
    is_module = isinstance(owner, types.ModuleType)
    module = owner if is_module else sys.modules.get(owner.__module__)
    if module is None or module.__name__ == "__main__" or not sending.can_be_imported(module):
        return False
    return is_module or "<" not in owner.__qualname__


def _measure(value: Any) -> tuple[str, int | None]:
    """A digest of a value's pickle, and the size of that; None if it has none."""
    digest = Digest()
    with suppress(Exception):
        sending.dump(value, digest)
        return digest.text(), digest.size
    # The inside of a library's client or session differs in every process, so only its class can be compared.
    path = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    is_own = isinstance(value, dict | list | tuple | types.FunctionType) or (path is not None and is_users_file(path))
    return Walk(value).known_part if is_own else type(value).__qualname__, None
