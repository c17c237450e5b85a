from support.manual_samples import faces

SLOW = True
NEEDS = ["torch", "jax"]


def set_up(run):
    faces()


def check(run):
    names = run.names
    assert len(names["data"]) == names["data"].splits["train"]
    assert sum(map(len, names["labels"])) == names["val"].records == names["seen"]
    assert names["resumed"].step == 3 * names["train"].steps
    assert names["batch"]["image"].max() <= 1
    names["jax"].config.update("jax_enable_x64", False)  # Other tests run in this process.
