"""A file that crashes its C library, or sends it round in circles, gives an error that names it."""

import ctypes
import hashlib
import os
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import h5py
import lmdb
import numpy as np
import psutil
import pytest

import shardwright as sw
from shardwright import tasks
from shardwright.pipelines.execution import worker
from shardwright.pipelines.execution.runner import running
from support import column, convert, stored, write_h5


def crashing_lmdb():
    """A value whose length reaches far past the end of the file."""
    with lmdb.open("bad.lmdb", subdir=False, lock=False) as environment, environment.begin(write=True) as transaction:
        for number in range(3):
            transaction.put(b"key-%d" % number, b"value")
    data = bytearray(Path("bad.lmdb").read_bytes())
    data[data.index(b"key-1") - 8 + 1] = 0xFF  # A node is its value's length, its flags, its key's length and its key.
    Path("bad.lmdb").write_bytes(data)
    return sw.LMDB("bad.lmdb")


def endless_hdf5(*, in_attribute=False):
    """The first object of the heap that holds strings has the size 0, so that the search never gets past it."""
    with h5py.File("bad.h5", "w") as file:
        file["group/x"] = np.arange(3)
        (file["group"].attrs if in_attribute else file["group"])["text"] = ["a", "b", "c"]
    data = bytearray(Path("bad.h5").read_bytes())
    first = data.index(b"GCOL") + 16
    data[first : first + 16] = bytes(16)
    Path("bad.h5").write_bytes(data)
    return "bad.h5"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(worker, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(worker, "PATIENCE_SECONDS", 0.15)
    monkeypatch.setattr(worker, "SLOWEST_BYTES_A_SECOND", 1e12)


@pytest.mark.slow
def test_a_crash_names_the_file_and_the_program_goes_on():
    with pytest.raises(sw.DataError, match=r"bad\.lmdb"):
        convert(crashing_lmdb(), workers=1)
    assert column(stored(sw.HDF5(write_h5("a.h5", x=[1, 2]))), "x") == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_crash_on_the_command_line(workers):
    crashing_lmdb()
    command = [sys.executable, "-m", "shardwright", "convert", "lmdb", "bad.lmdb", "-o", "out", "--workers", workers]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, done.stderr[:15]) == (1, "Error: bad.lmdb")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
@pytest.mark.parametrize(
    ("in_attribute", "options"), [(False, {}), (True, {"per_group": "*"})], ids=["dataset", "attribute"]
)
def test_an_endless_read_names_the_file(impatient, in_attribute, options):
    with pytest.raises(sw.DataError, match=r"bad\.h5"):
        convert(sw.HDF5(endless_hdf5(in_attribute=in_attribute), **options), workers=1, dry_run=True)


def _one_long_call():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 1_500_000)


def _while_reading(work):
    with tasks.reading("a.h5"):
        work()


def _between_blocks(work):
    with tasks.reading("a.h5"):
        for _ in tasks.unwatched_between([1]):
            work()


def _python_loop():
    end = time.process_time() + 0.5
    while time.process_time() < end:
        pass


def _in_a_worker(*tasks):
    with running(workers=1, quiet=True, use_beam=False) as runner:
        runner.guard(None)
        runner.scan("", lambda task: task[0](task[1]), tasks)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_only_one_busy_call_that_gets_nowhere_is_a_loop(impatient):
    _in_a_worker(
        (_while_reading, lambda: ctypes.CDLL(None).usleep(500_000)),
        (_while_reading, _python_loop),
        (_while_reading, lambda: np.random.default_rng(0).standard_gamma(2, 20_000_000)),  # It fills new memory.
        (_between_blocks, _one_long_call),
    )
    with pytest.raises(sw.DataError, match=r"a\.h5 is damaged: .* endless loop"):
        _in_a_worker((_while_reading, _one_long_call))


@pytest.mark.slow
def test_a_crash_of_the_user_s_function_is_not_blamed_on_the_file():
    source = sw.HDF5(write_h5("a.h5", x=[1, 2])).map(lambda record: os.abort())
    with pytest.raises(sw.DataError, match="A worker crashed with SIGABRT"):
        convert(source, workers=1)


def test_small_conversions_share_one_spare_process():
    def children():
        return {child.pid for child in psutil.Process().children()}

    convert(sw.HDF5(write_h5("a.h5", x=[1, 2])), "first")
    before = children()
    with h5py.File("b.h5", "w") as file:  # Another process could not open it now.
        file["x"] = [3, 4]
        file.flush()
        assert column(stored(sw.HDF5("b.h5"), "second"), "x") == [3, 4]
    assert before and children() == before


@pytest.mark.slow
def test_a_worker_that_is_killed_while_it_reads_is_named_with_its_rows():
    task = types.SimpleNamespace(where=lambda: "a.h5, records 5 to 9")
    with running(workers=1, quiet=True, use_beam=False) as runner:
        runner.guard(None)
        with pytest.raises(sw.DataError, match=r"killed while it worked on a\.h5, records 5 to 9"):
            runner.scan("", lambda task: _while_reading(lambda: os.kill(os.getpid(), signal.SIGKILL)), [task])
