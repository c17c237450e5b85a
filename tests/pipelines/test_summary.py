"""What a conversion says back."""

from pathlib import Path

import numpy as np

import shardwright as sw
from support import cli, convert, noise, write_h5


def source(count=1003):
    return sw.HDF5(write_h5("a.h5", id=np.arange(count), x=noise(count, 50)))


def test_a_dry_run_prints_the_plan_and_writes_nothing():
    source(100)
    text = cli("convert", "hdf5", "a.h5", "-o", "out", "--splits", "a=90%,b=10%", "--shards", 2, "--dry-run").stdout
    assert "uint8[50]" in text
    assert "b  10 records in 2 shards" in text
    assert not Path("out").exists()


def test_a_conversion_ends_by_saying_how_it_read_the_source():
    records = [{"id": i, **dict.fromkeys("abcde", 0.5), "kind": "xy"[i % 2], "gap": i or None} for i in range(10)]
    schema = sw.Schema({"kind": sw.Feature("int64", classes=["x", "y"])}, partial=True)
    result = convert(sw.Records(records), schema=schema, splits="train=0.8,val=0.2", stratify=True)
    assert result.reading.splitlines() == [
        "One record is one of the given dicts, with:",
        "  id       int64",
        "  a ... e  5 features, each float64",
        "  kind     int64 label of 2 classes: x, y",
        "  gap      int64, with gaps",
        "Splits: train, val (drawn with seed 0, stratified by kind).",
    ]
