"""What the user's functions depend on in this process, and a digest of it, by which a resumed job notices a change.

The walk covers a function's code, defaults, attributes and closure, and the globals that it names. From these it goes
on into the user's other functions, classes, objects and modules. Of a module it takes the values whose names occur in
any of that code. Libraries count by what is installed. Where something cannot be looked into, the digest is random, so
that no earlier work is trusted. What only shows when the function runs is left to `opened_files`.
"""

import contextvars
import copyreg
import dis
import hashlib
import io
import itertools
import os
import pickle
import struct
import sys
import threading
import types
import uuid
import weakref
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardwright.pipelines.steps.functions.user_code import is_users_file

_CLASS_CLUTTER = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")
_OF_GLOBALS = frozenset({"globals", "eval", "exec", "modules"})
_OF_ATTRIBUTES = frozenset({"getattr", "attrgetter", "vars", "__dict__"})
# These cannot be pickled, and hold nothing that a result could come from.
_INERT = (type(threading.Lock()), type(threading.RLock()), threading.local, contextvars.ContextVar, weakref.ref)


class Digest:
    """A file that only hashes what is written, so that a large model is not held twice."""

    def __init__(self) -> None:
        self.size = 0
        self._hasher = hashlib.blake2b(digest_size=16)

    def write(self, data: Any) -> None:
        raw = pickle.PickleBuffer(data).raw()
        self.size += len(raw)
        self._hasher.update(raw)

    def text(self) -> str:
        return self._hasher.hexdigest()


def fingerprint(value: Any) -> str:
    return Walk(value).fingerprint


def list_distributions() -> list[tuple[str, bytes]]:
    """The distributions with their versions. One from a folder or a repository may change under the same version."""
    found = []
    for folder in filter(None, sys.path):
        with suppress(OSError):
            for entry in Path(folder).glob("*.dist-info"):
                is_local = (entry / "direct_url.json").exists()
                found.append((entry.name, (entry / "RECORD").read_bytes() if is_local else b""))
    return sorted(set(found))


class Walk:
    """All that a value leads to. The modules of `packages` count as the user's, though they are installed.

    Attributes:
        is_complete: False if it has met something that cannot be looked into.
        known_part: The digest of all the rest.
        assigned: The globals that the code sets itself, as one that it makes at its first call.
    """

    def __init__(self, value: Any, packages: Collection[str] = ()) -> None:
        digest = Digest()
        self._walker = _Walker(digest, packages)
        self._walker.add(value)
        self._walker.add_named_values()
        self.assigned = self._walker.assigned
        self.is_complete, self.known_part = self._walker.is_complete, digest.text()

    @property
    def fingerprint(self) -> str:
        return self.known_part if self.is_complete else uuid.uuid4().hex

    def attributes(self) -> Iterator[tuple[Any, str]]:
        """Those that the code may read from the user's modules, classes and functions, each with its owner."""
        for owner in self._walker.owners:
            yield from ((owner, name) for name in self._walker.named_in(owner))
            if isinstance(owner, types.FunctionType):
                yield from ((owner, name) for name in ("__defaults__", "__kwdefaults__") if getattr(owner, name))


class _Walker(pickle.Pickler):
    """Pickling walks through any object. This pickle is never read, so code may stand in it as plain data."""

    def __init__(self, digest: Digest, packages: Collection[str]) -> None:
        super().__init__(digest, protocol=4)
        self.is_complete = True
        self.owners: list[Any] = []
        self.assigned: set[str] = set()
        self._packages = packages
        self._visited: dict[int, Any] = {}
        self._names: set[str] = set()  # All that the user's code spells, as a name or as text.
        self._homes: set[str] = set()  # The modules that the code is in, and the packages above them.
        self._only_homes: set[int] = set()  # Those of them that no value leads to, so that `getattr` cannot.

    def add(self, value: Any) -> None:
        try:
            self.dump(value)
        except (RecursionError, pickle.PicklingError, TypeError):
            self.is_complete = False

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset):  # Their order differs from one process to the next.
            return sorted(repr(item) if isinstance(item, str | bytes | int) else fingerprint(item) for item in value)
        return None

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            self._only_homes.discard(id(value))
            if id(value) in self._visited:
                return _stand_in(getattr(value, "__qualname__", value.__name__))
            self._visited[id(value)] = value
            return _stand_in(*self._parts(value))
        if isinstance(value, types.CodeType):
            return _stand_in(value.co_code, value.co_consts, value.co_names, value.co_varnames)
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return _stand_in(value.__wrapped__)
        if isinstance(value, property):
            return _stand_in(value.fget)
        if isinstance(value, types.MappingProxyType):
            return _stand_in(*value.items())
        if isinstance(value, struct.Struct):
            return _stand_in(value.format)
        if value is os.environ:  # Much of it differs in every run, so only the variables that are named count.
            return _stand_in()
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            return reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # Each library has its own way to refuse.
            is_output = isinstance(value, io.IOBase) and (value.closed or value.writable())
            self.is_complete &= is_output or isinstance(value, _INERT)
            return _stand_in(type(value).__qualname__)

    def _is_users(self, name: str, path: str | None) -> bool:
        # Under a launcher such as cProfile, the module __main__ is the launcher's, and its classes are the user's.
        return name == "__main__" or name.partition(".")[0] in self._packages or bool(path and is_users_file(path))

    def _is_users_module(self, module: Any) -> bool:
        names = vars(module) if isinstance(module, types.ModuleType) else {}
        path = names.get("__file__") or next(iter(names.get("__path__", ())), None)
        return self._is_users(names.get("__name__", ""), path)

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, types.ModuleType):
            yield value.__name__
            if self._is_users_module(value):
                self.owners.append(value)
            return
        name = value.__module__ or ""
        module = sys.modules.get(name)
        path = getattr(module, "__file__", None) if isinstance(value, type) else value.__code__.co_filename
        if not self._is_users(name, path):
            yield name, value.__qualname__
            if isinstance(value, types.FunctionType):  # A library's decorator holds the user's function so.
                yield _closure(value), vars(value)
            return
        self.owners.append(value)
        if isinstance(value, type):
            yield value.__bases__, {key: member for key, member in vars(value).items() if key not in _CLASS_CLUTTER}
            return
        names = list(dict.fromkeys(_names_in(value.__code__)))
        self._names.update(names, *(text.split(".") for text in names))
        self.assigned.update(op.argval for op in dis.get_instructions(value.__code__) if op.opname == "STORE_GLOBAL")
        self._homes.update(itertools.accumulate(name.split("."), "{}.{}".format))  # A relative import starts there.
        yield value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), _closure(value)
        yield {used: value.__globals__[used] for used in names if used in value.__globals__ and _is_plain(used)}

    def named_in(self, owner: Any) -> list[str]:
        """Code that looks names up as it runs may read any value, but is not taken to reach a whole other module."""
        reflection = _OF_GLOBALS if id(owner) in self._only_homes else _OF_GLOBALS | _OF_ATTRIBUTES
        takes_all = isinstance(owner, types.FunctionType) or not self._names.isdisjoint(reflection)
        return sorted(
            name
            for name, value in vars(owner).items()
            if _is_plain(name) and (name in self._names or (takes_all and not isinstance(value, types.ModuleType)))
        )

    def add_named_values(self) -> None:
        """Each value may lead to more code, and so to more names. A module counts even if only an import names it."""
        done: set[tuple[int, str]] = set()
        before = None
        while before != (len(done), len(self._visited)):
            before = len(done), len(self._visited)
            for name in sorted(((self._names | self._homes) & sys.modules.keys()) - {"__main__"}):
                module = sys.modules[name]
                if id(module) not in self._visited and self._is_users_module(module):
                    self.add(module)
                    self._only_homes.add(id(module))
                if name in self._names:
                    self._only_homes.discard(id(module))
            for module in [owner for owner in self.owners if isinstance(owner, types.ModuleType)]:
                for name in self.named_in(module):
                    if (id(module), name) not in done:
                        done.add((id(module), name))
                        self.add((name, vars(module)[name]))
        self.add(sorted((name, value) for name, value in os.environ.items() if name in self._names - {"_"}))


def _stand_in(*parts: Any) -> Any:
    return tuple, (parts,)


def _is_plain(name: str) -> bool:
    """Python's own names, such as __file__, and an Enum's are not the user's values."""
    return not (name.startswith("_") and name.endswith("_"))


def _closure(function: types.FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        try:
            contents.append(cell.cell_contents)
        except ValueError:  # The name is not bound yet.
            contents.append(None)
    return contents


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
