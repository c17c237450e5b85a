"""Small builders and oracles that many tests share."""

import io
import json
import re
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from click.testing import CliRunner
from PIL import Image

import shardwright as sw
from shardwright.cli import main

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def python(*arguments, timeout=600, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def convert(source, out="out", **options):
    return sw.convert(source, out, quiet=True, **options)


def stored(source, out="out", **options):
    """Convert, and open the result."""
    convert(source, out, **options)
    return sw.open(out, options.get("split"))


def from_dicts(records, out="out", **options):
    return stored(sw.Records(records), out, **options)


def numbered(count, out="out", start=0, **options):
    """A dataset whose records are {"id": 0}, {"id": 1} and so on."""
    return convert(sw.Records([{"id": i} for i in range(start, start + count)]), out, **options)


def column(data, name):
    return [value.tolist() if hasattr(value, "tolist") else value for value in (record[name] for record in data)]


def ids(out="out", split=None):
    return column(sw.open(out, split), "id")


def history(out="out"):
    """By number, the ids of each split in every version that the log says can be read."""
    kept = [entry["number"] for entry in json.loads(cli("log", out, "--json").stdout) if entry["ended_by"] is None]
    return {
        number: {
            split: column(sw.open(out, split, version=number), "id") for split in sw.open(out, version=number).splits
        }
        for number in kept
    }


def write_h5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def manifest(out="out"):
    return json.loads(Path(out, "manifest.json").read_text())


def tree(folder):
    """Every file under a folder, with its bytes."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def noise(*shape, seed=0, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def image_bytes(pixels, kind="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, kind, **options)
    return file.getvalue()


def put(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def save_image(path, pixels, **options):
    kind = Image.registered_extensions()[Path(path).suffix.lower()]
    return put(path, image_bytes(pixels, kind, **options))


def assert_same(found, expected):
    """Equal in dtype, shape and every bit."""
    if expected is None or isinstance(expected, str | bytes):
        assert found == expected
        return
    found, expected = np.asarray(found), np.asarray(expected)
    expected = expected if expected.dtype.isnative else expected.astype(expected.dtype.newbyteorder("="))
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tolist() == expected.tolist() if found.dtype == object else found.tobytes() == expected.tobytes()


def batches(dataset, count=-1):
    return list(dataset.take(count).as_numpy_iterator())


def flip_bit(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).write_bytes(data)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def asked(*arguments):
    """The commands that a stopped command prints, by their meanings, each as the arguments for `cli`."""
    said = cli(*arguments, status=2).stderr
    commands = re.findall(r"^  If (.*):\n    shardwright (.*)$", said, re.MULTILINE)
    assert commands, said
    return {meaning: shlex.split(command) for meaning, command in commands}


def advised(message, *flags):
    """The arguments that a message advises for each of `flags`, as a user would paste them into a shell."""
    options = [option for command in main.commands["convert"].commands.values() for option in command.params]
    switches = {name for o in options if getattr(o, "is_flag", False) for name in (*o.opts, *o.secondary_opts)}
    arguments = []
    for flag in flags:
        value = "" if flag in switches else r" ((?:'[^']*'|\"[^\"]*\")+|\S+?)(?=[.,;:)]*(?:\s|$))"
        found = list(dict.fromkeys(match[0] for match in re.finditer(rf"(?<![\w-]){flag}(?![\w-]){value}", message)))
        assert found, f"{flag} is not advised in: {message}"
        arguments += shlex.split(" ".join(found))
    return arguments
