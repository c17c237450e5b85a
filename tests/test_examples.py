"""Each example runs, and does its job. Its last word is a score from 0 to 1."""

import pytest

from support import ROOT, python

SCORES = {
    "digits": 0.94,
    "digits_dali": 0.94,
    "sequence_to_multi_gpu": 0.94,
    "hdf5_to_tpu": 0.9,
    "two_embeddings": 0.9,
    "deblur_gan": 0.2,
    "segmentation": 0.95,
    "packed_corpus": 0.98,
    "wav_clips": 0.95,
    "nifti_volumes": 0.95,
    "coco_detector": 0.7,
    "sensor_windows": 0.98,
    "recommender": 0.95,
    "next_hour": 0.9,
    "robot_episodes": 0.9,
    "utterances": 0.95,
    "growing_dataset": 0.8,
}
RUN_ELSEWHERE = ("pytorch_ddp", "pytorch_photos", "jax_devices")  # By readers/batches/test_trainers.py.


@pytest.mark.slow
@pytest.mark.parametrize("name", SCORES)
def test_an_example_learns(name):
    assert SCORES[name] < float(python(ROOT / "examples" / f"{name}.py", "work").split()[-1]) <= 1


def test_every_example_is_tested():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} <= {*SCORES, "devices", *RUN_ELSEWHERE}
