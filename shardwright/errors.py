"""The exceptions that users see, and the phrases that their messages share."""

import difflib
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_on_command_line = ContextVar("on_command_line", default=False)
# Python takes a list where the command line repeats a flag, so these few names differ.
_FLAGS = {"features": "feature", "names": "name"}
# As docs/limits.md spells them.
_STATED_LIMITS: dict[float, str] = {1 << 26: "64 MiB", 1 << 28: "256 MiB", 1 << 30: "1 GiB", 1 << 31: "2 GiB"}


class Error(Exception):
    """The base of every error that shardwright raises on purpose."""


class DataError(Error):
    """The data, or the storage that holds it, has a problem. The command line exits with 1."""


class StorageError(DataError):
    """A store or a disk failed, or refused access. That tells nothing about the data, so no record is bad for it."""


class UsageError(Error):
    """The command or the call is wrong. The command line exits with 2."""


@contextmanager
def context(prefix: str) -> Iterator[None]:
    """Put `prefix` (a file, a record, a feature) before the message of an error on its way up."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{prefix}: {error}") from error


def listing(items: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def suggestion(name: object, known: Iterable[str]) -> str:
    choices = list(known)
    near = difflib.get_close_matches(str(name), choices, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {listing(choices, 20) or 'nothing'}."


def unknown(what: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`."""
    return UsageError(f"Unknown {what} {name!r}. {suggestion(name, known)}")


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    plural = f"{noun}es" if noun.endswith("ss") else f"{noun}s"
    return f"{count:,} {plural}"


def size_text(size: float) -> str:
    if size in _STATED_LIMITS:
        return _STATED_LIMITS[size]
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def printable(text: str) -> str:
    """Users' text for a terminal: control characters are spelled out, so they cannot act."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def tell(notes: Iterable[str], quiet: bool = False) -> None:
    """Print notes for the person who runs a job. They go to stderr, so that JSON on stdout stays JSON."""
    for note in () if quiet else notes:
        print(printable(note), file=sys.stderr)


def missing_extra(package: str, extra: str) -> UsageError:
    from importlib import metadata  # Slow to import.

    command = f"pip install '.[{extra}]'"
    if not any(metadata.distributions(name="tensorflow")):  # Another build of it, or none, must stay as it is.
        command = f"SHARDWRIGHT_NO_TENSORFLOW=1 {command}"
    return UsageError(f"This needs {package}, which is not installed. In the shardwright checkout, run: {command}")


@contextmanager
def addressing(command_line: bool) -> Iterator[None]:
    """Word the messages made inside this block for the command line, or for a Python caller."""
    token = _on_command_line.set(command_line)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def is_command_line() -> bool:
    return _on_command_line.get()


def spelled(*, command_line: str, python: str) -> str:
    """The one of two wordings that suits the reader of a message."""
    return command_line if is_command_line() else python


class Placeholder(str):
    """A word such as N or NAME, in whose place the reader of a message puts a value."""

    def __repr__(self) -> str:
        return str(self)


def option(keyword: str, value: object = None) -> str:
    """An option as the reader of a message would type it, ready to be pasted.

    option("skip_bad")                 --skip-bad           skip_bad=
    option("skip_bad", 3)              --skip-bad 3         skip_bad=3
    option("per_file", True)           --per-file           per_file=True
    option("shuffle", False)           --no-shuffle         shuffle=False
    option("label", ["a", "b"])        --label a --label b  label=['a', 'b']
    option("cast", {"x": "uint8"})     --cast x=uint8       cast={'x': 'uint8'}
    """
    if not is_command_line():
        return f"{keyword}=" if value is None else f"{keyword}={value!r}"
    name = _FLAGS.get(keyword, keyword).replace("_", "-")
    if value is None or value is True:
        return f"--{name}"
    if value is False:
        return f"--no-{name}"
    if isinstance(value, Mapping):
        words = [f"{key}={item}" for key, item in value.items()]
    elif isinstance(value, list):
        words = [str(item) for item in value]
    else:
        words = [str(value)]
    return " ".join(f"--{name} {shlex.quote(word)}" for word in words)
