import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.converters import descriptions
from support import column, convert, manifest, stored
from support.tables import contents


def test_a_data_frame_keeps_its_types_its_gaps_and_a_named_index():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int16"),
            0: np.array([0.5, 0.25], np.float32),
            "code": ["007", None],
            "kind": pd.Categorical(["b", "a"]),
            "at": np.array(["2024-01-01T10:00", "NaT"], "datetime64[s]"),
            "vector": [np.array([1, 2]), np.array([3, 4])],
        },
        index=pd.Index([7, 9], name="id"),
    )
    assert contents(stored(sw.Table(frame, label="kind"))) == {
        "id": ("int64", [7, 9]),
        "n": ("int16", [1, None]),
        "0": ("float32", [0.5, 0.25]),
        "code": ("text", ["007", None]),
        "kind": ("int64", [1, 0]),
        "at": ("datetime64[s]", [datetime.datetime(2024, 1, 1, 10), None]),
        "vector": ("int64", [[1, 2], [3, 4]]),
    }


def test_a_table_in_memory_is_not_on_record_and_can_be_given_to_validate():
    table = pa.concat_tables([pa.table({"x": [1, 2]}), pa.table({"x": [3]})])
    assert column(stored(sw.Table(table)), "x") == [1, 2, 3]
    assert not descriptions.is_on_record(manifest()["writes"][0]["source"])
    assert sw.validate("out", against_source=sw.Table(table)).ok
    assert not sw.validate("out", against_source=sw.Table(pa.table({"x": [1, 2, 4]}))).ok


def test_row_numbers_are_no_column_and_a_column_of_mixed_types_is_named():
    frame = pd.DataFrame({"x": [1, 2, 3], "mixed": [1, "a", 2.5]}).iloc[[2, 0]]
    assert list(stored(sw.Table(frame[["x"]]))) == [{"x": 3}, {"x": 1}]
    with pytest.raises(sw.DataError, match="Column 'mixed' has values that cannot share a column"):
        convert(sw.Table(pd.DataFrame({"mixed": [1, "a"]})), "other")
