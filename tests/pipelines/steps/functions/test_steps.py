"""map, filter, flat_map and map_batches, on real worker processes."""

import cProfile
import functools
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardwright as sw
from shardwright.pipelines.steps.functions.fingerprint import fingerprint
from support import (
    assert_same,
    cli,
    column,
    convert,
    ids,
    manifest,
    noise,
    put,
    python,
    save_image,
    stored,
    tree,
    wait_until,
    write_h5,
)


def numbers(count=100):
    return sw.HDF5(write_h5("a.h5", id=np.arange(count)))


def log(text):
    with open("log", "a") as file:
        file.write(f"{text}\n")


def logged():
    return Path("log").read_text().split()


def pets():
    for index in range(6):
        save_image(f"pets/{('cat', 'dog')[index % 2]}/{index}.jpg", noise(8, 8 + index, 3, seed=index))
    return sw.ImageFolder("pets")


def files_of(name, out="out"):
    records = tf.data.TFRecordDataset(sorted(map(str, Path(out).glob("*.tfrecord")))).as_numpy_iterator()
    return {tf.train.Example.FromString(record).features.feature[name].bytes_list.value[0] for record in records}


def test_steps_chain_as_they_would_in_plain_python_and_the_workers_have_no_say():
    source = (
        numbers()
        .filter(lambda record: record["id"] % 3)
        .map(lambda record: {"id": record["id"], "meta": {"list": list(range(record["id"] % 4))}})
        .flat_map(lambda record: ({"id": record["id"], "n": n} for n in record["meta/list"]))
        .map_batches(
            lambda batch: {**batch, "size": [len(batch["n"])] * len(batch["n"]), "n": batch["n"] * 0.5}, size=7
        )
    )
    result = convert(source, workers=3, shards=2)
    assert [(record["id"], record["n"]) for record in sw.open("out")] == [
        (i, n / 2) for i in range(100) if i % 3 for n in range(i % 4)
    ]
    assert max(column(sw.open("out"), "size")) == 7
    assert result.notes == ("The filter <lambda> left out 34 records.",)
    assert manifest()["writes"][0]["source"]["steps"][3] == {"step": "map_batches", "function": "<lambda>", "size": 7}
    convert(source, "alone", workers=1, shards=2)
    convert(source, "portable", shards=2, beam_options=["--runner=DirectRunner"])
    assert tree("out") == tree("alone") == tree("portable")
    assert sw.validate("out", against_source=source).ok


def test_a_function_gets_what_open_gives_and_every_value_survives_it():
    records = [
        {"a": np.int8(i), "t": f"é{i}", "b": b"\0", "gap": None if i else 1.5, "when": np.datetime64("2020-01-01") + i}
        | {"grid": np.ones((i, 2), np.float16), "words": ["x"] * i, "flag": bool(i), "c": np.complex64(i)}
        for i in range(3)
    ]
    plain = stored(sw.Records(records), "plain")

    def same(record):
        for name, value in sw.open("plain")[int(record["a"])].items():
            assert type(record[name]) is type(value), name
            assert_same(record[name], value)
        return record

    convert(sw.Records(records).map(same).map(same).map_batches(dict))
    assert sw.open("out").schema == plain.schema
    assert tree("out")["train-g1-00000.tfrecord"] == tree("plain")["train-g1-00000.tfrecord"]


def test_untouched_images_and_labels_keep_their_bytes_and_marks_under_any_name():
    def look(record):
        assert isinstance(record["image"], np.ndarray)
        return {"photo": record["image"], "width": record["image"].shape[1], "y": record["label"], "key": record["key"]}

    data = stored(
        pets().map(lambda record: {**record, "n": 1}).map_batches(lambda batch: batch | {"n": batch["n"]}).map(look)
    )
    assert files_of("photo") == {path.read_bytes() for path in Path("pets").rglob("*.jpg")}
    assert data.schema["photo"].describe() == "uint8[8, ?, 3] image"
    assert (data.schema["y"].classes, data.schema["key"].provenance) == (("cat", "dog"), True)
    assert all(record["width"] == record["photo"].shape[1] for record in data)


def test_an_image_that_is_only_passed_on_is_never_decoded():
    def spy(record):
        return record | {"decoded": dict.get(record, "image")._loaded is not None}

    assert column(stored(pets().map(lambda record: {**record}).map(spy)), "decoded") == [False] * 6


def test_pixels_that_are_changed_in_place_or_through_a_copy_are_stored():
    def blacken(record):
        if record["label"]:
            record["image"][0] = 0
            return record
        copy = {**record}
        copy["image"] = 255 - copy["image"]
        return copy

    for record in stored(pets().map(blacken)):
        expected = np.array(Image.open(f"pets/{record['key']}"))
        if record["label"]:
            expected[0] = 0
        assert_same(record["image"], expected if record["label"] else 255 - expected)


def test_changed_labels_lose_their_names_and_other_pixels_become_arrays():
    result = convert(pets().map(lambda record: {"image": record["image"] / 255, "label": 1 - record["label"]}))
    assert [feature.describe() for feature in result.schema.values()] == ["float64[8, ?, 3]", "int64"]
    assert "label, so it has lost its class names" in result.notes[0]


def test_volumes_and_boxes_keep_their_kinds_while_they_can_still_be_true():
    volume = sw.Feature("uint8", (2, None, 4, 4), kind="volume", channels_first=True)
    boxes = sw.Feature("float32", (None, 4), kind="boxes")
    schema = sw.Schema({"cut": volume, "flat": volume, "box": boxes, "moved": boxes})
    record = {name: np.ones((3, 4) if schema[name] == boxes else (2, 3, 4, 4), schema[name].dtype) for name in schema}
    convert(sw.Records([record]), "in", schema=schema)

    def change(record):
        record["moved"] /= 4
        return record | {"same": record["cut"], "cut": record["cut"][:, :2], "flat": record["flat"][0]}

    result = convert(sw.Stored("in").map(change))
    kinds = {name: feature.kind for name, feature in result.schema.items()}
    assert kinds == {"cut": "volume", "flat": "array", "box": "boxes", "moved": "array", "same": "volume"}
    assert result.schema["cut"].channels_first
    assert any("values of moved" in note for note in result.notes)


def test_an_append_matches_kept_labels_by_name_and_takes_python_floats():
    convert(
        sw.Records([{"kind": "b", "x": np.float32(1)}]),
        schema={"kind": sw.Feature("int64", classes=["a", "b"]), "x": sw.Feature("float32")},
    )
    table = sw.Table(put("a.csv", "kind,n\nb,1\n"), label="kind")
    data = stored(table.map(lambda record: {"kind": record["kind"], "x": 0.1}), append=True)
    assert (column(data, "kind"), data[1]["x"]) == ([1, 1], np.float32(0.1))


def fails_on_seven(record):
    if record["id"] == 7:
        raise ValueError("unlucky")
    return record


@pytest.mark.slow
def test_an_exception_makes_a_bad_record_with_its_origin_and_line():
    message = r"a.h5, record 7: fails_on_seven raised ValueError: unlucky \(.*test_steps.py, line \d+: raise Value"
    with pytest.raises(sw.DataError, match=message):
        convert(numbers().map(fails_on_seven))
    result = convert(numbers().filter(fails_on_seven).map(dict), skip_bad=1)
    assert ids() == [i for i in range(100) if i != 7]
    assert json.loads(Path(result.rejects).read_text())["origin"] == "a.h5, record 7"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "function", "message"),
    [
        ("map", lambda record: None, "must give the record as a dict, and gave NoneType"),
        ("map", lambda record: sys.exit(), "raised SystemExit"),
        ("flat_map", dict, "must give a list of records"),
        ("map_batches", lambda batch: {"a": [1], "b": [1, 2]}, "as many values for each feature"),
        ("filter", lambda record: False, "No record is left"),
        (
            "map",
            lambda record: os.kill(os.getpid(), signal.SIGSEGV),
            "crashed with SIGSEGV while it worked on a.h5, record 0",
        ),
    ],
)
def test_a_function_that_misbehaves_is_an_error(method, function, message):
    with pytest.raises(sw.DataError, match=message):
        convert(getattr(numbers(3), method)(function), workers=1)
    assert not Path("out/manifest.json").exists()


def test_a_call_that_fails_late_gives_nothing():
    def many(record):
        for _ in range(30):
            yield {"id": record["id"], "filler": bytes(1_000_000)}
        if record["id"] == 65:
            raise OSError("the disk broke")

    source = numbers(130).filter(lambda record: 63 <= record["id"] <= 66).flat_map(many)
    assert convert(source, skip_bad=1).rejected == 1
    assert ids() == [i for i in (63, 64, 66) for _ in range(30)]


@pytest.mark.parametrize("options", [{}, {"ordered": True}, {"stratify": "odd"}])
def test_all_that_one_call_gives_stays_in_one_split(options):
    source = numbers(20).flat_map(
        lambda record: [{"id": record["id"], "odd": record["id"] % 2}] * (1 + int(record["id"]))
    )
    convert(source, splits="train=0.8,val=0.2", shuffle=True, **options)
    train, val = set(ids(split="train")), set(ids(split="val"))
    assert (len(train), len(val), train & val) == (16, 4, set())


def test_a_source_s_own_splits_follow_its_records():
    for split, count in {"train": 3, "test": 2}.items():
        for index in range(count):
            save_image(f"pets/{split}/cat/{index}.png", noise(2, 2, 3))
    source = sw.ImageFolder("pets").map_batches(lambda batch: {"key": batch["key"] * 2})
    assert convert(source).splits == {"train": 6, "test": 4}
    assert all(key.startswith("test/") for key in column(sw.open("out", "test"), "key"))


class Counting:
    def __init__(self, start):
        log(os.getpid())
        self.start, self.lock = start, threading.Lock()

    def __call__(self, record):
        return {"id": record["id"] + self.start}


@pytest.mark.slow
def test_a_class_is_built_once_on_each_worker_and_what_cannot_be_sent_is_explained():
    convert(numbers().map(functools.partial(Counting, 5)), workers=2)
    assert ids() == list(range(5, 105))
    assert len(logged()) == len(set(logged()) - {str(os.getpid())}) <= 2
    with pytest.raises(sw.UsageError, match=r"cannot be sent to the workers.*pass that class"):
        convert(numbers().map(Counting(5)), "other")


@pytest.mark.slow
def test_a_dry_run_calls_the_function_on_a_sample():
    result = convert(
        numbers(10_000).filter(lambda record: log(1) or record["id"] < 5000), splits="a=0.999,b=0.001", dry_run=True
    )
    assert (len(logged()), result.splits) == (256, {"a": 4995, "b": 5})
    assert not Path("out").exists()


SCRIPT = """
import os, sys, time
import shardwright as sw

FACTOR = int(sys.argv[1])

def scale(record):
    with open("log", "a") as file:
        print(record["id"], file=file)
    while record["id"] == 50 and os.path.exists("wait"):
        time.sleep(0.01)
    return {"id": record["id"] * FACTOR if str(record["id"]) not in {"a", "b", "c"} else 0}

sw.convert(sw.HDF5("a.h5").map(scale), "out", workers=1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "calls"), [(2, 50), (3, 100)])
def test_a_killed_script_runs_its_function_again_only_for_unfinished_tasks_or_if_it_has_changed(factor, calls):
    numbers()
    put("wait", "")
    job = subprocess.Popen([sys.executable, put("unguarded.py", SCRIPT), "2"])
    wait_until(lambda: Path("log").exists() and "50" in logged())
    job.kill()
    job.wait()
    for name in ("wait", "log"):
        os.remove(name)
    python("unguarded.py", factor)
    assert (ids(), len(logged())) == ([i * factor for i in range(100)], calls)
    assert not Path("out/.work").exists()


CODE = """
K = {'a': 1}
class C:
    def f(self): return 2
def g(n=3): return C().f()
def f(r): return [g() + K['a'] for _ in r]
"""


@pytest.mark.parametrize(
    ("old", "new"), [("'a': 1", "'a': 5"), ("return 2", "return 5"), ("n=3", "n=5"), (" + ", " - ")]
)
def test_a_change_to_what_a_function_uses_is_noticed_and_a_moved_line_is_not(monkeypatch, old, new):
    monkeypatch.setitem(sys.modules, "__main__", cProfile)

    def of(code):
        names = {"__name__": "__main__"}
        exec(compile(code, "script.py", "exec"), names)
        return fingerprint(names["f"])

    assert of(CODE) == of("# A comment.\n\n" + CODE) != of(CODE.replace(old, new))


def test_the_flags_apply_in_their_order_and_a_file_may_import_its_neighbour():
    put("code/neighbour.py", "STEP = 10")
    put(
        "code/f.py",
        "from neighbour import STEP\nadd = lambda r: {'id': r['id'] + STEP}\nsmall = lambda r: r['id'] < 12\n",
    )
    numbers()
    flags = ["--map", "code/f.py:add", "--filter", "code/f.py:small", "--map", "code/f.py:add"]
    python("-m", "shardwright", "convert", "hdf5", "a.h5", "-o", "out", *flags)
    assert ids() == [20, 21]
    assert "Did you mean 'add'" in cli("convert", "hdf5", "a.h5", "-o", "b", "--map", "code/f.py:ad", status=2).stderr


def test_an_error_in_a_script_s_function_names_the_script_and_quotes_its_line():
    script = """import shardwright as sw
def invert(record):
    return {"x": 1 / int(record["id"])}
try:
    sw.convert(sw.Records([{"id": 0}]).map(invert), "out")
except sw.DataError as error:
    print(error)
"""
    assert """(job.py, line 3: return {"x": 1 / int(record["id"])})""" in python(put("job.py", script))
