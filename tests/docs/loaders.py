from manual_samples import faces


def set_up(run):
    faces()


def check(run):
    assert len(run.names["data"]) == run.names["data"].splits["train"]
