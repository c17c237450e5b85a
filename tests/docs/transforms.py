from manual_samples import faces, make_model


def set_up(run):
    faces()
    run.names["model"] = make_model()


def check(run):
    assert len(run.names["predictions"]) == run.names["data"].splits["val"]
    assert next(iter(run.names["reader"].dataset()))["image"].shape == (64, 224, 224, 3)
