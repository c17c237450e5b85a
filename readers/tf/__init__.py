"""The tf.data graph: the read order, parsing, transforms and the form of a batch."""

import importlib.util

from shardwright.errors import UsageError

if importlib.util.find_spec("tensorflow") is None:
    raise UsageError(
        "This needs TensorFlow, which is not installed. Run: pip install tensorflow. "
        "sw.open, and a Reader's numpy() and torch(), work without it."
    )
