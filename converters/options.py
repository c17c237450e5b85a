"""The options of a source, each declared once, as a dataclass field.

Such a field is a keyword in Python, a flag of the `convert` command, a line of both their help texts, and an entry of
the manifest. It holds its parsed value, and parsing that again changes nothing, so a source can be built again from
its `arguments()`. The command line reads the fields without running their module (see `catalog`), so all that is
passed to `positional`, `flag` and `switch` is a literal, but for `parse`. This module loads no NumPy.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field
from typing import Any, ClassVar, Literal, Self

from shardwright import limits, storage
from shardwright.errors import UsageError, listing, option
from shardwright.storage.paths import Path, as_urls, matches

Parsed = Any  # The type of an option that is given in several forms, and held in the one that its `parse` gives.
Places = Sequence[str] | Mapping[str, Sequence[str]]  # URLs, or URLs by the feature that they hold.
Parser = Callable[[Any], Any]
KEEP, SKIP = "keep", "skip"
_NAMED = re.compile(r"([^\W\d][\w.-]*)=(.+)")


@dataclass(frozen=True)
class Flag:
    """How an option is given.

    Attributes:
        name: Its flag without the dashes, where that is not its keyword.
        off: The help of a flag --no-NAME, which passes False.
        parse: Gives the value to hold, for any but None.
    """

    form: Literal["positional", "text", "number", "switch", "either"]
    help: str
    metavar: str = ""
    many: bool = False
    choices: tuple[str | int, ...] = ()
    name: str = ""
    off: str = ""
    parse: Parser | None = field(default=None, compare=False)

    def read(self, keyword: str, value: Any) -> Any:
        if self.parse is None and self.many:
            return as_list(value)
        if self.parse is not None and (value is not None or self.form == "positional"):
            value = self.parse(value)
        if self.choices and value not in (None, *self.choices):
            *others, last = map(repr, self.choices)
            raise UsageError(f"{option(keyword)} is {', '.join(others)} or {last}, not {value!r}.")
        return value


def positional(help: str, metavar: str, *, many: bool = False, parse: Parser = storage.locate) -> Any:
    """The field of a source's first argument, which tells where its data is."""
    return field(kw_only=False, metadata={Flag: Flag("positional", help, metavar, many, parse=parse)})


def flag(
    help: str,
    metavar: str = "",
    *,
    number: bool = False,
    many: bool = False,
    choices: tuple[str | int, ...] = (),
    name: str = "",
    off: str = "",
    parse: Parser | None = None,
) -> Any:
    """The field of an option with a value: text, or a whole `number`. One that takes `many` holds a list."""
    metavar = metavar or "|".join(map(str, choices))
    declared = Flag("number" if number else "text", help, metavar, many, choices, name, off, parse)
    return field(default=None, kw_only=True, metadata={Flag: declared})


def switch(help: str, *, either: bool = False) -> Any:
    """The field of an option that is off unless it is given. With `either` it is None, unless it is said either way."""
    declared = Flag("either" if either else "switch", help)
    return field(default=None if either else False, kw_only=True, metadata={Flag: declared})


class SourceOptions:
    """The base of a dataclass of options. A source inherits those that it shares with others, or hands on as a group.

    Attributes:
        flags: By keyword: the class's own, and then those of its bases.
    """

    flags: ClassVar[dict[str, Flag]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: value.metadata.get(Flag) for name, value in vars(cls).items() if isinstance(value, Field)}
        cls.flags = {keyword: declared for keyword, declared in own.items() if declared}
        for base in cls.__bases__:
            cls.flags |= getattr(base, "flags", {})
        lines = (f"        {keyword}: {declared.help}\n" for keyword, declared in cls.flags.items())
        cls.__doc__ = f"{(cls.__doc__ or '').rstrip()}\n\n    Args:\n{''.join(lines)}"

    def __post_init__(self) -> None:
        for keyword, declared in self.flags.items():
            setattr(self, keyword, declared.read(keyword, getattr(self, keyword)))

    @classmethod
    def of(cls, source: "SourceOptions") -> Self:
        """These options of a source that inherits them, apart from the source."""
        return cls(**{keyword: getattr(source, keyword) for keyword in cls.flags})

    @classmethod
    def from_command_line(cls, **given: Any) -> Self:
        """For a source to override, where its command takes a form that Python does not."""
        return cls(**given)

    def arguments(self) -> dict[str, Any]:
        """JSON by keyword, with None for each option that was not given."""
        arguments = {}
        for keyword, declared in self.flags.items():
            value = getattr(self, keyword)
            if isinstance(value, list | tuple):
                value = list(value) or None
            arguments[keyword] = (value or None) if declared.form == "switch" else value
        return arguments

    def given(self) -> dict[str, Any]:
        return {keyword: value for keyword, value in self.arguments().items() if value is not None}


def as_list(given: Any) -> list[Any]:
    """The values of an option that takes one or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def parse_places(paths: Path | Iterable[Path] | Mapping[str, Path | Iterable[Path]]) -> Places:
    """URLs, or URLs by feature where the paths are a dict or "NAME=PATH" strings."""
    if isinstance(paths, Mapping):
        if not paths:
            raise UsageError("No file was given.")
        return {name: as_urls(own) for name, own in paths.items()}
    given = as_list(paths)
    named = list(filter(None, map(_match_named, given)))
    if not named:
        return as_urls(given)
    if len(named) < len(given):
        raise UsageError(f"Give every file a name, as {named[0][0]} has, or none.")
    by_name: dict[str, list[str]] = {}
    for match in named:
        by_name.setdefault(match[1], []).append(storage.locate(match[2]))
    return by_name


def _match_named(path: Path) -> re.Match[str] | None:
    """A path that exists stays a path, and so does a glob such as label=*/*.parquet."""
    match = _NAMED.fullmatch(path) if isinstance(path, str) else None
    if match is None or os.path.exists(path) or (not storage.is_remote(match[2]) and matches(match[0])):
        return None
    return match


def _parse_size(size: int | str | Sequence[int]) -> tuple[int, int]:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if match := re.fullmatch(r"([1-9]\d*)(?:[xX,]([1-9]\d*))?", text):
        height, width = int(match[1]), int(match[2] or match[1])
        if height * width <= limits.PIXELS:
            return height, width
    raise UsageError(f"{option('resize')} is HEIGHTxWIDTH or one number, up to {limits.PIXELS:,} pixels, not {size!r}.")


@dataclass(kw_only=True, eq=False, repr=False)
class ImageOptions(SourceOptions):
    """How images are stored, for every source that may have some."""

    channels: int | None = flag("Give images this many channels.", number=True, choices=(1, 3, 4))
    resize: Parsed = flag("Store images at this size.", "HxW", parse=_parse_size)  # noqa: RUF009 (it makes a field)
    encoding: str | None = flag("Images: raw reads fastest, and jpeg is lossy.", choices=("raw", "png", "jpeg"))
    shorter_side: int | None = flag("Shrink larger images, keeping their proportions.", "N", number=True)
    pages: str | None = flag("What to take of a TIFF's pages.", choices=("first", "channels"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shorter_side is not None and (type(self.shorter_side) is not int or self.shorter_side < 1):
            raise UsageError(f"{option('shorter_side')} is a number of pixels from 1 up, not {self.shorter_side!r}.")
        if self.shorter_side is not None and self.resize is not None:
            raise UsageError(f"Pass {option('resize')} or {option('shorter_side')}, and not both.")
        if self.pages == "channels" and self.channels is not None:
            raise UsageError(
                f"With {option('pages', self.pages)}, the files tell the channels. Leave out {option('channels')}."
            )

    def require_unused(self) -> None:
        if given := list(map(option, ImageOptions.of(self).given())):
            raise UsageError(f"Options for images ({listing(given)}) apply to image files, and this source has none.")
