"""A digest of what a function does, by which a resumed job notices that it has changed.

It covers the function's code, defaults and closure, and the globals that it names. From these it goes on into the
user's other functions, classes, objects and modules. A library's code counts by its name and version. Where something
cannot be looked into, the digest is random, so that no earlier work is trusted.
"""

import hashlib
import pickle
import sys
import types
import uuid
from collections.abc import Iterator
from typing import Any

from shardwright import storage
from shardwright.converters.steps.user_code import is_users_file

_CLASS_CLUTTER = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")


def fingerprint(value: Any) -> str:
    digest = _Digest()
    try:
        _Walker(digest).dump(value)
    except (RecursionError, pickle.PicklingError, TypeError):
        return uuid.uuid4().hex
    return digest.hasher.hexdigest()


class _Digest:
    """A file that only hashes what is written, so that a large model is not held twice."""

    def __init__(self) -> None:
        self.hasher = hashlib.blake2b(digest_size=16)

    def write(self, data: Any) -> None:
        self.hasher.update(pickle.PickleBuffer(data).raw())


class _Walker(pickle.Pickler):
    """Pickling walks through any object. This pickle is never read, so code may stand in it as plain data."""

    def __init__(self, digest: _Digest) -> None:
        super().__init__(digest, protocol=4)
        self._visited: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset):  # Their order differs from one process to the next.
            return sorted(repr(item) if isinstance(item, str | bytes | int) else fingerprint(item) for item in value)
        return None

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            if id(value) in self._visited:
                return tuple, ((getattr(value, "__qualname__", value.__name__),),)
            self._visited[id(value)] = value
            return tuple, (tuple(_parts(value)),)
        if isinstance(value, types.CodeType):
            return tuple, ((value.co_code, value.co_consts, value.co_names, value.co_varnames),)
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return tuple, ((value.__wrapped__,),)
        if isinstance(value, property):
            return tuple, ((value.fget,),)
        if isinstance(value, types.MappingProxyType):
            return tuple, (tuple(value.items()),)
        try:
            return value.__reduce_ex__(4)
        except Exception:  # A lock or an open file tells nothing of what the function does.
            return tuple, ((type(value).__qualname__,),)


def _parts(value: Any) -> Iterator[Any]:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__ or ""
    module = sys.modules.get(name)
    path = value.__code__.co_filename if isinstance(value, types.FunctionType) else getattr(module, "__file__", None)
    # Under a launcher such as cProfile, the module __main__ is the launcher's, and the classes in it are the user's.
    is_users = name == "__main__" or (path is not None and is_users_file(path))
    if not is_users:
        yield name, getattr(value, "__qualname__", "")
        yield str(vars(sys.modules.get(name.partition(".")[0], sys)).get("__version__"))
        if isinstance(value, types.FunctionType):  # A library's decorator holds the user's function so.
            yield _closure(value)
    elif isinstance(value, types.ModuleType):
        yield storage.read(path) if path and storage.is_file(path) else name
    elif isinstance(value, type):
        yield value.__bases__, {key: member for key, member in vars(value).items() if key not in _CLASS_CLUTTER}
    else:
        yield value.__code__, value.__defaults__, value.__kwdefaults__, _closure(value)
        yield {used: value.__globals__[used] for used in _names(value.__code__) if used in value.__globals__}


def _closure(function: types.FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        try:
            contents.append(cell.cell_contents)
        except ValueError:  # The name is not bound yet.
            contents.append(None)
    return contents


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
