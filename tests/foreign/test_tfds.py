import numpy as np
import tensorflow_datasets as tfds

import shardwright as sw
from shardwright.schema import dtypes
from support import assert_same, batches, cli, convert, from_dicts, noise, numbered

tfds.core.utils.gcs_utils._is_gcs_disabled = True


def test_tfds_reads_the_same_shards():
    types = [
        name
        for name in ("bool", *dtypes.INTEGERS, *dtypes.FLOATS, *dtypes.COMPLEX)
        if name not in ("uint32", "bfloat16")
    ]
    records = [
        {f"{dtype}/{len(shape)}": noise(*shape, seed=i).astype(dtype)[()] for dtype in types for shape in ((), (2, 3))}
        | {"photo": noise(4, 5 + i, 3), "name": f"n{i}", "blob": b"\xff", "tokens": list(range(i)), "words": ["a"] * i}
        | {"rows": np.ones((i, 2)), "a/pet": i % 2}
        for i in range(6)
    ]
    overrides = {
        "photo": sw.Feature("uint8", (4, None, 3), kind="image"),
        "a/pet": sw.Feature("int64", classes=["cat", "dog é"]),
    }
    convert(
        sw.Records(records),
        "my-set",
        schema=sw.Schema({**sw.Schema.infer(records), **overrides}),
        splits={"train": 0.5, "val": 0.5},
        shards=2,
    )
    cli("export", "tfds", "my-set")
    builder = tfds.builder_from_directory("my-set")
    assert builder.info.features["a/pet"].names == ["cat", "dog é"]
    for split in ("train", "val"):
        theirs = sorted(batches(builder.as_dataset(split)), key=lambda record: record["name"])
        for found, expected in zip(theirs, sw.open("my-set", split), strict=True):
            assert (found.pop("name").decode(), len(found.pop("words"))) == (expected["name"], len(expected["words"]))
            for name, value in found.items():
                assert_same(value, expected[name])
    assert sw.validate("my-set").ok


def test_what_tfds_cannot_express_is_refused():
    from_dicts(
        [
            {"ok": 1, "gap": 1, "grid": np.ones((1, 2)), "u": np.uint32([1])},
            {"ok": 2, "grid": np.ones((2, 1)), "u": np.uint32([1])},
        ]
    )
    said = cli("export", "tfds", "out", status=1).stderr
    assert [line.split(":")[0].strip() for line in said.splitlines()[1:-1]] == ["gap", "grid", "u"]
    cli("export", "tfds", "out", "--feature", "ok")
    assert batches(tfds.builder_from_directory("out").as_dataset("train")) == [{"ok": 1}, {"ok": 2}]
    numbered(2, "packed", compression="gzip")
    assert "compressed" in cli("export", "tfds", "packed", status=1).stderr
