from manual_samples import faces


def set_up(run):
    faces()


def check(run):
    assert next(iter(run.names["reader"].dataset()))["image"].shape == (64, 224, 224, 3)
