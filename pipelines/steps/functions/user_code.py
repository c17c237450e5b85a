"""The user's functions: loaded from a file, built once on a worker, and blamed by their line."""

import functools
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
import threading
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, UsageError, unknown
from shardwright.format.hashing import hash_bytes

# What a function may raise to make a record bad. A bare sys.exit() must not end the job as a success.
FAILURES = (Exception, SystemExit)
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_OUR_FOLDERS = (
    str(Path(__file__).parents[2]) + os.sep,
    str(Path(storage.__file__).parents[1]) + os.sep,
)
_built: dict[str, Callable[..., Any]] = {}
_building = threading.Lock()
_MOST_BUILT = 8


def is_users_file(path: str) -> bool:
    is_installed = path.startswith(_LIBRARY_FOLDERS) or f"{os.sep}site-packages{os.sep}" in path
    return not (is_installed or path.startswith((*_OUR_FOLDERS, "<frozen")))


@dataclass(frozen=True)
class InFile:
    """A function or a class, named as FILE.py:NAME. Each worker loads the file itself."""

    path: str
    attribute: str

    @classmethod
    def parse(cls, text: str) -> "InFile":
        path, _, attribute = text.rpartition(":")
        if not path or not attribute.isidentifier():
            raise UsageError(f"A function is named as FILE.py:NAME, unlike {text!r}.")
        if not os.path.isfile(path):
            raise UsageError(f"There is no file {path}.")
        return cls(os.path.abspath(path), attribute)

    @property
    def __name__(self) -> str:
        return f"{os.path.basename(self.path)}:{self.attribute}"

    def __call__(self, *arguments: Any) -> Any:
        return self.load()(*arguments)

    def load(self) -> Callable[..., Any]:
        names = _names_in(self.path, storage.stamp(self.path))
        if not callable(names.get(self.attribute)):
            known = [name for name, value in names.items() if callable(value) and not name.startswith("_")]
            raise unknown(f"function in {storage.shown(self.path)}:", self.attribute, known)
        function: Callable[..., Any] = names[self.attribute]
        return function


@functools.lru_cache(maxsize=_MOST_BUILT)
def _names_in(path: str, stamp: object) -> dict[str, Any]:
    """Run a file as a module. Like a script, it may import what lies beside it."""
    name = f"_shardwright_user_{hash_bytes(os.fsencode(path)):x}"
    module = sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = path
    if os.path.dirname(path) not in sys.path:
        sys.path.insert(0, os.path.dirname(path))
    try:
        exec(compile(storage.read(path), path, "exec"), vars(module))
    except FAILURES as error:
        raise UsageError(f"{storage.shown(path)} cannot be loaded: {blame(error)}.") from error
    return vars(module)


def load(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.load() if isinstance(function, InFile) else function


def own_package(function: Callable[..., Any]) -> str:
    """The package that a step's function was written in, which is the user's even where it is installed."""
    function = getattr(function, "func", function)
    package = str(function.__module__).partition(".")[0] if isinstance(function, types.FunctionType | type) else ""
    return "" if package in sys.stdlib_module_names or package == "shardwright" else package


def build(function: Callable[..., Any], key: str) -> Callable[..., Any]:
    """What to call on a record. A class is built once in each process, for each `key`."""
    function = load(function)
    kind = getattr(function, "func", function)
    if not isinstance(kind, type) or not any("__call__" in vars(base) for base in kind.__mro__):
        return function  # A class such as dict is a function of the record itself.
    with _building:
        if key not in _built:
            if len(_built) >= _MOST_BUILT:  # A cluster's worker outlives many jobs.
                del _built[next(iter(_built))]
            try:
                _built[key] = function()
            except FAILURES as error:
                raise DataError(f"A step's class cannot be built: {blame(error)}.") from error
        return _built[key]


def blame(error: BaseException) -> str:
    """An exception, with the deepest line of the user's own code that led to it."""
    if isinstance(error, MemoryError):  # That is no fault of one record.
        raise error
    text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    if not frames:
        return text
    place = f"{storage.shown(frames[-1].filename)}, line {frames[-1].lineno}"
    return f"{text} ({place}: {frames[-1].line})" if frames[-1].line else f"{text} ({place})"
