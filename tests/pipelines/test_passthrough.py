"""Records that are copied from dataset to dataset undecoded."""

from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from support import column, convert, flip_bit, ids, manifest, noise, stored


def numbers(out, start, count, **options):
    records = [{"id": i, "gap": i / 2 if i % 3 else None, "x": noise(5, seed=i)} for i in range(start, start + count)]
    convert(sw.Records(records), out, **options)


def test_a_merge_carries_exact_statistics_over_and_a_resplit_counts_anew():
    numbers("a", 0, 30, splits="train=0.5,val=0.5", shards=3)
    numbers("b", 30, 12, compression="gzip")
    convert(sw.Stored(["a", "b"]), "merged", shards=2, shuffle=True)
    assert manifest("merged")["statistics"]["val"] == manifest("a")["statistics"]["val"]
    assert sorted(ids("merged", "train")) == sorted(ids("a", "train") + ids("b"))
    convert(sw.Stored(["a", "b"]), "resplit", splits="train=0.75,val=0.25", ordered=True, own_splits=False)
    for out in ("merged", "resplit"):
        assert sw.validate(out, against_source=True).ok
        for split, found in manifest(out)["statistics"].items():
            own = ids(out, split)
            assert (found["id"]["records"], found["id"]["max"]) == (len(own), max(own))
            assert found["id"]["mean"] == pytest.approx(np.mean(own))
            assert found["gap"]["missing"] == column(sw.open(out, split), "gap").count(None)


def test_records_are_still_held_to_new_expectations_and_casts():
    numbers("a", 0, 10)
    schema = sw.Schema({"id": sw.Feature("int64", max=7)}, partial=True)
    assert convert(sw.Stored("a"), schema=schema, skip_bad=2).rejected == 2
    assert stored(sw.Stored("a"), "b", cast={"x": "float32"})[3]["x"].tolist() == noise(5, seed=3).tolist()


def test_a_wrong_index_is_never_followed():
    numbers("a", 0, 10)
    index = Path("a/index/train-g1-00000.idx")
    offsets = np.fromfile(index, "<u8")
    offsets[4] = offsets[5]
    offsets.tofile(index)
    with pytest.raises(sw.DataError, match=r"record 3: .* does not match its index"):
        convert(sw.Stored("a"))


@pytest.mark.parametrize("place", [3, 9, 20, -2])
def test_a_flipped_bit_in_a_header_a_payload_or_a_checksum_is_never_copied(place):
    numbers("a", 0, 10)
    flip_bit(Path("a/train-g1-00000.tfrecord"), place)
    with pytest.raises(sw.DataError, match=f"record {9 if place < 0 else 0}: "):
        convert(sw.Stored("a"))
