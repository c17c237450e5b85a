"""A dataset that changes under a reader is an error, and none of its new records is handed out."""

import itertools
import shutil
import time

import pytest

import shardwright as sw
from support import numbered

NEW = 1000  # Ids of the same length, so that the new shards have the old ones' sizes.


def ids_of(way, training):
    if way == "open":
        data = sw.open("out")
        return (data[i % len(data)]["id"] for i in itertools.count())
    options = {"lone records": {"shuffle_memory": 100}, "indices": {"indices": range(64)}}.get(way, {})
    reader = sw.Reader("out", batch_size=8, training=training, **options)
    batches = reader.numpy() if way == "numpy" else reader.dataset().as_numpy_iterator()
    return (batch["id"].max() for batch in batches)


def converted_again():
    shutil.rmtree("out")
    numbered(64, start=NEW, shards=2)


def deleted_and_appended():
    sw.delete("out", where={"id": list(range(232, 264))}, quiet=True)
    numbered(32, start=NEW, append=True)


@pytest.mark.parametrize("change", [converted_again, deleted_and_appended])
@pytest.mark.parametrize("way", ["open", "numpy", "dataset", "lone records", "indices"])
def test_no_new_record_comes_from_a_running_reader(way, change):
    numbered(64, start=200, shards=2)
    ids = ids_of(way, training=True)
    next(ids)
    time.sleep(0.3)  # What reads ahead comes to rest, so it does not find the files missing in between.
    change()
    errors = sw.DataError if way in ("open", "numpy") else pytest.importorskip("tensorflow").errors.OpError
    with pytest.raises(errors, match=r"has changed while it was being read|00001.tfrecord; No such file"):
        for found in itertools.islice(ids, 100_000):
            assert found < NEW


@pytest.mark.parametrize("way", ["open", "numpy", "dataset"])
def test_an_append_changes_nothing_for_it(way):
    numbered(64, start=200, shards=2)
    expected, ids = list(itertools.islice(ids_of(way, True), 200)), ids_of(way, True)
    found = [next(ids)]
    numbered(8, start=NEW, append=True)
    assert found + list(itertools.islice(ids, 199)) == expected


def test_a_reader_that_has_not_started_notices_too():
    numbered(64, start=200, shards=2)
    data, reader = sw.open("out"), sw.Reader("out", batch_size=8, training=False)
    converted_again()
    for read in (lambda: data.column("id"), lambda: next(iter(data)), lambda: next(iter(reader.numpy()))):
        with pytest.raises(sw.DataError, match="out has changed"):
            read()
    with pytest.raises(pytest.importorskip("tensorflow").errors.InvalidArgumentError, match="out has changed"):
        next(iter(reader.dataset()))
