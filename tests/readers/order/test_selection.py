"""Slices and unions of splits mean what they mean in TensorFlow Datasets."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.format.manifest import Manifest, Shard
from shardwright.readers.order.selection import locate, select

LENGTHS = {"train": [7, 30, 13], "val": [5, 4]}
MANIFEST = Manifest(
    sw.Schema({"id": sw.Feature("int64")}),
    generation=0,
    writes=(),
    shards=tuple(
        Shard(f"{split}-{number}", "", split, 0, records, 0, "none", {})
        for split, lengths in LENGTHS.items()
        for number, records in enumerate(lengths)
    ),
)


def ranges(split, manifest=MANIFEST):
    return [(span.shard.path, span.start, span.stop) for span in select("", manifest, split).spans]


def slices(split, bounds, unit):
    bound = st.just("") | bounds.map(lambda number: f"{number}{unit}")
    return st.tuples(bound, bound).filter(any).map(lambda both: f"{split}[{both[0]}:{both[1]}]")


TERMS = (
    st.sampled_from(["train", "val", "all", "train[1shard]", "val[-1shard]", "train[1_0:]", "train[0:50%]"])
    | slices("train", st.integers(-50, 50), "")
    | slices("train", st.integers(-100, -2) | st.integers(0, 100) | st.sampled_from([12.5, 0.1, 99.9]), "%")
    | slices("val", st.integers(0, 100), "%")
    | slices("train", st.sampled_from([-2, -1, 1, 2, 3]), "shard")
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.lists(TERMS, min_size=1, max_size=3), st.sampled_from(["+", " + "]))
def test_slices_and_unions_are_those_of_tfds(terms, plus):
    from tensorflow_datasets.core import naming, splits

    def template(split):
        return naming.ShardedFileTemplate("/none", dataset_name="d", split=split, filetype_suffix="tfrecord")

    theirs = splits.SplitDict(splits.SplitInfo(name, lengths, 0, template(name)) for name, lengths in LENGTHS.items())
    expected = []
    for piece in theirs[plus.join(terms)].file_instructions:
        split, number = piece.filename.removeprefix("/none/d-").split(".")[0], int(piece.filename.split("-")[-3])
        stop = piece.examples_in_shard if piece.take == -1 else piece.skip + piece.take
        if stop > piece.skip:
            expected.append((f"{split}-{number}", piece.skip, stop))
    try:
        found = ranges(plus.join(terms))
    except sw.UsageError as error:
        assert "after its end" in str(error)  # For such a slice, TFDS gives nothing or the rest of a shard.
        reject()
    assert found == expected


def test_records_are_numbered_term_after_term():
    spans = select("", MANIFEST, "val[-3:]+train[10%:20%]").spans
    assert ranges("val[-3:]+train[10%:20%]") == [("val-1", 1, 4), ("train-0", 5, 7), ("train-1", 0, 3)]
    numbers, rows = locate(spans, np.array([0, 2, 3, 7]))
    assert (numbers.tolist(), rows.tolist()) == ([0, 0, 1, 2], [1, 3, 5, 2])


@pytest.mark.parametrize("name", ["all", "train[:2]", "train+train"])
def test_a_split_s_own_name_wins(name):
    shards = tuple(replace(shard, split=name) if shard.split == "val" else shard for shard in MANIFEST.shards)
    assert ranges(name, replace(MANIFEST, shards=shards)) == [("val-0", 0, 5), ("val-1", 0, 4)]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("trian[:5]", "Did you mean 'train'"),
        ("train+", "Unknown split ''"),
        ("train[:51]", "which has 50 records"),
        ("train[3shard]", "which has 3 shards"),
        ("train[:101%]", "beyond 100%"),
        ("train[10:50%]", "different units"),
        ("train[5:3]", "after its end"),
        ("val[-1%:]", "less than one"),
        ("train[:0.8]", "Slices look like"),
        ("train[5]", "Slices look like"),
        ("train[::2]", "Slices look like"),
        ("train[:5", "Slices look like"),
        (["train", "val"], "given as text"),
    ],
)
def test_a_doubtful_slice_is_refused(split, message):
    with pytest.raises(sw.UsageError, match=message):
        select("", MANIFEST, split)
