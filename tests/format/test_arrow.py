"""Stored values as Arrow's, held to what NumPy says of them."""

import datetime
import json
import os

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.format.arrow import to_arrow_schema, to_record_batch
from shardwright.format.manifest import Manifest
from shardwright.format.shard_reading import read_blocks
from support import convert, image_bytes, noise


def table_of(records, images=(), **options):
    convert(sw.Records(records, images=list(images)), **options)
    root = os.path.abspath("out")
    manifest = Manifest.load(root)
    blocks = read_blocks(root, manifest.shards[0], manifest.schema)
    batches = [to_record_batch(manifest.schema, block) for block in blocks]
    table = pa.Table.from_batches(batches, to_arrow_schema(manifest.schema))
    table.validate(full=True)
    return table


def test_every_shape_becomes_lists_and_every_gap_a_null():
    columns = {
        "scalar": [np.uint64(2**64 - 1), None, np.uint64(0)],
        "flag": [np.True_, np.False_, None],
        "half": [np.float16(0.1)] * 3,
        "fixed": [noise(2, 3), None, noise(2, 3, seed=1)],
        "ragged": [noise(1, 2), noise(3, 1), noise(2, 0)],
        "list": [np.zeros(0, np.int32), None, np.int32([1, 2])],
        "words": [np.array(["é", ""], object), np.array(["c"], object), None],
        "never": [np.zeros(0, np.float32)] * 3,
    }
    table = table_of([{name: values[row] for name, values in columns.items()} for row in range(3)])
    for name, values in columns.items():
        assert table[name].to_pylist() == [None if value is None else value.tolist() for value in values], name


def test_a_wider_type_stands_in_for_one_that_arrow_lacks():
    record = {
        "brain": np.array([1.5, 3e38], ml_dtypes.bfloat16),
        "complex": np.complex64([1 + 2j, 3j]),
        "month": np.datetime64("2024-02"),
        "hour": np.datetime64("2024-02-03T04"),
        "days": np.array([2, "NaT"], "timedelta64[D]"),
        "years": np.timedelta64(3, "Y"),
    }
    assert table_of([record]).to_pylist() == [
        {
            "brain": record["brain"].astype(float).tolist(),
            "complex": [[1, 2], [0, 3]],
            "month": datetime.date(2024, 2, 1),
            "hour": datetime.datetime(2024, 2, 3, 4),
            "days": [datetime.timedelta(2), None],
            "years": 3,
        }
    ]


@pytest.mark.parametrize("unit", "Dh")
def test_a_time_that_would_wrap_around_is_refused(unit):
    with pytest.raises(sw.DataError, match=r"Feature 'when': .* beyond the times"):
        table_of([{"when": np.datetime64(2**60, unit)}])


def test_images_stay_files_and_labels_keep_their_names():
    file = image_bytes(noise(4, 4, 3))
    schema = sw.Schema({"label": sw.Feature("int64", classes=["b", "a"])}, partial=True)
    table = table_of([{"image": file, "label": "a"}, {"image": None, "label": "b"}], ["image"], schema=schema)
    assert table.to_pydict() == {"image": [{"bytes": file, "path": None}, None], "label": [1, 0]}
    assert json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"] == ["b", "a"]
