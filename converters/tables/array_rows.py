"""NumPy files whose first axis counts records.

A *group* is arrays of one length that stand side by side: those of an .npz file, of one split in it, or of files that
the user named as features. The driver forms the groups from the headers, and a task streams each.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from shardwright import storage
from shardwright.blocks.columns import Block, block_bytes
from shardwright.converters import own_splits
from shardwright.converters.source import Context, LeftOut
from shardwright.converters.tables import npy
from shardwright.converters.tables.doubts import Doubt
from shardwright.converters.tables.files import reading
from shardwright.converters.tables.findings import TableBlock
from shardwright.converters.tables.npy import ArrayHeader
from shardwright.converters.tables.tasks import NumberedBlock, SpooledTable, Target
from shardwright.converters.tables.wanted import Wanted
from shardwright.errors import DataError, listing, option

Headers = Mapping[str, ArrayHeader]
_ROW_OVERHEAD = 32
_SPARSE_MEMBERS = frozenset({"data", "format", "shape"})


@dataclass(frozen=True)
class Member:
    """An array in a file, and the feature that it becomes."""

    url: str
    name: str
    feature: str
    header: ArrayHeader


@dataclass
class Group:
    members: list[Member]
    split: str | None = None
    left_out: list[LeftOut] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    @property
    def count(self) -> int:
        return self.members[0].header.shape[0]

    @property
    def urls(self) -> list[str]:
        return list(dict.fromkeys(member.url for member in self.members))


@dataclass(frozen=True)
class ArraysTask:
    members: list[Member]
    target: Target
    wanted: Wanted


def headers_of(url: str) -> dict[str, ArrayHeader]:
    with reading(url), npy.open_arrays(url) as arrays:
        return {name: array.header for name, array in arrays.items()}


def groups_in_file(url: str, headers: Headers, wanted: Wanted, context: Context) -> list[Group]:
    members = [Member(url, name, npy.feature_name(name, header), header) for name, header in headers.items()]
    with reading(url):
        if wanted.columns is None and headers.keys() >= _SPARSE_MEMBERS:
            raise DataError(
                "it is a SciPy sparse matrix, whose arrays have no row for each record. Save it as a plain array, "
                "with np.save(NAME, scipy.sparse.load_npz(FILE).toarray())."
            )
        named = {member.name: own_splits.split_in(member.name) for member in members}
        splits = own_splits.in_order(name.split for name in named.values() if name)
        if context.own_splits and splits:
            return _groups_by_split(members, named, splits, wanted)
        group = _group(members, wanted)
    in_splits = sum(member.header.size for member in members if named[member.name])
    is_mostly_splits = 2 * in_splits > sum(member.header.size for member in members)
    if context.own_splits is None and len(splits) > 1 and is_mostly_splits and wanted.columns is None:
        taken = listing([member.name for member in group.members])
        group.doubts.append(
            Doubt(
                f"Its arrays are named like splits ({listing(splits)}), and each record has a row of {taken}.",
                f"Pass {option('own_splits', True)} to make those splits, or {option('own_splits', False)}.",
            )
        )
    return [group]


def _groups_by_split(
    members: Sequence[Member], named: Mapping[str, own_splits.SplitName | None], splits: Sequence[str], wanted: Wanted
) -> list[Group]:
    by_split: dict[str, list[Member]] = {split: [] for split in splits}
    left_out = []
    for member in members:
        name = named[member.name]
        if name is not None:
            by_split[name.split].append(Member(member.url, member.name, name.rest or "data", member.header))
        elif wanted.takes(member.feature):
            left_out.append(LeftOut(member.name, "its name has no split", member.header.size))
    groups = [_group(own, wanted, split) for split, own in by_split.items()]
    groups[0].left_out += left_out
    return groups


def _group(members: Sequence[Member], wanted: Wanted, split: str | None = None) -> Group:
    """The arrays that share the likeliest sample axis."""
    members = [member for member in members if member.name == npy.LONE or wanted.takes(member.feature)]
    # A long axis of wide rows is likelier than a longer one of single numbers, though not in proportion.
    weights: Counter[int] = Counter()
    for member in members:
        npy.require_plain(member.name, member.header)
        if member.header.shape:
            length = member.header.shape[0]
            weights[length] += length * max(1, round(member.header.row_bytes ** (1 / 3)))
    if not weights:
        raise DataError(
            "it has no array with a sample axis among those chosen. "
            f"If it is one record, pass {option('per_file', True)}."
        )
    count = weights.most_common(1)[0][0]
    others = [member for member in members if member.header.shape[:1] != (count,)]
    if others and wanted.columns:
        names = listing([member.name for member in others])
        raise DataError(f"{names} does not have {count:,} rows like the other chosen arrays.")
    reason = f"the first axis is not {count:,} long"
    left_out = [
        LeftOut(member.name, reason, member.header.size, f"{option('features', [member.feature])} takes that alone.")
        for member in others
    ]
    return Group([member for member in members if member not in others], split, left_out)


def named_groups(files: Mapping[str, Sequence[str]], headers: Mapping[str, Headers], wanted: Wanted) -> list[Group]:
    """Files as features, side by side. The first files of all names make a group, then the second ones."""
    if len({len(urls) for urls in files.values()}) > 1:
        numbers = listing([f"{name} has {len(urls):,}" for name, urls in files.items()])
        raise DataError(f"Each name needs as many files as the others: {numbers}.")
    groups = []
    for urls in zip(*files.values(), strict=True):
        members = []
        for name, url in zip(files, urls, strict=True):
            for own, header in headers[url].items():
                member = Member(url, own, name if len(headers[url]) == 1 else f"{name}/{own}", header)
                if wanted.takes(member.feature):
                    with reading(url):
                        npy.require_plain(own, header)
                    members.append(member)
        _require_one_length(members)
        groups.append(Group(members))
    return groups


def _require_one_length(members: Sequence[Member]) -> None:
    lengths = {member.header.shape[:1] for member in members}
    if len(lengths) != 1 or () in lengths:
        arrays = listing([f"{storage.shown(member.url)} is {member.header}" for member in members])
        raise DataError(f"Arrays that stand side by side need first axes of one length: {arrays or 'none is chosen'}.")


def spool_groups(
    groups: Sequence[Group], targets: Mapping[str, Target], wanted: Wanted, context: Context
) -> list[SpooledTable]:
    tasks = []
    for index, group in enumerate(groups):
        first = targets[group.urls[0]]
        shown = " and ".join(map(storage.shown, group.urls))
        if group.split is not None and group.members[0].name != npy.LONE:
            shown += f" ({group.split})"
        tasks.append(ArraysTask(group.members, Target(f"{first.scratch}-{index}", shown, first.constants), wanted))
    tables = []
    for group, task, blocks in zip(groups, tasks, context.map("Reading", _spool, tasks), strict=True):
        table = SpooledTable(group.urls[0], task.target.shown, blocks, left_out=group.left_out, split=group.split)
        table.remarks.doubts += group.doubts
        tables.append(table)
    return tables


def _spool(task: ArraysTask) -> list[TableBlock]:
    return task.target.save(_blocks(task), task.wanted)


def _blocks(task: ArraysTask) -> Iterator[NumberedBlock]:
    count, row_bytes = task.members[0].header.shape[0], sum(member.header.row_bytes for member in task.members)
    with ExitStack() as stack:
        opened = {}
        for url in dict.fromkeys(member.url for member in task.members):
            with reading(url):
                npy.require_small(row_bytes)
                opened[url] = stack.enter_context(npy.open_arrays(url))
        step = max(1, block_bytes(len(task.members)) // (row_bytes + _ROW_OVERHEAD))
        for start in range(0, count, step):
            stop, columns = min(count, start + step), {}
            for member in task.members:
                with reading(member.url):
                    array = opened[member.url][member.name]
                    for name, rows in npy.leaves(member.feature, array.rows(start, stop), task.wanted):
                        columns[name] = npy.column_of(rows)
                    if stop == count:
                        array.require_end()
            yield NumberedBlock(Block(np.arange(stop - start), columns), "index", np.arange(start, stop))
