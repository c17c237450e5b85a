"""The kinds of source. A line here gives a source its `convert` command, and lets a manifest replay it.

A source's module may import whatever it needs, and yet `--help` has to be instant. So the command line takes a source's
docstring and its options from the text of that module, and imports it only to convert.
"""

import ast
import functools
import importlib
from pathlib import Path
from typing import Any

from shardwright.converters import options
from shardwright.converters.options import Flag

# The class of each kind, under this package, in the order in which `convert --help` lists them.
SOURCES = {
    "detection": "detection.Detection",
    "hdf5": "arrays.HDF5",
    "pairs": "images.pairs.ImagePairs",
    "images": "images.folders.ImageFolder",
    "table": "tables.Table",
    "lmdb": "lmdb.LMDB",
    "dataset": "stored.Stored",
    "files": "files.Files",
}

_PACKAGE = "shardwright.converters."
_FIELD_MAKERS: dict[str, Any] = {"positional": options.positional, "flag": options.flag, "switch": options.switch}


def class_name(kind: str) -> str:
    return SOURCES[kind].rpartition(".")[2]


def load_source(kind: str) -> Any:
    """The class of a kind of source."""
    module, _, name = SOURCES[kind].rpartition(".")
    return getattr(importlib.import_module(_PACKAGE + module), name)


def is_listed(source: type) -> bool:
    """False for a user's own class, even if that extends one of these."""
    return f"{source.__module__}.{source.__name__}".removeprefix(_PACKAGE) in SOURCES.values()


def read_summary(kind: str) -> str:
    """The first line of a source's docstring, without importing it."""
    return (ast.get_docstring(_find_class(SOURCES[kind])[1]) or "").partition("\n")[0]


def read_flags(kind: str) -> dict[str, Flag]:
    """The `flags` of a source's class, without importing it."""
    return _read_class_flags(SOURCES[kind])


def _read_class_flags(path: str) -> dict[str, Flag]:
    module, definition = _find_class(path)
    flags = {}
    for statement in definition.body:
        match statement:
            case ast.AnnAssign(ast.Name(keyword), _, ast.Call(ast.Name(maker), args, keywords)) if (
                maker in _FIELD_MAKERS
            ):
                literals = {str(each.arg): ast.literal_eval(each.value) for each in keywords if each.arg != "parse"}
                flags[keyword] = _FIELD_MAKERS[maker](*map(ast.literal_eval, args), **literals).metadata[Flag]
    for base in map(ast.unparse, definition.bases):
        if base not in ("SourceOptions", "Source"):
            flags |= _read_class_flags(f"{module}.{base}")
    return flags


def _find_class(path: str) -> tuple[str, ast.ClassDef]:
    """The home and the definition of a class that a module has, or imports by name."""
    module, _, name = path.rpartition(".")
    for statement in _parse_module(module).body:
        if isinstance(statement, ast.ClassDef) and statement.name == name:
            return module, statement
        if isinstance(statement, ast.ImportFrom) and name in (alias.name for alias in statement.names):
            return _find_class(f"{statement.module}.{name}".removeprefix(_PACKAGE))
    raise LookupError(f"There is no class {_PACKAGE}{path}.")


@functools.cache
def _parse_module(module: str) -> ast.Module:
    place = Path(__file__).parent.joinpath(*module.split("."))
    return ast.parse((place / "__init__.py" if place.is_dir() else place.with_suffix(".py")).read_bytes())
