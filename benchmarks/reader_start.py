"""The seconds from making a Reader to its first batch, and its graph's size: `reader_start.py DATASET STEP`."""

import json
import sys
import time

import tensorflow  # noqa: F401 (the Reader would import it on the clock)

from shardwright import Reader

started = time.perf_counter()
dataset = Reader(sys.argv[1], batch_size=256, training=True).dataset(start_step=int(sys.argv[2]))
next(iter(dataset))
print(json.dumps({"seconds": time.perf_counter() - started, "graph": len(dataset._as_serialized_graph().numpy())}))
