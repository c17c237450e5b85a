"""What the user says about how a table was saved. None stands for "find it out"."""

import codecs
from dataclasses import dataclass

from shardwright.converters.tables.syntax import NAMED_DELIMITERS, QUOTINGS
from shardwright.errors import UsageError, option, unknown

KEEP, SKIP = "keep", "skip"
NO_COMMENTS = "none"


@dataclass(frozen=True)
class TextOptions:
    """The options for text files and workbooks, under the names of `Table`'s keywords."""

    delimiter: str | None = None
    header_row: int | None = None
    text_encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    quoting: str | None = None
    comment: str | None = None
    skip_first: int | None = None
    skip_last: int | None = None
    pad_rows: bool | None = None
    empty_rows: str | None = None
    repeated_headers: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not _is_delimiter(self.delimiter):
            raise UsageError(
                f"{option('delimiter')} is one character, such as ';', or 'tab', 'whitespace', '::' or 'none', "
                f"not {self.delimiter!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"{option('decimal')} is '.' or ',', not {self.decimal!r}.")
        if self.header_row is not None and self.header_row < 0:
            raise UsageError(f"{option('header_row')} counts from 1, with 0 for no header.")
        if self.quoting not in (None, *QUOTINGS):
            raise unknown("quoting", self.quoting, QUOTINGS)
        if self.comment == "":
            raise UsageError(f"{option('comment')} is what a comment line starts with, or {NO_COMMENTS!r}.")
        for keyword, count in (("skip_first", self.skip_first), ("skip_last", self.skip_last)):
            if count is not None and count < 0:
                raise UsageError(f"{option(keyword)} is a number of rows, not {count}.")
        for keyword, choice in (("empty_rows", self.empty_rows), ("repeated_headers", self.repeated_headers)):
            if choice not in (None, KEEP, SKIP):
                raise UsageError(f"{option(keyword)} is {KEEP!r} or {SKIP!r}, not {choice!r}.")
        try:
            codecs.lookup(self.text_encoding or "utf-8")
        except LookupError:
            usual = ["utf-8", "utf-16", "cp1252", "latin-1", "shift_jis"]
            raise unknown("text encoding", self.text_encoding, usual) from None


def _is_delimiter(text: str) -> bool:
    return text in NAMED_DELIMITERS or (len(text) == 1 and text.isascii() and text not in '"\r\n')
