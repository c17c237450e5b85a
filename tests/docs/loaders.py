from manual_samples import faces

SLOW = True
NEEDS = ["torch"]


def set_up(run):
    faces()


def check(run):
    names = run.names
    assert len(names["data"]) == names["data"].splits["train"]
    assert sum(map(len, names["labels"])) == names["val"].records
    assert names["resumed"].step == 3 * names["train"].steps
    assert names["batch"]["image"].max() <= 1
