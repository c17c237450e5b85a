"""The Reader adds nothing to TensorFlow's log, and hides nothing of anybody else's."""

import os
import subprocess
import sys

import pytest

from shardwright.readers.tf.ops import drop_buffer_notice
from support import from_dicts, noise

READ = """
import sys, tensorflow as tf, shardwright as sw
tf.zeros(1) + 1
print("TensorFlow has started.", file=sys.stderr, flush=True)
crop = {"transforms": [sw.transforms.RandomCrop(4), sw.transforms.ChannelsFirst()]}
for options in ({}, {"indices": [1, 5, 9]}, {"balance": "label"}, crop):
    next(iter(sw.Reader("out", batch_size=4, training=True, **options).dataset()))
for options in ({}, {"indices": [1, 5, 9]}):
    next(iter(sw.Reader("out", batch_size=4, training=False, **options).dataset()))
"""


@pytest.mark.slow
def test_reading_logs_nothing():
    from_dicts([{"image": noise(8, 8, 3), "label": i % 3} for i in range(50)])
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_ENABLE_ONEDNN_OPTS": "1"}
    done = subprocess.run([sys.executable, "-c", READ], env=environment, capture_output=True, text=True, check=True)
    assert done.stderr.split("TensorFlow has started.\n")[1] == ""


def test_other_lines_are_passed_on(capfd):
    drop_buffer_notice(lambda: os.write(2, b"before\nI0000 tf_record_dataset_op.cc:398] The default\nafter\n"))
    assert capfd.readouterr().err == "before\nafter\n"
