"""A dataset as Parquet files: one for each shard, named by its split as in train-00000-of-00004.parquet."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.parquet

from shardwright import storage
from shardwright.converters.stored import Address
from shardwright.errors import context
from shardwright.execution.runner import running
from shardwright.execution.session import report
from shardwright.format.arrow import arrow_schema, record_batch
from shardwright.format.manifest import Manifest
from shardwright.format.schema import Schema
from shardwright.interop.staging import ShardExport, shard_exports, whole_folder
from shardwright.pipelines.intact import intact_blocks

_ROW_GROUP_BYTES = 32 << 20
_OUR_FILE = re.compile(r"\w+-\d{5,}-of-\d{5,}\.parquet")


def export_parquet(dataset: str, output: str, workers: int | None = None) -> dict[str, int]:
    """Write a dataset, or DATASET:SPLIT, into a new or empty folder. Gives the records of each file, by its name."""
    address = Address.parse(dataset)
    manifest = Manifest.load(address.root)
    tasks = shard_exports(manifest, address.split, ".parquet")
    staging = whole_folder(output, _OUR_FILE)
    with running(workers, in_process="memory://" in dataset + output) as runner, staging as folder:
        runner.expect_bytes(sum(task.shard.bytes for task in tasks))
        write = partial(_write_file, root=address.root, schema=manifest.schema, folder=folder)
        runner.map("Exporting", write, tasks, [task.shard.records for task in tasks])
    return {task.name: task.shard.records for task in tasks}


def _write_file(task: ShardExport, root: str, schema: Schema, folder: str) -> None:
    with (
        storage.writer(storage.join(folder, task.name)) as file,
        pyarrow.parquet.ParquetWriter(file, arrow_schema(schema), write_page_checksum=True) as writer,
    ):
        held: list[pa.RecordBatch] = []
        for _, block in intact_blocks(root, task.shard, schema):
            with context(task.shard.path):
                held.append(record_batch(schema, block))
            if sum(batch.nbytes for batch in held) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(held))
                held.clear()
            report(len(block))
        if held:
            writer.write_table(pa.Table.from_batches(held))
