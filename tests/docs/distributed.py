from support.manual_samples import face_reader, faces, make_model


def set_up(run):
    import tensorflow as tf

    faces()
    run.names.update(tf=tf, make_model=make_model, train=face_reader("train"), val=face_reader("val"))


def check(run):
    train = run.names["train"]
    resumed, _ = next(iter(run.names["batches"]))
    expected, _ = next(iter(train.dataset(start_step=5 * train.steps)))
    assert (resumed.numpy() == expected.numpy()).all()
