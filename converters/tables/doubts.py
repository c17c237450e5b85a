"""What the user is told of how one file was read."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Doubt:
    """What was assumed, and the options that settle it either way. Both are whole sentences."""

    assumed: str
    advice: str
    is_about_header: bool = False
    is_about_quotes: bool = False

    def __str__(self) -> str:
        return f"{self.assumed} {self.advice}"


@dataclass
class FileRemarks:
    """The notes on a file, and the doubts that become warnings."""

    notes: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)


def excerpt(text: str, most: int = 60) -> str:
    """A user's text, quoted, and short enough for a message."""
    return repr(text if len(text) <= most else text[: most - 3] + "...")
