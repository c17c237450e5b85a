"""What is fuzzed: seeds, the files among them that are changed, and what is then done with them.

An action is a command line, or one of `IN_PYTHON`. It gives what it read, so that a case can be compared with the seed.
"""

import hashlib
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import pyarrow.feather

import shardwright as sw
from fuzz import seeds
from shardwright.cli import main
from shardwright.format.manifest import Manifest


class Refused(Exception):
    """A command has ended with a message and a status other than 0, which is a right answer to damage."""


@dataclass(frozen=True)
class Target:
    """`changed` is a glob."""

    write: Callable[[], None]
    actions: Sequence[str]
    changed: str = "**/*"


def _convert(command: str, *variants: str) -> list[str]:
    flags = ["", "--skip-bad 100%", *variants]
    return [f"convert {command} {each} -o out --workers 1" for each in flags]


def _table(write: Callable[[str], None], name: str) -> Target:
    return Target(partial(write, name), _convert(f"table {name}", "--label label"))


def _bare(path: str) -> list[str]:
    return [f"inspect {path} --head 3", f"validate {path} --workers 1", f"adopt {path} -o out --workers 1"]


_ON_DATASETS = [
    "open",
    "columns",
    "numpy",
    "inspect data --head 2",
    "inspect data --html page.html",
    "inspect data --json",
    "inspect data --snippet",
    "diff data data",
    "validate data --workers 1",
    "convert dataset data -o out --workers 1",
    "convert dataset data -o out --splits train=0.5,val=0.5 --no-own-splits --split-by none --compression gzip"
    " --workers 1",
    "export parquet data -o tables --workers 1",
    "delete data --where id=1 --missing-ok --workers 1",
    "repair data --workers 1",
]
_WITH_SOURCE = [*_ON_DATASETS, "validate data --against-source --workers 1"]
_APPEND = "convert table a.npz -o data --append --workers 1"
_NETCDF, _MAT = _convert("hdf5 a.nc", "--per-file"), _convert("hdf5 a.mat", "--per-file", "--feature s")
_WITH_SCHEMA = [
    "validate data --schema {} --workers 1",
    *_convert("table a.jsonl --label label --skip-bad 1 --schema {}"),
]

TARGETS = {
    "hdf5": Target(seeds.hdf5, _convert("hdf5 a.h5", "--per-file", "--label label")),
    "hdf5-groups": Target(seeds.hdf5_groups, _convert("hdf5 a.h5 --per-group *", "--axis 0")),
    "anndata": Target(seeds.anndata, _convert("hdf5 a.h5")),
    "netcdf3": Target(partial(seeds.netcdf, "NETCDF3_CLASSIC"), _NETCDF),
    "netcdf4": Target(partial(seeds.netcdf, "NETCDF4"), _NETCDF),
    "mat5": Target(seeds.mat, _MAT),
    "mat7": Target(partial(seeds.mat, compressed=True), _MAT),
    "mat73": Target(seeds.mat73, _MAT),
    "npy": Target(seeds.npy, _convert("table x=x.npy y=y.npy z=z.npy")),
    "npz": Target(seeds.npz, _convert("table a.npz", "--per-file")),
    **{suffix: _table(seeds.text_table, f"a.{suffix}") for suffix in ("csv", "tsv", "csv.gz", "jsonl", "jsonl.gz")},
    **{suffix: _table(seeds.workbook, f"a.{suffix}") for suffix in ("xlsx", "xls", "ods")},
    "parquet": Target(seeds.parquet, _convert("table a.parquet")),
    "arrow": Target(seeds.arrow, ["arrow"]),
    "images": Target(seeds.images, _convert("images in", "--resize 4x4", "--tiles 4")),
    "deep-images": Target(seeds.deep_images, _convert("images in", "--resize 4x4")),
    "pairs": Target(seeds.pairs, _convert("pairs image=x mask=y --mask mask")),
    "labels-csv": Target(seeds.label_table, _convert("images in --labels labels.csv"), "*.csv"),
    "labels-jsonl": Target(seeds.label_table, _convert("images in --labels labels.jsonl --multi-label"), "*.jsonl"),
    **{
        f"lmdb-{form}": Target(partial(seeds.database, form), _convert("lmdb a.lmdb --channel-order bgr"))
        for form in ("datum", "tensors", "images")
    },
    "coco": Target(seeds.coco, _convert("detection in"), "**/*.json"),
    "voc": Target(seeds.voc, _convert("detection in --first-pixel 0"), "in/[AI]*/**/*"),
    "yolo": Target(seeds.yolo, _convert("detection in"), "**/*.[ty]*"),
    "examples": Target(seeds.examples, _bare("a.tfrecord")),
    "sequence-examples": Target(seeds.sequence_examples, _bare("a.tfrecord")),
    "object-examples": Target(seeds.object_examples, _bare("in")),
    "tfds": Target(seeds.tfds, _bare("in")),
    "schema-json": Target(seeds.schemas, [each.format("schema.json") for each in _WITH_SCHEMA], "schema.json"),
    "schema-pbtxt": Target(seeds.schemas, [each.format("schema.pbtxt") for each in _WITH_SCHEMA], "schema.pbtxt"),
    "dataset-table": Target(seeds.table_dataset, _WITH_SOURCE, "data/**/*"),
    "dataset-gzip": Target(partial(seeds.table_dataset, compression="gzip"), _WITH_SOURCE, "data/**/*"),
    "dataset-arrays": Target(seeds.array_dataset, [*_WITH_SOURCE, _APPEND], "data/**/*"),
    "dataset-boxes": Target(seeds.box_dataset, _ON_DATASETS, "data/**/*"),
    "manifest-table": Target(seeds.table_dataset, _WITH_SOURCE, "data/manifest.json"),
    "manifest-arrays": Target(seeds.array_dataset, [*_WITH_SOURCE, _APPEND], "data/manifest.json"),
    "manifest-boxes": Target(seeds.box_dataset, _ON_DATASETS, "data/manifest.json"),
}


def _records() -> Any:
    return [dict(record) for record in sw.open("data", "train")]


def _columns() -> Any:
    data = sw.open("data", "train")
    return data.column("id"), data.to_arrow().to_pydict(), data[-1], data.statistics


def _batches() -> Any:
    return list(sw.Reader("data", "train", batch_size=2, training=False).numpy())


def _arrow_table() -> Any:
    """An Arrow table is a source only in memory, so what Arrow itself finds invalid never reaches shardwright."""
    try:
        table = pyarrow.feather.read_table("a.arrow")
        table.validate(full=True)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise Refused from error
    sw.convert(sw.Table(table), "data", workers=1, quiet=True)
    return _records()


IN_PYTHON = {"open": _records, "columns": _columns, "numpy": _batches, "arrow": _arrow_table}


def act(action: str) -> str:
    """A digest of what the action has read or written. Raises `Refused` or `sw.Error` for a clean refusal."""
    if action in IN_PYTHON:
        return _digest(IN_PYTHON[action]())
    try:
        status = main(shlex.split(action), standalone_mode=False)
    except SystemExit as end:
        status = end.code
    except click.UsageError as error:
        raise AssertionError("The action is no valid command.") from error
    if status:
        raise Refused
    command = action.split()[0]
    if command in ("validate", "repair"):  # After these, a dataset must be whole.
        return _digest({str(path): path.read_bytes() for path in sorted(Path("data").rglob("*-g*"))})
    if "-o out" not in action:
        return _digest(_records()) if command == "delete" else ""
    try:
        splits = Manifest.load(str(Path("out").absolute())).splits
        return _digest([[dict(record) for record in sw.open("out", split)] for split in splits])
    except sw.Error as error:
        if command == "adopt" or action.startswith("convert dataset"):  # These need not decode what they take.
            raise
        raise AssertionError("What was written cannot be read.") from error


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
