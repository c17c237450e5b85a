import datetime
import decimal
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardwright as sw
from shardwright.converters.source import Context, Rows
from support import assert_same, cli, column, convert, flip_bit, image_bytes, noise, put, stored
from support.tables import answers, contents, read, said


def test_parquet_types():
    moment = datetime.datetime(2024, 1, 1, 12)
    arrays = {
        "n": (pa.array([1, None], pa.int16()), "int16", [1, None]),
        "f": (pa.array([0.5, 0.25]), "float64", [0.5, 0.25]),
        "d": (pa.array([decimal.Decimal("1.10"), None]), "float64", [1.1, None]),
        "long": (pa.array([decimal.Decimal("1.00000000000000001")] * 2), "text", ["1.00000000000000001"] * 2),
        "at": (pa.array([moment, None], pa.timestamp("ms", "Europe/Paris")), "datetime64[ms]", [moment, None]),
        "clock": (pa.array([datetime.time(0, 1)] * 2), "timedelta64[us]", [datetime.timedelta(minutes=1)] * 2),
        "kind": (pa.array(["a", "a"]).dictionary_encode(), "text", ["a", "a"]),
        "list": (pa.array([[], None], pa.list_(pa.int8())), "int8", [[], None]),
        "fixed": (pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)), "float32", [[1, 2], [3, 4]]),
    }
    extra = {"s": pa.array([{"a": True}, None]), "m": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int64()))}
    pq.write_table(
        pa.table({name: array for name, (array, *_) in arrays.items()} | extra), "a.parquet", row_group_size=1
    )
    nested = {"s/a": ("bool", [True, None]), "m/key": ("text", [["k"], []]), "m/value": ("int64", [[1], []])}
    assert (
        contents(stored(sw.Table("a.parquet"))) == {name: tuple(rest) for name, (_, *rest) in arrays.items()} | nested
    )


def test_a_list_that_fits_no_array_is_kept_as_json():
    chat = [{"role": "user", "content": "hi", "name": None}, {"role": "bot", "content": None, "name": None}]
    columns = {"x": [[[1], [2, 3]], [[4]]], "chat": [chat[:1], chat], "plain": [chat[:1]] * 2}
    pq.write_table(pa.table(columns), "a.parquet", row_group_size=1)
    data = stored(sw.Table("a.parquet"))
    assert [column(data, name) for name in ("x", "chat", "plain/content")] == [
        columns["x"],
        columns["chat"],
        [["hi"]] * 2,
    ]


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)


WRITERS = pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather, write_stream])


@WRITERS
def test_tensors_keep_their_shape_and_periods_are_times(write):
    tensors = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    turned = pa.FixedShapeTensorArray.from_numpy_ndarray(tensors.transpose(0, 2, 1))
    periods = {freq: pd.period_range("2021-03-10", periods=2, freq=freq) for freq in ("M", "Q", "Y", "W", "D", "h")}
    table = pa.Table.from_pandas(pd.DataFrame(periods)).append_column("turned", turned)
    write(table.append_column("x", pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)), "a")
    found = read("a").columns
    assert (found["x"], found["turned"]) == (tensors.tolist(), tensors.transpose(0, 2, 1).tolist())
    assert {freq: list(map(pd.Timestamp, found[freq])) for freq in periods} == {
        freq: list(own.start_time) for freq, own in periods.items()
    }


@WRITERS
def test_an_unknown_type_of_numbers_is_asked_about(write):
    field = pa.field("x", pa.int32(), metadata={"ARROW:extension:name": "some.money"})
    write(pa.table([[150], [1]], pa.schema([field, pa.field("n", pa.int64())])), "a")
    assert [found.columns for found in answers("a")] == [{"x": [150], "n": [1]}, {"n": [1]}]


def test_an_arrow_file_is_read_by_several_tasks_and_one_that_is_cut_off_says_so(monkeypatch):
    monkeypatch.setattr("shardwright.converters.tables.columnar._TASK_BYTES", 500)
    pyarrow.feather.write_feather(pa.table({"x": [[n] for n in range(9)] + [[None, 1]]}), "a", chunksize=2)
    convert(sw.Table("a"), schema=sw.Schema({"x": sw.Feature("int64", (1,))}), skip_bad=1)
    assert column(sw.open("out"), "x") == [[n] for n in range(9)]
    assert "a, row 10" in next(Path("out/rejects").iterdir()).read_text()
    assert said(put("b", Path("a").read_bytes()[:-20])).startswith("b: it is damaged or cut off")


@pytest.mark.parametrize(("year", "dtype"), [(9999, "datetime64[us]"), (1, "datetime64[us]"), (2100, "datetime64[ns]")])
def test_int96_timestamps_keep_their_dates(year, dtype):
    times = [datetime.datetime(2024, 1, 1, 1, 2, 3, 4), datetime.datetime(year, 12, 31)]
    for index, time in enumerate(times):
        pq.write_table(
            pa.table({"at": [time], "in": [[time]]}), f"{index}.parquet", use_deprecated_int96_timestamps=True
        )
    data = stored(sw.Table("*.parquet"))
    assert data.schema["at"].dtype == dtype
    assert [np.array(record["at"]).view(dtype) for record in data] == list(np.array(times, dtype))


def test_a_page_that_fails_its_checksum_is_an_error():
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    pq.write_table(pa.table({"x": np.arange(1000)}), "a.parquet", **options)
    flip_bit("a.parquet", 4000)
    assert said("a.parquet").startswith("a.parquet: it is damaged")


def test_a_long_string_that_a_dictionary_repeats_is_spelled_out_a_block_at_a_time():
    texts = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["x" * 20_000])
    pq.write_table(pa.table({"text": texts}), "a.parquet", store_schema=False)
    context = Context(lambda label, function, tasks: list(map(function, tasks)), str(Path("scratch").absolute()))
    survey = sw.Table("a.parquet").survey(context)
    sizes = [block.columns["text"].values.nbytes for block in survey.part(Rows.span(0, 2000)).blocks()]
    assert sum(sizes) >= 40e6 and max(sizes) < 10e6


def test_partition_folders_become_features():
    frame = pd.DataFrame({"x": [1, 2, 3], "kind": ["a b", "a b", "c"], "year": [2020, 2021, 2021]})
    frame.to_parquet("run=1", partition_cols=["kind", "year"])
    put("run=1/_SUCCESS", b"")
    assert read("run=1").columns == read("run=1/**/*").columns == frame.to_dict("list")
    assert read("run=1", "--label", "kind", "--feature", "x").columns == {"x": [1, 2, 3], "kind": ["a b", "a b", "c"]}


def write_hub(path, columns, described):
    metadata = {"huggingface": json.dumps({"info": {"features": described}})}
    pq.write_table(pa.table(columns, metadata=metadata), path)


def test_hugging_face_class_ids_keep_their_order_and_get_their_names():
    names = {"_type": "ClassLabel", "names": ["neg", "crane", "crane"]}
    described = {"label": names, "tags": {"_type": "List", "feature": names}}
    write_hub("a.parquet", {"label": [0, 1, 2, -1], "tags": [[0], [2, 1], [], [0]]}, described)
    assert read("a.parquet", "--cast", "label=int64").columns["label"] == [0, 1, 2, -1]
    cli("convert", "table", "a.parquet", "-o", "out")
    data = sw.open("out")
    assert data.schema["label"].classes == data.schema["tags"].classes == ("neg", "crane", "crane (2)")
    assert (column(data, "label"), column(data, "tags")) == ([0, 1, 2, None], [[0], [2, 1], [], [0]])
    assert sw.validate("out", against_source=True).ok


def test_hugging_face_images_are_images_and_a_palette_mask_keeps_its_ids():
    pixels, ids = noise(4, 5, 3), noise(4, 5) % 4
    mask = Image.fromarray(ids).convert("P")
    mask.putpalette(list(range(200, 212)))
    files = {"image": image_bytes(pixels), "annotation": image_bytes(mask)}
    columns = {name: [{"bytes": data, "path": "a.png"}] for name, data in files.items()}
    write_hub("a.parquet", columns, {name: {"_type": "Image"} for name in files})
    record = stored(sw.Table("a.parquet"))[0]
    assert_same(record["image"], pixels)
    assert_same(record["annotation"], ids[..., None])
    assert sw.validate("out", against_source=True).ok
    assert read("a.parquet", "--feature", "image/bytes").columns == {"image/bytes": [files["image"]]}


def test_files_named_like_splits_are_kept_apart():
    for name, values in (("train-0", [1, 2]), ("train-1", [3]), ("test-0", [4])):
        pq.write_table(pa.table({"id": values}), f"{name}.parquet")
    cli("convert", "table", "*.parquet", "-o", "out", "--strict")
    assert (column(sw.open("out", "train"), "id"), column(sw.open("out", "test"), "id")) == ([1, 2, 3], [4])


def test_an_image_s_path_that_no_row_has_is_no_feature():
    images = pa.array([{"bytes": image_bytes(noise(4, 5, 3))}], pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    write_hub("a.parquet", {"image": images}, {"image": {"_type": "Image"}})
    assert list(stored(sw.Table("a.parquet")).schema) == ["image"]
