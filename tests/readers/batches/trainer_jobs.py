"""Jobs for real trainers: `trainer_jobs.py TRAINER`. Each process saves its runs, whole and resumed, as RANK.json.

The processes are started by the test, with the environment that torchrun would give them.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

import shardwright as sw

RANK, PROCESSES = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
BATCH, EPOCHS, CHECKPOINT_STEP = 8, 3, 7


def readers():
    return sw.Reader("out", "train", batch_size=BATCH, training=True), sw.Reader(
        "out", "val", batch_size=BATCH, training=False
    )


def linear():
    import torch

    torch.manual_seed(0)
    return torch.nn.Linear(3, 1)


def errors(model, batch):
    return (model(batch["x"])[:, 0] - batch["y"]).square()


def accelerate_run(resume):
    import torch
    from accelerate import Accelerator

    accelerator, model, (train, val) = Accelerator(cpu=True), linear(), readers()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.5)
    model, optimizer, loader, evaluation = accelerator.prepare(model, optimizer, train.torch(), val.torch())
    if resume:
        accelerator.load_state("checkpoint")
    seen = []
    for epoch in range(loader.step // len(loader), EPOCHS):
        batches = loader
        if resume == "skip" and not seen:
            batches = accelerator.skip_first_batches(loader, CHECKPOINT_STEP - epoch * len(loader))
        for batch in batches:
            optimizer.zero_grad()
            accelerator.backward(errors(model, batch).mean())
            optimizer.step()
            seen.append(batch["id"].tolist())
            if loader.step == CHECKPOINT_STEP and not resume:
                accelerator.save_state("checkpoint")
    with torch.no_grad():
        losses = [loss for b in evaluation for loss in accelerator.gather_for_metrics(errors(model, b).tolist())]
    evaluated = [i for batch in evaluation for i in batch["id"].tolist()]
    weights = [*accelerator.unwrap_model(model).weight[0].tolist(), accelerator.unwrap_model(model).bias.item()]
    return {"seen": seen, "weights": weights, "evaluated": evaluated, "loss": float(np.mean(losses))}


def lightning_run(resume):
    import lightning
    import torch
    import torchmetrics

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear, self.loss, self.seen = linear(), torchmetrics.MeanMetric(), []

        def training_step(self, batch):
            self.seen.append(batch["id"].tolist())
            return errors(self.linear, batch).mean()

        def validation_step(self, batch):
            self.loss.update(errors(self.linear, batch))
            self.log("loss", self.loss)

        def predict_step(self, batch):
            return batch["id"].tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05, momentum=0.5)

    model, (train, val) = Model(), readers()
    loader, evaluation = train.torch(workers=RANK), val.torch()  # Before there is any process group.
    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=PROCESSES,
        strategy="ddp",
        max_epochs=EPOCHS,
        callbacks=[] if resume else [saver],
        enable_checkpointing=not resume,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, loader, evaluation, ckpt_path=resume and f"step={resume}.ckpt")
    evaluated = [i for ids in trainer.predict(model, evaluation) for i in ids]
    weights = [*model.linear.weight[0].tolist(), model.linear.bias.item()]
    loss = trainer.validate(model, evaluation, verbose=False)[0]["loss"]
    return {"seen": model.seen, "weights": weights, "evaluated": evaluated, "loss": loss}


def accelerate_job():
    return {str(resume): accelerate_run(resume) for resume in (None, "state", "skip")}


def lightning_job():
    return {str(resume): lightning_run(resume) for resume in (None, CHECKPOINT_STEP, 5)}


def jax_job():
    import jax

    address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(address, PROCESSES, RANK, coordinator_bind_address=address)
    by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["data"]), jax.P("data"))
    worker = (jax.process_index(), jax.process_count())

    def squares(weights, batch):
        return (batch["x"] @ weights[:3] + weights[3] - batch["y"]) ** 2

    @jax.jit
    def trained(weights, batch):
        return weights - 0.05 * jax.grad(lambda weights: squares(weights, batch).mean())(weights)

    @jax.jit
    def totals(weights, batch):
        return (squares(weights, batch) * batch["_mask"]).sum(), (batch["when"] * batch["_mask"]).max()

    def run(first_step, weights):
        train, seen = readers()[0], []
        batches = train.numpy(worker=worker, start_step=first_step)
        for step, batch in zip(range(first_step, EPOCHS * train.steps), batches, strict=False):
            if step == CHECKPOINT_STEP:
                checkpoint[:] = np.asarray(weights)
            weights = trained(weights, jax.make_array_from_process_local_data(by_rows, batch))
            seen.append(batch["id"].tolist())
        val, loss, latest, evaluated = sw.Reader("out", "val", batch_size=BATCH, training=False, pad=True), 0, 0, []
        for batch in val.numpy(worker=worker):
            total, when = totals(weights, jax.make_array_from_process_local_data(by_rows, batch))
            loss, latest = loss + float(total) / val.records, max(latest, int(when))
            evaluated += batch["id"][batch["_mask"]].tolist()
        return {"seen": seen, "weights": weights.tolist(), "evaluated": evaluated, "loss": loss, "latest": latest}

    checkpoint = np.zeros(4)
    return {"None": run(0, np.zeros(4)), "step": run(CHECKPOINT_STEP, checkpoint.copy())}


if __name__ == "__main__":
    sys.modules["tensorflow"] = None
    Path(f"{RANK}.json").write_text(json.dumps(globals()[f"{sys.argv[1]}_job"]()))
