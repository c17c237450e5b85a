"""The exceptions that users see, and the phrases that their messages share."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that shardwright raises on purpose."""


class DataError(Error):
    """The data, or the storage that holds it, has a problem. The command line exits with 1."""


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
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ss") else "s")


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def printable(text: str) -> str:
    """Users' text for a terminal: control characters are spelled out, so they cannot act."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def missing_extra(package: str, extra: str) -> UsageError:
    return UsageError(
        f"This needs {package}, which is not installed. In the shardwright checkout, run: pip install '.[{extra}]'"
    )
