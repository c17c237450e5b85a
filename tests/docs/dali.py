from support.manual_samples import face_reader, faces, make_model

SLOW = True
NEEDS = ["nvidia.dali", "nvidia.dali.plugin.tf"]


def set_up(run):
    faces()
    run.names.update(model=make_model(), train=face_reader("train"))


def check(run):
    assert list(run.names["batch"]) == ["image", "label"]
