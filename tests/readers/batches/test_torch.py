"""`Reader.torch()` gives the batches of `numpy()` as tensors, for any number of processes."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import shardwright as sw
from support import convert, noise, numbered, put, python
from support.reading import first

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def drawn(record, rng):
    return record | {"draw": rng.random()}


def listed(batches):
    return [{name: value.tolist() for name, value in batch.items()} for batch in batches]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_any_number_of_processes_gives_the_same_batches(torch, training, compression):
    numbered(1500, shards=3, compression=compression)
    reader = sw.Reader("out", batch_size=128, training=training)
    expected = listed(first(reader.numpy(start_step=2, map=drawn, worker=(1, 2)), reader.steps))
    for workers in (0, 3):
        loader = reader.torch(start_step=2, map=drawn, workers=workers, worker=(1, 2))
        assert isinstance(loader, torch.utils.data.DataLoader)
        assert len(loader) == len(expected)
        assert listed(loader) == expected


def test_spawned_processes_need_no_tensorflow_and_share_the_work(torch):
    numbered(24)
    program = """
import os, sys
sys.modules["tensorflow"] = None
import shardwright as sw

seen = []
def counted(record, rng):
    seen.append(record["id"])
    return record | {"seen": len(seen)}

if __name__ == "__main__":
    reader = sw.Reader("out", batch_size=4, training=False)
    loader = reader.torch(map=counted, workers=2, multiprocessing_context="spawn")
    print([(int(batch["id"][0]), int(batch["seen"][-1])) for batch in loader])
"""
    assert python(put("job.py", program)).strip() == str([(0, 4), (4, 4), (8, 8), (12, 8), (16, 12), (20, 12)])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_second_for_goes_on_in_training_and_starts_again_in_evaluation(torch, workers):
    numbered(10)
    reader = sw.Reader("out", batch_size=4, training=True)
    loader = reader.torch(workers=workers)
    assert listed([*loader, *first(loader, 1), *loader]) == listed(first(reader.numpy(), 7))
    assert loader.step == 7
    loader = sw.Reader("out", batch_size=4, training=False).torch(workers=workers)
    assert [batch["_mask"].sum() for batch in [*loader, *loader]] == [4, 4, 2] * 2


def test_no_step_is_lost_after_a_process_fails(torch):
    def failing_once(record, rng):
        if torch.utils.data.get_worker_info().id == 1 and not os.path.exists("failed"):
            put("failed", "")
            raise ValueError("a passing fault")
        return record

    numbered(20)
    reader = sw.Reader("out", batch_size=4, training=True)
    loader = reader.torch(map=failing_once, workers=2)
    with pytest.raises(ValueError, match="a passing fault"):
        list(loader)
    assert listed(loader) == listed(first(reader.numpy(start_step=1), reader.steps))


def test_every_value_keeps_its_type(torch):
    record = {"half": np.array([1.5], ml_dtypes.bfloat16), "deep": np.uint16(65535), "text": "é", "words": ["a", "b"]}
    convert(sw.Records([record]))
    reader = sw.Reader("out", batch_size=1, training=False, inputs=["half", "text", "words"], targets="deep")
    ((x, y, weight),) = reader.torch(workers=1)
    assert (x["half"].dtype, y.dtype, weight.dtype) == (torch.bfloat16, torch.uint16, torch.float32)
    assert (x["half"].tolist(), y.tolist()) == ([[1.5]], [65535])
    assert (x["text"], x["words"]) == (["é".encode()], [[b"a", b"b"]])


def test_a_user_s_transforms_run_in_the_loader_s_own_process(torch):
    convert(sw.Records({"image": noise(8, 8, 3, seed=i)} for i in range(5)))
    reader = sw.Reader(
        "out", batch_size=2, training=True, transforms=[lambda *call: sw.transforms.RandomCrop(4)(*call)]
    )
    assert listed(reader.torch(workers=2, prefetch_factor=3)) == listed(first(reader.numpy(), reader.steps))


def test_an_option_that_would_change_the_batches_is_refused(torch):
    numbered(2)
    with pytest.raises(sw.UsageError, match=r"does not take num_workers.* workers="):
        sw.Reader("out", batch_size=1, training=True).torch(num_workers=2)


def test_a_missing_pytorch_is_named():
    numbered(2)
    program = """
import sys, shardwright as sw
sys.modules["torch"] = None
sw.Reader("out", batch_size=1, training=True).torch()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert "UsageError: reader.torch() needs PyTorch" in done.stderr
