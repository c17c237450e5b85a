"""Real kills, a full disk and rival jobs."""

import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright.pipelines.workspace import workspace
from support import cli, convert, flip_bit, history, ids, noise, numbered, put, python, tree, wait_until, write_h5

# Forks a job for each n, which gets SIGKILL just before its n-th change to the file system.
KILLER = """
import dataclasses, json, os, shutil, signal, sys
import shardwright as sw, shardwright.pipelines.execution.beam
from shardwright.foreign.exports import export_parquet
class HDF5(sw.HDF5):  # Else each job would spend most of its time on starting a process to try the file in.
    def survey(self, context):
        return super().survey(dataclasses.replace(context, guard=None))
job, step, _ = eval("lambda out: " + sys.argv[1]), int(sys.argv[2]), (sw.convert, sw.delete, sw.repair)
for point in range(1, 1000, step):
    if os.path.exists("old"):
        shutil.copytree("old", f"killed-{point}")
    if not os.fork():
        changes = iter(range(1, 1000))
        def watch(event, arguments):
            is_write = event == "open" and isinstance(arguments[1], str) and arguments[1][0] in "wa"
            if (is_write or event in ("os.rename", "os.remove", "os.rmdir")) and next(changes) == point:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(watch)
        job(os.path.abspath(f"killed-{point}"))
        os._exit(0)
    if (status := os.wait()[1]) != signal.SIGKILL:
        assert status == 0
        shutil.rmtree(f"killed-{point}")
        break
"""
JOBS = {
    "new": {},
    "shuffled": {"shuffle": True},
    "overwrite": {"overwrite": True},
    "append": {"append": True},
    "added split": {"split": "test"},
}


def killed(job, step=1):
    """What `job`, an expression of the folder `out`, leaves when it is killed at each point. `old` is copied first."""
    python("-c", KILLER, job, step)
    return sorted(Path().glob("killed-*"), key=lambda path: int(path.name[7:]))


def killed_runs(options, step=1):
    write_h5("a.h5", id=np.arange(100, 130))
    return killed(f"sw.convert(HDF5('a.h5'), out, workers=1, quiet=True, **{options!r})", step)


def contents(out):
    return history(out) if Path(out, "manifest.json").exists() else None


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_a_kill_at_any_point_leaves_the_old_or_the_new_dataset_and_resumes_to_the_same_bytes(job):
    options = {"shards": 2, **JOBS[job]}
    if job not in ("new", "shuffled"):
        numbered(5, "old", shards=2)
        numbered(2, "old", start=5, append=True)  # So there is a version to keep, or to end.
        shutil.copytree("old", "unbroken")
    runs = killed_runs(options)
    convert(sw.HDF5("a.h5"), "unbroken", **options)
    states = [contents(out) for out in runs]
    assert [state for state, _ in itertools.groupby(states)] == [contents("old"), contents("unbroken")]
    assert len(runs) > 20
    resumed = 0
    for out, state in zip(runs, states, strict=True):
        # Once the journal is gone the job is over, and the same command would be a new one.
        if state == contents("old") or (out / ".work/commit.json").exists():
            resumed += any("Resumed" in note for note in convert(sw.HDF5("a.h5"), out, **options).notes)
            assert tree(out) == tree("unbroken"), out
        else:
            assert without_lock(out) == tree("unbroken")
    assert resumed > 5


def without_lock(out):
    return {name: data for name, data in tree(out).items() if name != ".work/lock"}


CHANGES = {
    "onto itself": "sw.convert(sw.Stored(out), out, overwrite=True, shuffle=True, workers=1, quiet=True)",
    "delete": "sw.delete(out, {'id': [1, 2, 4]}, workers=1, quiet=True)",
    "delete from an append": "sw.delete(out, {'id': 7}, workers=1, quiet=True)",
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_any_point_of_a_change_leaves_the_old_or_the_new_dataset(change):
    numbered(6, "old", shards=3)
    for start in (6, 8):
        numbered(2, "old", start=start, append=True)
    shutil.copytree("old", "unbroken")
    job = eval(f"lambda out: {CHANGES[change]}")
    job("unbroken")
    runs = killed(CHANGES[change], step=3 if change == "onto itself" else 1)
    states = [contents(out) for out in runs]
    assert [state for state, _ in itertools.groupby(states)] == [contents("old"), contents("unbroken")]
    assert len(runs) > 10
    for out, state in zip(runs, states, strict=True):
        if state == contents("old") or (out / ".work/commit.json").exists():
            job(os.path.abspath(out))
        # A dataset that was its own source has its own path on record.
        found = {name: data.replace(out.name.encode(), b"unbroken") for name, data in without_lock(out).items()}
        assert found == tree("unbroken"), out


@pytest.mark.slow
def test_a_kill_at_any_point_of_a_repair_leaves_each_file_as_it_was_or_mended():
    convert(sw.HDF5(write_h5("a.h5", id=np.arange(9))), "old", shards=3, shuffle=True)
    whole = tree("old")
    flip_bit("old/train-g1-00000.tfrecord", 20)
    flip_bit("old/index/train-g1-00001.idx", 8)
    os.remove("old/train-g1-00002.tfrecord")
    damaged = tree("old")
    runs = killed("sw.repair(out, workers=1, quiet=True)", step=2)
    assert len(runs) > 8
    for out in runs:
        left = tree(out)
        assert all(left.get(name) in (whole[name], damaged.get(name)) for name in whole)
        sw.repair(out, quiet=True)
        assert tree(out) == whole


@pytest.mark.slow
@pytest.mark.parametrize("is_there", [False, True], ids=["new folder", "empty folder"])
def test_a_kill_at_any_point_of_an_export_leaves_it_whole_or_absent_or_marked(is_there):
    numbered(6, "data", shards=2)
    cli("export", "parquet", "data", "-o", "unbroken")
    if is_there:
        os.mkdir("old")
    killed("export_parquet(os.path.abspath('data'), out, 1)")
    points = sorted({path.name.strip(".").removesuffix(".work") for path in Path().glob("*killed-*")})
    assert len(points) > 10
    for out in map(Path, points):
        files = {path.name: path.read_bytes() for path in out.glob("*.parquet")}
        if files != tree("unbroken"):
            assert not out.exists() or (is_there and (not files or (out / ".work").exists()))
            cli("export", "parquet", "data", "-o", out)
            assert tree(out) == tree("unbroken")
            assert not Path(f".{out}.work").exists()


def half_done(**options):
    runs = killed_runs({"shards": 3, **options}, step=4)
    return next(out for out in runs if len(list(out.glob(".work/job-*/*.done"))) == 2), runs


def test_finished_shards_are_not_written_again():
    out, _ = half_done()
    finished = {path.stat().st_ino for path in out.glob(".work/job-*/shard-0-[01]")}
    with pytest.raises(sw.DataError, match="has not finished"):
        sw.open(out)
    assert "Resumed: 2 of 3 tasks" in convert(sw.HDF5("a.h5"), out, shards=3).notes[0]
    assert len(finished & {path.stat().st_ino for path in out.glob("train-*")}) == 2


@pytest.mark.slow
def test_a_changed_source_or_option_is_never_mixed_in():
    out, runs = half_done()
    shutil.copytree(out, "other")
    assert "started over" in convert(sw.HDF5("a.h5"), "other", shards=3, cast={"id": "uint8"}).notes[0]
    times = os.stat("a.h5")
    write_h5("a.h5", id=np.arange(30))
    os.utime("a.h5", ns=(times.st_atime_ns, times.st_mtime_ns))
    convert(sw.HDF5("a.h5"), "unbroken", shards=2)
    for killed in runs:  # Those that died during the commit, too.
        if contents(killed) is None:
            convert(sw.HDF5("a.h5"), killed, shards=2)
            assert tree(killed) == tree("unbroken")
    assert ids("unbroken") == list(range(30))


@pytest.mark.slow
def test_a_spill_that_a_power_cut_damaged_is_written_again():
    out, _ = half_done(shuffle=True)
    flip_bit(next(out.glob(".work/job-*/spill-0-0")), -3)
    with pytest.raises(sw.DataError, match="was damaged"):
        convert(sw.HDF5("a.h5"), out, shards=3, shuffle=True)
    convert(sw.HDF5("a.h5"), out, shards=3, shuffle=True)
    assert sorted(ids(out)) == list(range(100, 130))


COMMAND = [sys.executable, "-m", "shardwright", "convert", "hdf5", "a.h5", "-o", "out"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_command_line_with_two_workers(number):
    write_h5("a.h5", x=noise(600, 100_000) // 8)
    flags = ["--shards", "40", "--compression", "gzip", "--workers", "2"]
    job = subprocess.Popen(
        [*COMMAND, *flags],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: list(Path("out").glob(".work/job-*/*.done")))
    job.send_signal(number)
    said = job.communicate()[1].strip()
    assert (job.returncode, said) == (
        (130, "Interrupted. The same command resumes.") if number == signal.SIGINT else (-9, "")
    )
    assert "Resumed" in convert(sw.HDF5("a.h5"), shards=40, compression="gzip").notes[0]
    convert(sw.HDF5("a.h5"), "unbroken", shards=40, compression="gzip")
    assert tree("out") == tree("unbroken")


def test_a_write_that_the_disk_refuses_leaves_the_old_dataset():
    numbered(3)
    before = tree("out")
    write_h5("a.h5", x=noise(10, 300_000))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    command = [*COMMAND, "--axis", "0", "--overwrite"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)
    assert "The disk is full" in done.stderr
    assert tree("out") == before


def test_a_second_job_on_one_output_is_turned_away():
    numbered(3)
    write_h5("a.h5", id=[7])
    with workspace(os.path.abspath("out")):
        done = subprocess.run([*COMMAND, "--overwrite"], capture_output=True, text=True, check=False)
    assert (done.returncode, ids()) == (1, [0, 1, 2])
    assert "Another job is writing" in done.stderr


def test_a_manifest_that_changed_under_a_job_stops_its_commit():
    numbered(3)

    def records():
        put("out/manifest.json", Path("out/manifest.json").read_text() + " ")
        yield {"id": 7}

    with pytest.raises(sw.DataError, match="changed by another job"):
        convert(sw.Records(records), append=True)
    assert ids() == [0, 1, 2]


def test_files_and_folders_are_synced_before_the_manifest_names_them(monkeypatch):
    synced, fsync, replace = set(), os.fsync, os.replace
    at_commit = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), synced.add(os.fstat(descriptor).st_ino)))
    monkeypatch.setattr(
        os,
        "replace",
        lambda old, new: (new.endswith("out/manifest.json") and at_commit.extend(synced), replace(old, new)),
    )
    numbered(6, shards=3)
    assert {path.stat().st_ino for path in [Path("out"), *Path("out").rglob("*")]} <= set(at_commit)
