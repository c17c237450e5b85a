"""Damage that every record's checksum would pass is an error all the same, and no reason to scan the data."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright import storage
from shardwright.format.manifest import Manifest
from support import convert, write_h5


def equal_shards(values, **options):
    convert(sw.HDF5(write_h5("a.h5", x=np.asarray(values, np.float32))), **options)
    shards = Manifest.load("out").shards
    assert len({shard.bytes for shard in shards}) == 1 < len(shards)
    return shards


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("options", [{}, {"indices": range(0, 1000, 2)}], ids=["split", "subset"])
@pytest.mark.parametrize("stretch", [slice(40, 230), slice(0, 9), slice(240, None)])
def test_a_zeroed_stretch_of_an_index_is_an_error(training, options, stretch):
    path = Path("out", equal_shards(range(1000), shards=4)[1].index)
    index = np.fromfile(path, "<u8")
    index[stretch] = 0
    index.tofile(path)
    with pytest.raises(sw.DataError, match=rf"{path} is damaged near record \d+. Run sw.validate"):
        next(sw.Reader("out", batch_size=10, training=training, **options).numpy())
    with pytest.raises(sw.DataError, match="record"):
        sw.open("out")[:]


@pytest.mark.parametrize("open_it", [sw.open, functools.partial(sw.Reader, batch_size=10, training=True)])
def test_a_shard_that_was_copied_over_another_is_named_even_across_splits(open_it):
    train, val = equal_shards(range(1000), splits="train=0.5,val=0.5")
    shutil.copy(Path("out", train.path), Path("out", val.path))
    with pytest.raises(sw.DataError, match=f"{val.path} does not match its checksum, and looks like a copy"):
        open_it("out", "val")
    open_it("out", "train")


def test_sound_shards_are_told_apart_by_a_few_bytes(monkeypatch):
    shards = equal_shards(range(8000), shards=4)
    sizes, read = [], storage.read

    def counted_read(url, *extent):
        data = read(url, *extent)
        sizes.append(len(data) if url.endswith(".tfrecord") else 0)
        return data

    monkeypatch.setattr(storage, "read", counted_read)
    monkeypatch.delattr(storage, "reader")
    sw.Reader("out", batch_size=10, training=True)
    assert 0 < sum(sizes) < shards[0].bytes / 3


def test_shards_that_differ_in_one_record_or_in_none_are_sound():
    equal_shards(np.arange(9000) == 700, shards=3)
    assert sw.Reader("out", batch_size=10, training=True).records == 9000
