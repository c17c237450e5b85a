"""`shardwright.convert`."""

import sys
from collections.abc import Sequence
from typing import Any

from shardwright import storage
from shardwright.converters.source import Source
from shardwright.errors import UsageError, printable
from shardwright.pipelines import job
from shardwright.pipelines.execution.runner import running
from shardwright.pipelines.options import Options, takes_options
from shardwright.pipelines.summary import Conversion
from shardwright.storage.paths import Path


@takes_options
def convert(
    source: Source,
    output: Path,
    *,
    workers: int | None = None,
    dask: str | None = None,
    beam_options: Sequence[str] = (),
    dry_run: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Conversion:
    """Write a source as sharded TFRecords. After a kill or a failure, the same call resumes.

    Args:
        source: The data, such as `sw.HDF5("a.h5")`, `sw.Table("a.csv")` or `sw.Records(dicts)`.
        output: The dataset's folder, or an s3:// or gs:// URL.
        workers: How many to run on this machine. By default one for each core, as far as there is memory.
        dask: The address of a Dask scheduler to run on.
        beam_options: Flags for Beam, such as "--runner=DataflowRunner".
        dry_run: Find the schema and the plan, and write nothing.
        quiet: Print neither progress nor how the source was read. The result has all of that.

    Keyword Args:
        split: The split to write: by default the source's own, or "train". A new name adds one to a dataset.
        splits: Shares by name, such as {"train": 0.9, "val": 0.1}. They divide the source's train, if it has others.
        split_at: In place of shares, the time at which each split after train starts, such as {"val": "2021-11-01"}.
        own_splits: False to pool the splits that the source has, and True to keep them where that is in doubt.
        split_column: A feature whose value is each record's split.
        split_by: A feature whose equal values stay in one split, or "none" if the records are independent whatever
            they look like. With `split_at`, the feature that holds the time.
        stratify: A feature whose values keep their shares in each split; True for the only label.
        ordered: Make `splits` consecutive ranges of each series, as for forecasting.
        shuffle: Store the records in a seeded, uniform order. By default image folders are, and gzip of sorted labels.
        seed: The seed of `splits` and `shuffle`.
        shards, shard_size: The number of shards of each split, or their size, such as "128MB".
        compression: "gzip" for smaller shards that mix less well and read more slowly.
        cast: Dtypes by feature. Floats may round; any other change of a value is a bad record.
        reshape: Shapes by feature, such as {"image": (28, 28, 1)}. Text such as "0 12 255" is read as numbers.
        kind: By feature, whether an array holds "boxes" or "points" that follow their image, or is a plain "array".
        schema: A `Schema`, or its file, that every record must fit. A partial one names only some features.
        skip_bad: How many bad records to set aside in a rejects file: a number, or a share such as "1%".
        strict: Change nothing on evidence: stop where a row would be skipped, spellings merged and the like.
        overwrite: Replace the dataset or, with `split`, that split.
        replace: Replace the splits that this call writes, and keep the others.
        append: Add the records to splits that may already exist, by the dataset's rules for splits and groups.
        again: Append the records even if the dataset has them already.
        new_classes: Give class names that the dataset lacks the next ids.

    Returns:
        What was written. Print it for a summary.

    Raises:
        DataError: The source cannot be read, or has more bad records than `skip_bad` allows.
        UsageError: The options are wrong, or `output` holds a split that they neither replace nor add to.
        AmbiguityError: The source can be read or split in several ways. The message has the options for each.
    """
    if not isinstance(source, Source):
        raise UsageError(
            f"Expected a source such as HDF5(path), Table(path) or Records(dicts), found a {type(source).__name__}."
        )
    settled = Options.for_source(source, options)
    in_process = "memory://" in f"{output}{source!r}"  # No other process sees that file system.
    with running(workers, dask, beam_options, quiet=quiet, in_process=in_process) as runner, storage.explained():
        run = job.dry_run if dry_run else job.run
        result = run(source, storage.locate(output), settled, runner)
    if not quiet:
        print(printable(result.reading), file=sys.stderr)
    return result
