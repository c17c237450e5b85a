"""What several NumPy files are to each other: stretches of one table, features side by side, or a record each.

Stacking their rows is the usual reading. Their names and shapes may hint at another, or rule it out.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from shardwright import storage
from shardwright.converters import own_splits
from shardwright.converters.source import Context
from shardwright.converters.tables import array_rows
from shardwright.converters.tables.array_rows import Group, Headers
from shardwright.converters.tables.npy import LONE, ArrayHeader
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, listing, option, spelled
from shardwright.format.resemblance import channel_axes

_STRETCH_WORD = re.compile(r"(?<![a-z])(part|shard|chunk|batch|block|fold|split)(e?s)?(?![a-z])|-of-\d", re.IGNORECASE)
_SAMPLE_WORD = re.compile(
    r"(?<![a-z])(sample|image|img|mask|patch|tile|scan|case|slice|volume|frame|clip|utt)(?![a-z])", re.IGNORECASE
)
_MANY_FILES = 10
_SMALLEST_SIDE = 8


def stem_of(url: str) -> str:
    return os.path.splitext(os.path.basename(url).removesuffix(".gz"))[0]


def groups_of(
    urls: Sequence[str], wanted: Wanted, context: Context, warnings: list[str], *, is_settled: bool
) -> list[Group]:
    """With `is_settled`, the user has said that the files' rows are to be stacked."""
    headers = {url: array_rows.headers_of(url) for url in urls}
    roles = _roles(urls) if all(LONE in own for own in headers.values()) else {}
    if context.own_splits and len(roles) > 1 and all(own_splits.splits_of_paths(urls)) and not is_settled:
        return array_rows.named_groups(roles, headers, wanted)
    groups = [group for url in urls for group in array_rows.groups_in_file(url, headers[url], wanted, context)]
    if len(urls) == 1:
        return groups
    advice = _side_by_side_advice(roles, headers)
    _require_stackable(groups, advice)
    if is_settled:
        return groups
    keep = f"{option('per_file', False)} if stacking is right"
    if advice is not None:
        files = listing(list(map(storage.shown, urls)), 4)
        warnings.append(f"Stacked the rows of {files} as one feature. {advice}, or pass {keep}.")
    elif _look_like_samples(urls, headers, groups):
        warnings.append(
            f"Cut each of the {len(urls):,} files into records along its first axis, though a file may be one sample. "
            f"Pass {option('per_file', True)} to make a record of each file, or {keep}."
        )
    return groups


def _roles(urls: Sequence[str]) -> dict[str, list[str]]:
    """The files by what their names say beside a split and numbers: x for x_train.npy, and for x/0.npy."""

    def role(name: str) -> str:
        split = own_splits.split_in(name)
        return re.sub(r"[\W_\d]+", "_", split.rest if split else name).strip("_")

    for names in (list(map(stem_of, urls)), [os.path.basename(os.path.dirname(url)) for url in urls]):
        roles: dict[str, list[str]] = {}
        for url, name in zip(urls, names, strict=True):
            roles.setdefault(role(name) or "data", []).append(url)
        if len(roles) > 1:
            return roles
    return {}


def _side_by_side_advice(roles: Mapping[str, Sequence[str]], headers: Mapping[str, Headers]) -> str | None:
    """How to make features of the files, if their lengths allow that."""
    lengths = {tuple(headers[url][LONE].shape[:1] for url in urls) for urls in roles.values()}
    if len(lengths) != 1 or len(roles) >= _MANY_FILES:
        return None
    patterns = {name: _as_pattern(urls) for name, urls in roles.items()}
    typed = " ".join(shlex.quote(f"{name}={pattern}") for name, pattern in patterns.items())
    return "To make features of them, side by side, name them: " + spelled(
        command_line=f"`shardwright convert table {typed}`", python=f"sw.Table({patterns!r})"
    )


def _as_pattern(urls: Sequence[str]) -> str:
    shown = list(map(storage.shown, urls))
    if len(shown) == 1:
        return shown[0]
    start = os.path.commonprefix(shown)  # noqa: RUF071 (a pattern may start in the middle of a name)
    end = os.path.commonprefix([path[len(start) :][::-1] for path in shown])[::-1]  # noqa: RUF071
    return f"{start}*{end}"


def _require_stackable(groups: Sequence[Group], side_by_side: str | None) -> None:
    """Rows of other ranks or kinds would be bad records, though nothing is wrong with them."""
    first: dict[str, array_rows.Member] = {}
    for member in (member for group in groups for member in group.members):
        other = first.setdefault(member.feature, member)
        if _form(other.header) != _form(member.header):
            advice = side_by_side or "Convert them apart, or name each as a feature, as in NAME=FILE"
            raise DataError(
                f"{storage.shown(other.url)} holds {other.header} and {storage.shown(member.url)} holds "
                f"{member.header}, so their rows cannot be stacked. {advice}."
            )


def _form(header: ArrayHeader) -> tuple[int, str]:
    kind = header.dtype.kind
    return len(header.shape), "number" if kind in "biufc" else kind


def _look_like_samples(urls: Sequence[str], headers: Mapping[str, Headers], groups: Sequence[Group]) -> bool:
    stems = list(map(stem_of, urls))
    are_splits = all(own_splits.split_in(stem) for stem in stems) and len(urls) < _MANY_FILES
    if are_splits or any(group.split for group in groups) or all(map(_STRETCH_WORD.search, stems)):
        return False
    arrays = [member.header for member in groups[0].members]
    if any(header.dtype.names for header in arrays):
        return False
    if any(not header.shape for header in headers[urls[0]].values()) or all(map(_SAMPLE_WORD.search, stems)):
        return True
    # Samples with a label each, as in x and y.
    if any(len(header.shape) == 1 for header in arrays) and any(len(header.shape) > 1 for header in arrays):
        return False
    row_shapes = {tuple(member.header.shape[1:] for member in group.members) for group in groups}
    return len(urls) >= _MANY_FILES or len(row_shapes) > 1 or any(_is_picture(header.shape) for header in arrays)


def _is_picture(shape: tuple[int, ...]) -> bool:
    """Whether a whole array is shaped like an image or a volume: its sides are of similar length."""
    axes = channel_axes(shape)
    sides = [size for axis, size in enumerate(shape) if axis not in axes[:1]]
    return len(sides) in (2, 3) and min(sides) >= _SMALLEST_SIDE and max(sides) <= 2 * min(sides)
