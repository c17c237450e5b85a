import fsspec

from support import numbered

SLOW = True
URL = "memory:///faces"


def set_up(run):
    numbered(40, "faces")
    store = fsspec.filesystem("memory")
    store.put("faces", "/faces", recursive=True)
    run.cleanup.callback(store.rm, "/faces", recursive=True)
    run.replacements["s3://bucket/faces"] = URL


def check(run):
    assert run.names["batch"]["id"].shape == (8,)
