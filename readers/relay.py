"""How records in a store reach a graph, which can open few stores and may not call Python.

TensorFlow reads one store, gs://, and fetches 64 MiB for each read unless a setting forbids that while it is imported.
We never make that setting in the user's process. It would take the read-ahead from all else that TensorFlow reads from
gs://, such as checkpoints and other datasets. So as a rule the relay fetches for it. It also reads a disk, where
the shards or the chosen records are too many to list in a graph.

Threads run the streams of `batches/`, as for `numpy()`, and `tf/relayed.py` talks to them through a private folder:

1. An iterator draws a token. To ask for the group of steps from STEP on, it makes an empty file STREAM_TOKEN_STEP.ask.
2. A thread writes those records to STREAM_TOKEN_STEP.tfrecord, or else a message to STREAM_TOKEN_STEP.error.
3. Whatever happened, the thread deletes the question. The graph has been polling for that, and reads the answer.
4. The iterator's next question shows that it is done with this answer, which is then deleted.

No side ever blocks on the other, so an iterator can be dropped, and the process can end, at any moment. Nobody tells
us when an iterator is dropped, so idle ones are forgotten. That is safe, since a stream can start again at any step.

The process that built a dataset must therefore stay up. It keeps a Reader's indexes until it ends, and the shuffle of a
dropped iterator for five minutes. A graph on other machines cannot use the relay. It reads gs:// through TensorFlow's
client, which cannot notice a dataset that was removed and converted again, and may fetch compressed shards and subsets
of records under 2 kB several times over. Any other store it reads from whole copies in the cache, as DALI does. A
process on Linux that *starts* with GCS_READ_CACHE_BLOCK_SIZE_MB=0 also leaves splits and slices of uncompressed shards
to TensorFlow's client, with no cache. That serves a `tf.compat.v1` Session on another machine.
"""

import atexit
import functools
import os
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from shardwright import limits, storage
from shardwright.codec.memory import Recycler
from shardwright.errors import Error, UsageError, size_text
from shardwright.readers import cache
from shardwright.readers.batches.fetching import Shards
from shardwright.readers.batches.streams import map_groups
from shardwright.readers.order.plan import DrawPlan, ReadPlan
from shardwright.readers.order.steps import Order
from shardwright.schema.dtypes import Array

CLOUD_STORAGE = "gs://"
BLOCK_SETTING = "GCS_READ_CACHE_BLOCK_SIZE_MB"
_FIRST_ENVIRONMENT = "/proc/self/environ"

QUESTION, RECORDS, ERROR = ".ask", ".tfrecord", ".error"
SEPARATOR = "_"
_SIGN_OF_LIFE = "open-while-the-process-that-built-the-dataset-runs"  # TensorFlow's error quotes this name.
_MOST_SHARDS_OF_A_GRAPH = 1 << 15  # On a disk, where a graph is the faster, and so worth some seconds at the start.
_GROUP_BYTES = 8 << 20
_MOST_GROUP_STEPS = 32  # So that a slow model does not look like a dropped iterator.
_GROUPS_AHEAD = 4
_IDLE_SECONDS = 300
_MOST_ITERATORS = 4  # Of one stream, that keep their windows.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02  # Seconds between two looks for questions.
_PAUSE_GROWTH = 1.1


def has_exact_reads() -> bool:
    """Whether this process started with the setting. Of one that was made later, nobody knows if it came in time."""
    with suppress(OSError), open(_FIRST_ENVIRONMENT, "rb") as file:
        return os.environ.get(BLOCK_SETTING) == "0" and f"{BLOCK_SETTING}=0".encode() in file.read().split(b"\0")
    return False


def needs_relay(plan: ReadPlan) -> bool:
    """False if TensorFlow can read every shard by itself, and then fetches little more than it uses.

    A graph that reads by itself holds where each run starts, which it takes a look into every index to learn.
    """
    remote = [span for span in plan.spans if storage.is_remote(span.url)]
    if len(remote) > limits.CHECKED_SHARDS or len(plan.spans) > _MOST_SHARDS_OF_A_GRAPH:
        return True
    if plan.listed_bytes > limits.GRAPH_BYTES:
        return True
    if not remote:
        return False
    # A graph knows where runs start, and not single records. A compressed shard it reads from the start, for each lane.
    has_exact_runs = not isinstance(plan, DrawPlan) and all(span.shard.compression == "none" for span in remote)
    return not (has_exact_runs and all(span.url.startswith(CLOUD_STORAGE) for span in remote) and has_exact_reads())


def own_paths(plan: ReadPlan) -> list[str]:
    """For a graph that reads by itself, a path for each span. Shards in other stores than gs:// are copied now."""
    if plan.listed_bytes > limits.GRAPH_BYTES:
        raise UsageError(
            f"A graph that runs elsewhere, as with service=, lists each chosen record. For {plan.record_count:,} that "
            f"takes {size_text(plan.listed_bytes)}, over TensorFlow's limit of {size_text(limits.GRAPH_BYTES)}. Read "
            "on the machine that trains, or a slice at a time, such as 'train[:10%]'."
        )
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


@dataclass(frozen=True)
class Stream:
    """One worker's records, in groups of `length` steps."""

    shards: Shards
    order: Order

    @property
    def length(self) -> int:
        fitting = _GROUP_BYTES // (self.shards.record_bytes * self.shards.plan.frames_a_row * self.order.share)
        # The groups that are made ahead must not keep the first one waiting for a second window.
        return max(1, min(fitting, _MOST_GROUP_STEPS, self.shards.held_steps // (2 * _GROUPS_AHEAD)))

    def groups(self, start_step: int) -> Iterator[Array]:
        """The bytes of a TFRecord file for each group."""
        memory = Recycler()
        steps = range(start_step, self.order.steps)
        return map_groups(
            lambda _, records: records.join_frames(memory),
            self.shards,
            self.order,
            steps,
            length=self.length,
            threads=_GROUPS_AHEAD,
        )


@dataclass
class _Iterator:
    """What is kept for an iterator of a graph between two questions. `groups` goes on at `step`."""

    answer: str = ""
    step: int = 0
    groups: Iterator[Array] | None = None
    last_used: float = field(default_factory=time.monotonic)

    def delete_answer(self) -> None:
        if self.answer:
            for suffix in (RECORDS, ERROR):
                with suppress(OSError):
                    os.remove(self.answer + suffix)


class Relay:
    """The folder of one process, and the thread that watches it.

    Attributes:
        sign_of_life: A file that exists for as long as questions are answered.
    """

    def __init__(self) -> None:
        self.folder = tempfile.mkdtemp(prefix="shardwright-relay-")
        self.sign_of_life = os.path.join(self.folder, _SIGN_OF_LIFE)
        self._streams: dict[str, Stream] = {}  # A graph may outlive all Python objects around it, so these stay.
        self._waiting: dict[tuple[str, str], _Iterator] = {}  # By stream and token, in the order of their last use.
        self._lock = threading.Lock()
        Path(self.sign_of_life).touch()
        atexit.register(self._close, os.getpid())
        threading.Thread(target=self._watch, name="shardwright-relay", daemon=True).start()

    def add(self, plan: ReadPlan, order: Order) -> tuple[str, Stream]:
        """How the paths of the questions for an order start, and its stream."""
        label = f"{id(plan)}-{order.label}"  # The stream holds the plan, so no other gets its id.
        if label not in self._streams:
            self._streams.setdefault(label, Stream(Shards(plan), order))
        return os.path.join(self.folder, label), self._streams[label]

    def _close(self, owner: int) -> None:
        if os.getpid() == owner:
            with suppress(OSError):
                os.remove(self.sign_of_life)
            shutil.rmtree(self.folder, ignore_errors=True)

    def _watch(self) -> None:
        seen: set[str] = set()
        pause = _SHORTEST_PAUSE
        while True:
            time.sleep(pause)
            pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE)
            try:
                asked = {name for name in os.listdir(self.folder) if name.endswith(QUESTION)}
            except OSError:  # The process may be out of file descriptors for a moment.
                continue
            for name in asked - seen:
                self._start_answer(name.removesuffix(QUESTION))
            if asked != seen:  # After an answer, the next question is near.
                pause = _SHORTEST_PAUSE
            seen = asked
            self._forget_idle()

    def _start_answer(self, name: str) -> None:
        try:
            threading.Thread(target=self._answer, args=[name], name="shardwright-relay", daemon=True).start()
        except RuntimeError as error:  # No thread starts while Python shuts down.
            self._finish(name, error)

    def _answer(self, name: str) -> None:
        failure = None
        try:
            self._write_records(name)
        except BaseException as error:  # Nothing may leave the graph waiting.
            failure = error
        self._finish(name, failure)

    def _write_records(self, name: str) -> None:
        label, token, step = name.split(SEPARATOR)
        stream = self._streams[label]
        with self._lock:
            iterator = self._waiting.pop((label, token), _Iterator())
        iterator.delete_answer()
        groups = iterator.groups
        if groups is None or iterator.step != int(step):
            groups = stream.groups(int(step))
        data = next(groups)
        path = os.path.join(self.folder, name)
        with open(path + RECORDS, "wb") as file:
            file.write(data.data)
        with self._lock:
            self._waiting[label, token] = _Iterator(path, int(step) + stream.length, groups)
            rivals = [rival for key, rival in self._waiting.items() if key[0] == label]
            for rival in rivals[:-_MOST_ITERATORS]:
                rival.groups = None

    def _finish(self, name: str, failure: BaseException | None) -> None:
        path = os.path.join(self.folder, name)
        if failure is not None:
            _Iterator(path).delete_answer()
            message = str(failure) if isinstance(failure, Error) else f"{type(failure).__name__}: {failure}"
            with suppress(OSError), open(path + ERROR, "w", encoding="utf-8", errors="replace") as file:
                file.write(message)
        with suppress(OSError):
            os.remove(path + QUESTION)

    def _forget_idle(self) -> None:
        with self._lock:
            for key, iterator in list(self._waiting.items()):
                if time.monotonic() - iterator.last_used > _IDLE_SECONDS:
                    self._waiting.pop(key).delete_answer()


@functools.cache
def _relay_of(process: int) -> Relay:
    return Relay()


def own_relay() -> Relay:
    """A forked child has none of its parent's threads, and so needs a relay of its own."""
    return _relay_of(os.getpid())
