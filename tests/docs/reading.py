import shutil

import shardwright as sw
from support.manual_samples import faces, make_model


def set_up(run):
    faces()
    shutil.copytree("faces", "more_faces")
    run.names["model"] = make_model()


def check(run):
    assert len(run.names["predictions"]) == len(sw.open("faces", "val"))
