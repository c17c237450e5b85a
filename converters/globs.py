"""Globs over the paths of a folder: which paths they match, and what their wildcards stand for."""

import os
import re
from dataclasses import dataclass

from shardwright.converters.image_names import stem

_WILDCARD = re.compile(r"(\*\*/|(?<![^/])\*\*$|\*+|\?|\[[^]/]+\])")
_MEANINGS = {"**/": "((?:.*/)?)", "?": "([^/])"}


@dataclass(frozen=True)
class Glob:
    """`*` and `?` stay within one name, and `**/` is any number of folders.

    Real names hold brackets, so those match both themselves and one of the letters in them.

    Attributes:
        suffix_wildcards: How many of the wildcards are in the extension; None if the pattern spells no extension.
    """

    regex: re.Pattern[str]
    suffix_wildcards: int | None

    @classmethod
    def of(cls, pattern: str) -> "Glob":
        pieces = _WILDCARD.split(pattern)
        regex = re.escape(pieces[0])
        for wildcard, text in zip(pieces[1::2], pieces[2::2], strict=True):
            regex += _meaning(wildcard, is_recursive=os.path.basename(pattern) == "**") + re.escape(text)
        suffix = re.search(r"\.[^./]*$", pattern)
        return cls(re.compile(regex, re.DOTALL), len(_WILDCARD.findall(suffix[0])) if suffix else None)

    def matches(self, path: str) -> bool:
        return self.regex.fullmatch(path) is not None

    def key(self, path: str) -> str:
        """What the wildcards stand for in a path, without its extension."""
        match = self.regex.fullmatch(path)
        parts = [part.rstrip("/") for part in match.groups("")] if match else [path]
        if self.suffix_wildcards is None:
            return stem("/".join(filter(None, parts)))
        before_suffix = parts[: len(parts) - self.suffix_wildcards]
        return "/".join(filter(None, before_suffix or parts))


def _meaning(wildcard: str, *, is_recursive: bool) -> str:
    if wildcard == "**" and is_recursive:
        return "(.*)"
    if wildcard.startswith("["):
        return f"(?:{re.escape(wildcard)}|({_one_letter(wildcard[1:-1])}))"
    return _MEANINGS.get(wildcard, "([^/]*)")


def _one_letter(listed: str) -> str:
    """The regular expression for what stands between a glob's brackets."""
    is_negated = listed.startswith("!")
    members = []
    for low, high in re.findall(r"(.)(?:-(.))?", listed.removeprefix("!"), re.DOTALL):
        if not high:
            members.append(re.escape(low))
        elif low <= high:
            members.append(f"{re.escape(low)}-{re.escape(high)}")
    if is_negated:
        return f"[^/{''.join(members)}]"
    return f"[{''.join(members)}]" if members else "(?!)"
