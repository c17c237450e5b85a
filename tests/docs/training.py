import fsspec

from support.manual_samples import faces, make_model

SLOW = True
NEEDS = ["torch", "jax", "nvidia.dali", "nvidia.dali.plugin.tf"]


def set_up(run):
    faces()
    store = fsspec.filesystem("memory")
    store.put("faces", "/faces", recursive=True)
    run.cleanup.callback(store.rm, "/faces", recursive=True)
    run.replacements["s3://bucket/faces"] = "memory:///faces"
    run.names["make_model"] = make_model


def check(run):
    names = run.names
    train = names["train"]
    expected, _ = next(train.numpy(start_step=2 * train.steps))
    for resumed in ("batches", "resumed"):
        images, _ = next(iter(names[resumed]))
        assert (images.numpy() == expected).all()
    assert names["images"].shape == (64, 8, 8, 3)
    assert names["padded"].dataset().element_spec[0].shape == (64, 8, 8, 3)
    assert next(iter(names["remote"].dataset()))["label"].shape == (8,)
