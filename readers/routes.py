"""How the records of a plan reach a graph: TensorFlow opens some paths, or `relay.py` fetches for it.

TensorFlow reads one store, gs://, and fetches 64 MiB for each read unless a setting forbids that while it is imported.
We never make that setting in the user's process. It would take the read-ahead from all else that TensorFlow reads from
gs://, such as checkpoints and other datasets.
"""

import os
import warnings
from contextlib import suppress
from itertools import groupby

from shardwright import storage
from shardwright.readers import cache
from shardwright.readers.draw_plan import DrawPlan
from shardwright.readers.plan import ReadPlan

CLOUD_STORAGE = "gs://"
BLOCK_SETTING = "GCS_READ_CACHE_BLOCK_SIZE_MB"
_FIRST_ENVIRONMENT = "/proc/self/environ"


def has_exact_reads() -> bool:
    """Whether this process started with the setting. Of one that was made later, nobody knows if it came in time."""
    with suppress(OSError), open(_FIRST_ENVIRONMENT, "rb") as file:
        return os.environ.get(BLOCK_SETTING) == "0" and f"{BLOCK_SETTING}=0".encode() in file.read().split(b"\0")
    return False


def needs_relay(plan: ReadPlan) -> bool:
    """False if TensorFlow can read every shard by itself, and then fetches little more than it uses."""
    remote = [span for span in plan.spans if storage.is_remote(span.url)]
    if not remote:
        return False
    # A graph knows where runs start, and not single records. A compressed shard it reads from the start, for each lane.
    has_exact_runs = not isinstance(plan, DrawPlan) and all(span.shard.compression == "none" for span in remote)
    return not (has_exact_runs and all(span.url.startswith(CLOUD_STORAGE) for span in remote) and has_exact_reads())


def own_paths(plan: ReadPlan) -> list[str]:
    """For each span, a path that TensorFlow can open. Shards in other stores than gs:// are copied now."""
    paths: list[str] = []
    for (root, is_direct), spans in groupby(plan.spans, lambda span: (span.root, span.url.startswith(CLOUD_STORAGE))):
        if is_direct:
            paths.extend(span.url for span in spans)
        else:
            paths.extend(cache.shard_paths(root, [span.shard for span in spans]))
    return paths


def warn_of_other_machine(plan: ReadPlan) -> None:
    if any(span.url.startswith(CLOUD_STORAGE) for span in plan.spans) and not has_exact_reads():
        warnings.warn(
            f"This dataset runs on another machine, where TensorFlow fetches 64 MiB from {CLOUD_STORAGE} for every "
            f"read, far more than is used. Start its processes, and this one, with {BLOCK_SETTING}=0.",
            stacklevel=1,
        )
