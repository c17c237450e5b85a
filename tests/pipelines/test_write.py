"""Bad records are counted and set aside, and the others written."""

import json
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import (
    advised,
    cli,
    convert,
    ids,
    manifest,
    noise,
    put,
    write_h5,
)

THREE = {"train": 0.7, "val": 0.2, "test": 0.1}


def source(count=1003):
    return sw.HDF5(write_h5("a.h5", id=np.arange(count), x=noise(count, 50)))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_records_in_are_written_or_rejected_and_others_keep_their_split(is_shuffled):
    options = {"splits": THREE, "shards": 4, "shuffle": is_shuffled}
    schema = sw.Schema({"id": sw.Feature("int64", min=10), "x": sw.Feature("uint8", (50,))})
    for budget in (0, 9, "0.9%"):
        with pytest.raises(sw.DataError, match="record 0: feature 'id': expected at least 10, found 0"):
            convert(source(1000), schema=schema, skip_bad=budget, **options)
    result = convert(source(1000), schema=schema, skip_bad="1%", **options)
    rejects = list(map(json.loads, Path(result.rejects).read_text().splitlines()))
    assert [reject["origin"] for reject in rejects] == [f"a.h5, record {i}" for i in range(10)]
    assert (result.records, result.rejected, manifest()["writes"][0]["records"]) == (990, 10, 1000)
    convert(source(1000), "all", **options)
    assert ids(split="val") == [i for i in ids("all", "val") if i >= 10]


def test_an_error_that_is_kept_does_not_keep_the_source_open():
    schema = sw.Schema({"id": sw.Feature("int64", min=10)}, partial=True)
    with pytest.raises(sw.DataError) as kept:
        convert(source(100), schema=schema, workers=1)
    assert convert(source(200)).records == 200  # HDF5 would refuse to write a file that is open.
    assert "expected at least 10" in str(kept.value)


def test_the_advice_to_skip_bad_records_keeps_all_the_others():
    command = ["convert", "table", put("a.csv", "id,x\n0,1\n1\n2,3\n3,4\n4,5\n"), "-o", "out"]
    cli(*command, *advised(cli(*command, status=1).stderr, "--skip-bad"))
    assert ids() == [0, 2, 3, 4]
