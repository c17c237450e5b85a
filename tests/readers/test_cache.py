"""Training from a bucket: the same batches as from a disk, fetched when they are needed, and kept under a limit."""

# ruff: noqa: F811

import gc
import itertools
import os
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.errors import StorageError
from shardwright.readers import cache, relay
from shardwright.readers.tf import graph
from support import ROOT, batches, convert, flip_bit, numbered, put, python, tree, wait_until
from support.emulators import emulators, folder, proxy, upload  # noqa: F401

Counted = runpy.run_path(ROOT / "benchmarks/fetched.py")["Counted"]
RECORDS, SIZE = 400, 2000


def stored(out="out", count=RECORDS, size=SIZE, seed=0, **options):
    """The URL of a dataset in a store that counts what is fetched. The same files are at `out`."""
    fsspec.register_implementation("counted", Counted, clobber=True)
    noise = np.random.default_rng(seed).integers(0, 256, (count, size), np.uint8)
    convert(sw.Records([{"id": i, "x": x} for i, x in enumerate(noise)]), out, **{"shards": 4, **options})
    Counted.ranges.clear()
    return f"counted://{os.getcwd()}/{out}"


def one_pass(path, **options):
    return list(sw.Reader(path, batch_size=40, training=False).numpy(**options))


def fetched_by(action):
    Counted.ranges.clear()
    action()
    return Counted.shard_bytes()


def shard_bytes(out="out"):
    return sum(path.stat().st_size for path in Path(out).glob("*.tfrecord*"))


def kept():
    return [path for kind in ("ranges", "shards") for path in Path("cache", kind).glob("*") if path.suffix != ".lock"]


def kept_bytes():
    return sum(path.stat().st_blocks * 512 for path in kept())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compression", "options"),
    [
        (None, {"training": True, "shuffle_memory": 500_000}),
        (None, {"training": False, "split": "train[7:]"}),
        ("gzip", {"training": True, "indices": np.arange(0, 3000, 2)}),
    ],
)
def test_the_graph_gives_the_batches_of_a_local_copy_with_no_python_op(compression, options):
    url = stored(count=3000, size=10, compression=compression)
    dataset = sw.Reader(url, batch_size=48, **options).dataset(worker=(1, 2), start_step=1)
    gc.collect()
    local = sw.Reader("out", batch_size=48, **options).numpy(worker=(1, 2), start_step=1)
    np.testing.assert_equal(batches(dataset, 70), list(itertools.islice(local, 70)))
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    ops = {node.op for function in graph.library.function for node in function.node_def}
    assert "WriteFile" in ops
    assert not [op for op in ops if "PyFunc" in op or "Generator" in op]


@pytest.mark.slow
def test_iterators_may_be_many_dropped_or_forgotten(monkeypatch):
    url = stored()
    options = {"batch_size": 8, "training": True, "shuffle_memory": 200_000}
    expected = [batch["id"].tolist() for batch in itertools.islice(sw.Reader("out", **options).numpy(), 12)]
    tf.random.set_seed(1)
    dataset = sw.Reader(url, **options).dataset()
    tf.random.set_seed(None)
    for _ in range(3):
        iter(dataset)
    iterators = [iter(dataset) for _ in range(6)]
    for step, ids in enumerate(expected):
        assert [next(iterator)["id"].numpy().tolist() for iterator in iterators] == [ids] * 6
        if step == 5:
            with monkeypatch.context() as patch:
                patch.setattr(relay, "_IDLE_SECONDS", 1)
                wait_until(lambda: len(os.listdir(relay.own_relay().folder)) == 1)


@pytest.mark.slow
def test_sessions_and_strategies_read_a_store_and_a_job_ends_while_it_waits():
    stored()
    program = f"""
import os, runpy, threading, time, tensorflow as tf, shardwright as sw
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.config.experimental.enable_op_determinism()
Counted = runpy.run_path("{ROOT}/benchmarks/fetched.py")["Counted"]
reader = sw.Reader("counted://{os.getcwd()}/out", batch_size=160, training=False, pad=True)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
steps = iter(reader.distribute(strategy))
assert [int(strategy.gather(next(steps)["id"], 0)[81]) for _ in range(5)] == [81, 241, 0, 81, 241]
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    iterator = tf.compat.v1.data.make_initializable_iterator(reader.dataset())
    for _ in range(2):
        session.run(iterator.initializer)
        assert session.run(iterator.get_next())["id"].tolist() == list(range(160))

from shardwright.readers import relay
relay.Stream.groups = lambda *_: time.sleep(10**6)
waiting = [iter(reader.dataset()) for _ in range(2)]
threading.Thread(target=waiting[0].get_next_as_optional, daemon=True).start()
time.sleep(0.2)
del waiting[1]
print(relay.own_relay().folder)
"""
    # A graph that asks while Python exits makes the folder anew, for an empty question.
    assert not any(tree(python("-c", program, timeout=200).strip()).values())


@pytest.mark.slow
def test_a_worker_fetches_its_share_when_it_needs_it_and_only_once():
    url = stored()
    reader = sw.Reader(url, batch_size=8, training=True, shuffle_memory=40_000)
    dataset = reader.dataset()
    assert Counted.shard_bytes() < 5 * 4096  # Shards of one size are told apart by their ends.
    assert 0 < fetched_by(lambda: batches(dataset, 1)) < shard_bytes() / 2
    url = stored("other")
    reader = sw.Reader(url, batch_size=40, training=False)
    Counted.ranges.clear()
    list(reader.numpy(worker=(1, 4)))
    share = sum(size for path, size in Counted.ranges if "other/train" in path)
    assert share == pytest.approx(shard_bytes("other") / 4, abs=100)
    list(reader.numpy())
    Counted.ranges.clear()
    list(reader.numpy())
    assert [path for path, _ in Counted.ranges if "other/" in path] == []


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("limit", [0, 1000, 500_000])
def test_a_dataset_that_is_larger_than_the_limit_is_read(monkeypatch, compression, limit):
    monkeypatch.setenv("SHARDWRIGHT_CACHE_SIZE", str(limit))
    url = stored(compression=compression)
    for _ in range(2):
        np.testing.assert_equal(one_pass(url), one_pass("out"))
        assert limit // 3 - 1000 < kept_bytes() <= limit


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_what_was_used_longest_ago_is_evicted(monkeypatch, compression):
    monkeypatch.setenv("SHARDWRIGHT_CACHE_SIZE", "500kB")
    urls = {name: stored(name, count=100, shards=1, compression=compression) for name in "abc"}

    def is_fetched(name):
        for path in kept():  # A file's clock may tick more slowly than this test runs.
            if path.parent.name == "ranges":
                os.utime(path, (0, path.stat().st_mtime - 1))
        return fetched_by(lambda: one_pass(urls[name])) > 0

    assert [is_fetched(name) for name in "abacab"] == [True, True, False, True, False, True]


def test_copies_that_others_open_by_path_are_not_evicted(monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_CACHE_SIZE", "300kB")
    paths = relay.own_paths(sw.Reader(stored(), batch_size=8, training=True)._plan)
    one_pass(stored("other"))
    assert [Path(path).read_bytes() for path in paths] == [p.read_bytes() for p in sorted(Path("out").glob("*.tfr*"))]
    for path in paths:
        cache._held_copies.pop(path).close()
    one_pass(stored("third"))
    assert kept_bytes() <= 300_000


@pytest.mark.parametrize(("compression", "count"), [(None, 400), (None, 4), ("gzip", 400)])
def test_damaged_and_stale_copies_give_no_wrong_record(compression, count):
    options = {"count": count, "size": RECORDS * SIZE // count, "compression": compression}
    url = stored(**options)
    one_pass(url)
    first, second, third, fourth = kept()
    flip_bit(first, 5000)
    os.truncate(second, 70_000)
    third.write_bytes(bytes(third.stat().st_size))
    fourth.unlink()
    Path("cache/ledger").write_bytes(b"?")
    np.testing.assert_equal(one_pass(url), one_pass("out"))
    shutil.rmtree("out")
    stored(seed=1, **options)
    np.testing.assert_equal(one_pass(url), one_pass("out"))


@pytest.mark.parametrize(("compression", "finding"), [(None, ", record 1: "), ("gzip", " does not match its checksum")])
def test_damage_in_the_store_is_named_and_not_kept(compression, finding):
    url = stored(compression=compression)
    shard = next(Path("out").glob("*00001.tfrecord*"))
    flip_bit(shard, 3000)
    with pytest.raises(sw.DataError, match=shard.name + finding):
        one_pass(url)
    flip_bit(shard, 3000)
    np.testing.assert_equal(one_pass(url), one_pass("out"))
    os.truncate(shard, 9)
    with pytest.raises(sw.DataError, match="has 9 bytes, and the manifest says"):
        sw.Reader(url, batch_size=8, training=True).dataset()


def test_a_cache_that_cannot_be_written_is_done_without_and_a_wrong_limit_is_refused(monkeypatch):
    url = stored()
    Path("cache").touch()
    with pytest.warns(UserWarning, match=r"cannot be written .* Set \$SHARDWRIGHT_CACHE to another folder"):
        np.testing.assert_equal(one_pass(url), one_pass("out"))
    monkeypatch.setenv("SHARDWRIGHT_CACHE_SIZE", "lots")
    with pytest.raises(sw.UsageError, match=r"\$SHARDWRIGHT_CACHE_SIZE is a size such as 128MB, not 'lots'"):
        one_pass(url)


def uploaded(scheme):
    url = folder(scheme)
    for name, data in tree("out").items():
        upload(f"{url}/{name}", data)
    return url


def served_bytes(proxy, ending=".tfrecord"):
    return sum(request.size for request in proxy.requests if request.kind == "get" and ending in request.target)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_an_emulator_serves_little_more_than_one_epoch_and_its_failure_reaches_the_trainer(proxy, scheme):
    stored(count=40, size=70_000, shards=2)
    url = uploaded(scheme)
    reader = sw.Reader(url, batch_size=8, training=True)
    assert relay.needs_relay(reader._plan)  # TensorFlow's own client must never start.
    dataset = reader.dataset()
    proxy.reset()
    np.testing.assert_equal(batches(dataset, 12), batches(sw.Reader("out", batch_size=8, training=True).dataset(), 12))
    assert 1 <= served_bytes(proxy) / shard_bytes() <= 1.5

    dataset = sw.Reader(uploaded(scheme), batch_size=40, training=False).dataset()
    proxy.fault = lambda request: 507
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"train-g1-0000\d\.tfrecord: .* failed.*507"):
        batches(dataset)
    proxy.reset()
    assert batches(dataset)[0]["id"].tolist() == list(range(40))


@pytest.mark.slow
def test_a_refusal_of_the_store_is_not_taken_for_one_of_the_disk(proxy):
    stored(count=8, shards=1, compression="gzip")
    stream = sw.Reader(uploaded("s3"), batch_size=8, training=False).numpy()
    proxy.fault = lambda request: 403
    with warnings.catch_warnings(action="error", category=UserWarning), pytest.raises(StorageError, match="credent"):
        next(stream)


@pytest.mark.slow
def test_processes_share_the_cache_whenever_one_is_killed(monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_CACHE_SIZE", "500kB")
    stored()
    stored("packed", compression="gzip")
    program = f"""
import fsspec, numpy as np, shardwright as sw
fsspec.register_implementation("store", type("Store", (fsspec.get_filesystem_class("file"),), dict(
    _strip_protocol=classmethod(lambda _, path: path.removeprefix("store://")))))
rows = sw.open("out").column("x")
mix = {{"store://{os.getcwd()}/out": 1, "store://{os.getcwd()}/packed": 1}}
for batch in sw.Reader(mix, batch_size=16, training=True, shuffle_memory=100_000).numpy():
    assert (batch["x"] == rows[batch["id"]]).all()
    print(flush=True)
"""
    jobs = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in range(2)]
    try:
        for job in jobs:
            assert job.stdout.read(25) == b"\n" * 25
            assert job.poll() is None
            job.kill()
    finally:
        for job in jobs:
            job.kill()
            job.communicate()
    assert kept_bytes() <= 500_000
    np.testing.assert_equal(one_pass(f"counted://{os.getcwd()}/packed"), one_pass("out"))


def test_a_loader_s_processes_fetch_each_window_once():
    reader = sw.Reader(stored(count=4000, size=4, shards=2), batch_size=2000, training=True)
    make, expected = reader._arrays((0, 1), None), reader._plan.order(0, 1).records(0, 8)
    Counted.ranges.clear()
    streams = [make(0, process, 4) for process in range(4)]
    assert [next(streams[step % 4])[1]["id"].tolist() for step in range(8)] == expected.tolist()
    assert Counted.shard_bytes() <= 1.5 * shard_bytes()
    assert len(Counted.ranges) < 700


@pytest.mark.slow
def test_tensorflow_reads_cloud_storage_only_where_that_is_exact_or_nothing_else_can(emulators, monkeypatch):
    """TensorFlow's gs:// has a fixed endpoint, so its paths are turned into file:// ones before any graph is built."""
    numbered(3000, shards=2)
    url, given, own_paths = uploaded("gs"), [], relay.own_paths

    def redirected(plan):
        given.extend(own_paths(plan))
        return [path.replace(url, f"file://{os.getcwd()}/out") for path in own_paths(plan)]

    monkeypatch.setattr(relay, "own_paths", redirected)
    monkeypatch.setenv(relay.BLOCK_SETTING, "0")
    Path("environ").write_bytes(f"{relay.BLOCK_SETTING}=16\0".encode())
    monkeypatch.setattr(relay, "_FIRST_ENVIRONMENT", "environ")
    readers = [sw.Reader(url, batch_size=512, training=training) for training in (True, False)]
    assert relay.needs_relay(readers[0]._plan)  # The setting came too late.
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="runs on another machine"):
        patch.setattr(graph, "can_reach_relay", lambda: False)
        readers[0].dataset()

    Path("environ").write_bytes(f"A=1\0{relay.BLOCK_SETTING}=0\0".encode())
    assert relay.needs_relay(sw.Reader(url, batch_size=1, training=True, indices=[1])._plan)
    given.clear()
    for reader in readers:
        local = sw.Reader("out", batch_size=512, training=reader.training).numpy(start_step=1)
        np.testing.assert_equal(batches(reader.dataset(start_step=1), 8), list(itertools.islice(local, 8)))
    assert given == [f"{url}/train-g1-0000{number}.tfrecord" for number in (0, 1, 0, 1)]
    assert not Path("cache").exists()


@pytest.mark.slow
def test_the_setting_counts_if_the_process_starts_with_it(monkeypatch):
    program = "from shardwright.readers import relay; print(relay.has_exact_reads())"
    monkeypatch.setenv(relay.BLOCK_SETTING, "0")
    assert python("-c", program).strip() == "True"


def test_look_ups_and_slices_fetch_only_their_part_of_an_index():
    url = stored(count=2000, size=40, shards=1)
    record_bytes = shard_bytes() / 2000
    for split, read in (("train", lambda data: data[1990:]), ("train[1000:1010]", list), ("train[-10:]", list)):
        data = sw.open(url, split)
        Counted.ranges.clear()
        np.testing.assert_equal(read(data), read(sw.open("out", split)))
        assert sum(size for path, size in Counted.ranges if "manifest" not in path) <= 1.5 * 10 * record_bytes


def open_to_others(folder):
    """The files that another user could read, going by the modes of all that leads to them."""
    found = []
    for path in Path(folder).iterdir() if Path(folder).stat().st_mode & 0o011 else ():
        if path.is_dir():
            found += open_to_others(path)
        elif path.stat().st_mode & 0o044:
            found.append(path.name)
    return found


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_only_its_owner_can_read_the_cache_also_one_that_was_open(compression):
    url = stored(count=40, compression=compression)
    one_pass(url)
    assert kept()
    assert [path for path in (Path("cache"), *Path("cache").rglob("*")) if path.stat().st_mode & 0o077] == []
    for unrelated in ([], ["notes.txt"]):
        for name in unrelated:
            Path("cache", name).touch()
        for path in (Path("cache"), *Path("cache").rglob("*")):
            path.chmod(0o755)
        one_pass(url)
        assert set(open_to_others("cache")) - {"ledger"} == set(unrelated)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_delete_purges_the_records_from_the_cache_and_keeps_the_other_shards(compression):
    url, other = (f"memory:///{os.getcwd()}/{name}" for name in ("people", "other"))
    for root in (url, other):
        convert(sw.Records([{"id": i} for i in range(40)]), root, shards=2, compression=compression)
        one_pass(root)
    put(f"cache/ranges/{'0' * 32}-0", "what an earlier release has kept")
    before = set(kept())
    sw.delete(url, {"id": 3})
    assert (len(before), len(kept())) == (5, 3)
    assert np.concatenate([batch["id"] for batch in one_pass(url)]).tolist() == [i for i in range(40) if i != 3]
    assert len(kept()) == 4
