import json
from itertools import islice

import pytest

import shardwright as sw
from support import batches, numbered


def reader(path="out", split=None, **options):
    return sw.Reader(path, split, batch_size=4, training=True, **options)


def ids(stream, count=6):
    return [batch["id"].tolist() for batch in islice(stream, count)]


def append(out="out", start=100):
    numbered(20, out, start=start, append=True)


def test_a_run_resumes_on_its_version_through_later_appends():
    numbered(20, shards=2)
    first = reader()
    unbroken, running = ids(first.numpy(), 40), first.numpy()
    assert ids(running, 3) == unbroken[:3]
    append()
    resumed = reader(version=first.version).numpy(start_step=3)
    append(start=200)
    assert ids(running, 37) == ids(resumed, 37) == unbroken[3:]
    assert (first.version, reader().version) == (1, 3)


@pytest.mark.slow
def test_tensorflow_reads_a_version():
    numbered(20)
    unbroken = ids(reader().numpy())
    append()
    assert ids(batches(reader(version=1).dataset(start_step=2), 4)) == unbroken[2:]
    with pytest.raises(sw.AmbiguityError, match="version=2"):
        reader().dataset(start_step=0)


def test_a_step_on_a_split_that_has_grown_needs_a_version():
    numbered(20)
    numbered(4, start=50, split="val")
    assert ids(reader(split="train").numpy(start_step=0))
    numbered(20, start=100, split="train", append=True)
    for split in ("train", "train[:8]", "val+train"):
        with pytest.raises(sw.AmbiguityError, match=r"(?s)the split train of out.*pass version=3.*pass version=N"):
            reader(split=split).numpy(start_step=0)
    assert ids(reader(split="val").numpy(start_step=1))
    assert ids(reader(split="train").numpy()) == ids(reader(split="train", version=3).numpy(start_step=0))


def test_a_mix_takes_a_version_for_each_dataset():
    numbered(20, "a")
    numbered(20, "b", start=50)
    mix = {"a/": 1, "b": 1}
    unbroken = ids(reader(mix).numpy())
    append("a")
    assert reader(mix).version == {"a/": 2, "b": 1}
    assert ids(reader(mix, version={"a": 1}).numpy(start_step=2), 4) == unbroken[2:]
    with pytest.raises(sw.AmbiguityError, match=r"version=\{'a/': N, 'b': 1\}"):
        reader(mix, version={"b": 1}).numpy(start_step=2)
    with pytest.raises(sw.UsageError, match="a version for each dataset"):
        reader(mix, version=1)
    with pytest.raises(sw.UsageError, match="Unknown dataset"):
        reader(mix, version={"c": 1})


@pytest.mark.slow
@pytest.mark.parametrize("path", ["out", {"out": 1, "other": 1}], ids=["one", "mix"])
def test_a_torch_checkpoint_resumes_on_its_version(path):
    pytest.importorskip("torch")
    numbered(20)
    numbered(20, "other", start=50)
    unbroken, loader = ids(reader(path).numpy(), 20), reader(path).torch()
    assert ids(loader, 2) == unbroken[:2]
    state = json.loads(json.dumps(loader.state_dict()))
    append()
    resumed = reader(path).torch()
    resumed.load_state_dict(state)
    assert (len(resumed), resumed.state_dict()) == (len(loader), state)
    assert ids(resumed, 20) == unbroken[2 : 2 + len(loader)]

    newest = reader(path, version=reader(path).version)
    moved_on = newest.torch()
    moved_on.load_state_dict(state)
    assert ids(moved_on, 3) == ids(newest.numpy(start_step=2), 3)
    with pytest.raises(sw.AmbiguityError):
        reader(path).torch().load_state_dict({"step": 2})
    numbered(3, overwrite=True)
    with pytest.raises(sw.DataError, match="Version 1 of out has ended"):
        reader(path).torch().load_state_dict(state)
