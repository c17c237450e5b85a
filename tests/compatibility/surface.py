"""The public names, arguments and flags, as lines of text.

Before a release, `python surface.py` adds the new lines to surface.txt. None is ever taken away.
"""

import dataclasses
import inspect
from pathlib import Path

import click

import shardwright as sw
from shardwright.cli import main

_PROTOCOLS = ("__call__", "__getitem__", "__iter__", "__len__")


def _arguments(path, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"position {position}"
        value = "a function" if inspect.isfunction(parameter.default) else repr(parameter.default)
        default = "required" if parameter.default is parameter.empty else f"default {value}"
        yield f"{path}({parameter.name}): {place}, {default}"


def _members(path, kind):
    """What a class has from shardwright, and not from Beam, TensorFlow or Python."""
    for base in kind.__mro__:
        if base is not kind and base.__name__ in (*sw.__all__, "Exception"):
            yield f"{path} is a {base.__name__}"
        if not base.__module__.startswith("shardwright"):
            continue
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
        if isinstance(parameter, click.Argument):
            yield f"{path} takes {'several arguments' if parameter.nargs < 0 else parameter.name}"
            continue
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {flag}: {'a switch' if parameter.is_flag else 'takes a value'}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"{path} {flag} {choice}"
    for name, child in getattr(command, "commands", {}).items():
        yield from _flags(f"{path} {name}", child)


def lines():
    return sorted({*_names("sw", sw), *_names("sw.transforms", sw.transforms), *_flags("shardwright", main)})


if __name__ == "__main__":
    released = Path(__file__).with_suffix(".txt")
    released.write_text("\n".join(sorted({*released.read_text().splitlines(), *lines()})) + "\n")
