"""The public names, arguments and flags, as lines of text.

documented.txt has those of them that a released manual shows.
"""

import dataclasses
import inspect

import shardwright as sw
from shardwright.cli import main

_PROTOCOLS = ("__call__", "__getitem__", "__iter__", "__len__")


def _arguments(path, function):
    parameters = inspect.signature(function).parameters
    yield from (f"{path}({name})" for name in parameters)
    if path.endswith("__init__") and any(p.kind == p.VAR_KEYWORD for p in parameters.values()):  # A source's.
        yield from (f"{path}({name})" for name in ("channels", "resize", "encoding"))


def _members(path, kind):
    """What a class has from shardwright, and not from Beam, TensorFlow or Python."""
    for base in kind.__mro__:
        if not base.__module__.startswith("shardwright"):
            continue
        yield from (f"{path}.{name}" for name in inspect.get_annotations(base))
        for name in vars(base):
            member = getattr(kind, name)
            if not name.startswith("_") or name in _PROTOCOLS:
                yield f"{path}.{name}"
            if inspect.isroutine(member) and callable(member) and (not name.startswith("_") or name == "__init__"):
                yield from _arguments(f"{path}.{name}", member)
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        yield f"{path}.{field.name}"


def _names(prefix, module):
    for name in module.__all__:
        path, value = f"{prefix}.{name}", getattr(module, name)
        yield path
        if inspect.isclass(value):
            yield from _members(path, value)
        elif inspect.isfunction(value):
            yield from _arguments(path, value)


def _flags(path, command):
    yield path
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {flag}"
            for choice in getattr(parameter.type, "choices", (parameter.metavar or "").split("|")):
                yield f"{path} {flag} {choice}"
    for name, child in getattr(command, "commands", {}).items():
        yield from _flags(f"{path} {name}", child)


def lines():
    return sorted({*_names("sw", sw), *_names("sw.transforms", sw.transforms), *_flags("shardwright", main)})
