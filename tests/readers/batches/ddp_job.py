"""A job for DistributedDataParallel, which saves what it found as RANK.pt: `ddp_job.py PROCESSES FIRST_STEP`."""

import os
import sys

import torch
import torch.distributed as dist

import shardwright as sw

CHECKPOINT_STEP, LAST_STEP = 5, 12


def jittered(record, rng):
    return record | {"x": record["x"] + rng.normal(0, 0.01, 3).astype("float32")}


def run(rank, processes, first_step):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/meeting-{processes}", rank=rank, world_size=processes)
    model = torch.nn.Linear(3, 1)
    if first_step:
        model.load_state_dict(torch.load("checkpoint.pt"))
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    loader = sw.Reader("out", batch_size=16, training=True).torch(start_step=first_step, map=jittered, workers=rank)
    while loader.step < LAST_STEP:
        batch = next(iter(loader))
        model.zero_grad()
        (parallel(batch["x"])[:, 0] - batch["y"]).square().mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.grad
        if loader.step == CHECKPOINT_STEP and rank == 0:
            torch.save(model.state_dict(), "checkpoint.pt")

    evaluation = sw.Reader("out", batch_size=16, training=False)
    total = torch.zeros(())
    for batch in evaluation.torch():
        total += (model(batch["x"])[:, 0] - batch["y"]).square().sum().detach()
    dist.all_reduce(total)
    torch.save({"loss": total / evaluation.records, **model.state_dict()}, f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    sys.modules["tensorflow"] = None
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    count, step = map(int, sys.argv[1:])
    torch.multiprocessing.start_processes(run, (count, step), count, start_method="fork")
