"""`shardwright.convert`."""

import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from shardwright import storage
from shardwright.converters.source import Source
from shardwright.errors import UsageError, printable
from shardwright.execution.progress import progress_bar
from shardwright.execution.runner import Runner
from shardwright.format.schema import Schema, as_schema
from shardwright.pipelines import job
from shardwright.pipelines.options import Options, parse_casts, parse_shares
from shardwright.pipelines.result import Conversion
from shardwright.storage.paths import Path, parse_size


def convert(
    source: Source,
    output: Path,
    *,
    split: str | None = None,
    splits: Mapping[str, float] | str | None = None,
    own_splits: bool | None = None,
    split_by: str | None = None,
    stratify: str | bool | None = None,
    shuffle: bool | None = None,
    seed: int = 0,
    shards: int | None = None,
    shard_size: int | str | None = None,
    compression: str | None = None,
    cast: Mapping[str, Any] | Sequence[str] | None = None,
    schema: Schema | Path | None = None,
    skip_bad: int | str = 0,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    beam_options: Sequence[str] = (),
    dry_run: bool = False,
    quiet: bool = False,
) -> Conversion:
    """Write a source as sharded TFRecords. After a kill or a failure, the same call resumes.

    Args:
        split: The split to write; "train" by default. A new name adds a split to an existing dataset.
        splits: Shares by name, such as {"train": 0.9, "val": 0.1}. Counts are exact, and members seeded.
        split_by: A feature whose equal values stay in one split. Counts are then approximate.
        stratify: A feature whose values keep their shares in each split; True for the only label.
        shuffle: Store the records in a seeded, uniform order. By default only image folders are.
        shards, shard_size: The number of shards of each split, or their size, such as "128MB".
        compression: "gzip" for smaller shards that mix less well and read more slowly.
        cast: Dtypes by feature. Floats may round; any other change of a value is a bad record.
        schema: A `Schema`, or its file, that every record must fit.
        skip_bad: How many bad records to set aside in a rejects file: a number, or a share such as "1%".
        overwrite: Replace the dataset or, with `split`, that split.
        append: Add the records to splits that may already exist.
        workers: The threads of the embedded runner; all cores by default.
        dask: The address of a Dask scheduler to run on.
        beam_options: Flags for Beam, such as "--runner=DataflowRunner".
        dry_run: Find the schema and the plan, and write nothing.
        quiet: Print no progress bar and no notes to stderr.
    """
    if not isinstance(source, Source):
        raise UsageError(
            f"Expected a source such as HDF5(path), Table(path) or Records(dicts), found a {type(source).__name__}."
        )
    options = Options(
        split=split,
        splits=None if splits is None else parse_shares(splits),
        split_by=split_by,
        stratify=stratify,
        shuffle=source.shuffles_by_default if shuffle is None else bool(shuffle),
        seed=operator.index(seed),
        shards=shards,
        shard_size=None if shard_size is None else parse_size(shard_size, "--shard-size"),
        compression=(compression or "none").lower(),
        cast=parse_casts(cast),
        schema=source.schema if schema is None else as_schema(schema),
        skip_bad=skip_bad or 0,
        overwrite=overwrite,
        append=append,
        own_splits=own_splits,
        strict=strict,
    )
    with progress_bar(quiet) as progress, storage.explained():
        runner = Runner(workers, dask, beam_options, progress)
        result = (job.dry_run if dry_run else job.run)(source, storage.locate(output), options, runner)
    for note in () if quiet else result.notes:
        print(printable(note), file=sys.stderr)
    for warning in () if quiet else result.warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    return result
