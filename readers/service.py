"""The tf.data service: start one, and hand a dataset to it."""

import math
from typing import Any

import tensorflow as tf

from shardwright.readers.order import Extent

_WINDOWS_A_STRETCH = 4
_EVALUATION_STRETCH_BYTES = 64_000_000


def stretch_steps(extent: Extent, memory: int, batch_size: int, training: bool) -> int:
    """How many steps a service worker is given at a time. Each stretch starts like a resumed job."""
    records = _WINDOWS_A_STRETCH * extent.held_records(memory) if training else _EVALUATION_STRETCH_BYTES / extent.record_bytes
    return math.ceil(records / batch_size)


def served(dataset: Any, address: str) -> Any:
    # Dynamic sharding deals each stretch to one worker. Without it, every worker would send everything.
    policy = tf.data.experimental.service.ShardingPolicy.DYNAMIC
    return dataset.apply(tf.data.experimental.service.distribute(policy, address if "://" in address else f"grpc://{address}", compression=None))
