"""Every real table reads back equal to an independent oracle, with no question."""

import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from support import SHARED, assert_same, column, convert


def files(kind):
    return pytest.mark.parametrize("path", sorted((SHARED / "tabular" / kind).glob("*")), ids=lambda path: path.name)


def records_of(path):
    convert(sw.Table(path))
    return list(sw.open("out"))


@files("csv")
def test_a_real_csv_file_reads_as_the_csv_module_reads_it(path):
    with open(path, newline="") as file:
        for record, row in zip(records_of(path), csv.DictReader(file), strict=True):
            assert list(record) == list(row)
            for value, cell in zip(record.values(), row.values(), strict=True):
                if value is None or isinstance(value, str):
                    assert (value or "") == cell
                else:
                    assert float(str(value)) == float(cell)


@files("jsonl")
def test_real_json_lines_read_as_the_json_module_reads_them(path):
    assert records_of(path) == list(map(json.loads, path.read_text().splitlines()))


@files("npz")
def test_a_real_npz_file_reads_as_numpy_reads_it(path):
    records = records_of(path)
    for name, array in np.load(path).items():
        assert_same(np.stack([record[name] for record in records]), array)


@pytest.mark.slow
@files("parquet")
def test_a_real_parquet_file_reads_as_arrow_reads_it(path):
    if path.name == "nested_lists.snappy.parquet":
        assert records_of(path) == pq.read_table(path).to_pylist()
        return
    records, schema = records_of(path), sw.open("out").schema
    table = pq.read_table(path).flatten()
    assert list(schema) == [name.replace(".", "/") for name in table.column_names]
    for name, array in zip(schema, table.columns, strict=True):
        if schema[name].dtype.startswith("datetime"):
            array = array.cast("int64")
        expected = [float(value) if "decimal" in str(array.type) else value for value in array.to_pylist()]
        np.testing.assert_equal(column(records, name), expected)
