"""Handwritten digits with PyTorch's DistributedDataParallel, on two local processes: `pytorch_ddp.py FOLDER`."""

import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import shardwright as sw

PROCESSES = 2


def write_dataset(path):
    from sklearn.datasets import load_digits

    digits = load_digits()
    records = [{"image": image, "label": label} for image, label in zip(digits.images, digits.target, strict=True)]
    sw.convert(sw.Records(records), path, splits={"train": 0.8, "test": 0.2}, overwrite=True)


def scaled(record, rng):
    return record | {"image": (record["image"] / 16).astype("float32")}


def run(rank, path, meeting_file):
    dist.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=PROCESSES)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(parallel.parameters(), 0.005)

    # The batch size is the global one. Each process gets its own share, with no sampler.
    loader = sw.Reader(path, "train", batch_size=64, training=True).torch(map=scaled)
    for _ in range(10):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(batch["image"]), batch["label"]).backward()
            optimizer.step()

    test = sw.Reader(path, "test", batch_size=64, training=False)
    right = torch.tensor(0)
    for batch in test.torch(map=scaled):
        right += (model(batch["image"]).argmax(1) == batch["label"]).sum()
    dist.all_reduce(right)
    if rank == 0:
        print(f"Accuracy on {test.records} held-out digits: {right / test.records:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    dataset = Path(sys.argv[1], "digits")
    write_dataset(dataset)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"  # Listen on loopback only.
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (dataset, Path(folder, "meeting")), PROCESSES)
