from support.manual_samples import faces_h5, make_model


def set_up(run):
    faces_h5()
    run.names["model"] = make_model()


def check(run):
    assert run.names["model"].optimizer.iterations == 5 * run.names["train"].steps
