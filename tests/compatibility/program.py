"""A user's program that follows the manual. It changes only by the upgrade steps of CHANGELOG.md."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import h5py
import lmdb
import numpy as np
import tensorflow as tf
from PIL import Image

import shardwright as sw


def command(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "shardwright", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def raises(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as error:
        return isinstance(error, sw.Error)
    return False


pixels = np.arange(20 * 8 * 8 * 3).astype(np.uint8).reshape(20, 8, 8, 3)
with h5py.File("a.h5", "w") as file:
    file.update({"data/x": pixels, "label": np.arange(20) % 2, "score": np.arange(20) / 4})
    file.update({f"cases/{i}/scan": pixels[i] for i in range(3)})
for i, image in enumerate(pixels):
    for path in (Path(f"pets/{('cat', 'dog')[i % 2]}/{i}.png"), Path(f"blur/{i}.png"), Path(f"sharp/{i}.png")):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
Path("labels.csv").write_text("file,kind,note\n" + "".join(f"{i}.png,k{i % 3},n\n" for i in range(20)))
Path("a.csv").write_text("Prices\nday;price;kind;photo\n01/02/2024;1,5;a;blur/0.png\n03/02/2024;?;b;blur/1.png\n")
with lmdb.open("db") as environment, environment.begin(write=True) as transaction:
    transaction.put(b"0", Path("blur/0.png").read_bytes())

# Sources and conversions.
source = sw.HDF5("a.h5", features={"image": "data/x", "label": "label", "score": "score"}, axis=0, raw=True)
assert sw.convert(source, "faces", dry_run=True, shard_size="1MB").dry_run
result = sw.convert(
    source,
    "faces",
    splits={"train": 0.8, "val": 0.2},
    stratify="label",
    shuffle=True,
    seed=1,
    shards=2,
    cast={"score": "float32"},
    skip_bad="1%",
    workers=2,
    beam_options=[],
    quiet=True,
)
assert isinstance(result, sw.Conversion)
assert (result.splits, result.shards) == ({"train": 16, "val": 4}, {"train": 2, "val": 2})
assert (result.records, result.rejected, result.rejects, result.path) == (20, 0, None, str(Path("faces").absolute()))
assert result.bytes > 0 and result.schema["score"].dtype == "float32" and isinstance(result.notes, tuple)
assert sw.convert(source, "faces", split="test", cast=["score=float32"], compression="gzip").splits == {"test": 20}
assert sw.convert(source, "faces", split="test", append=True, again=True).records == 20
assert sw.convert(source, "faces", split="test", overwrite=True).records == 20
assert sw.convert(source, "groups", splits="a=0.5,b=0.5", split_by="score").records == 20
table = sw.Table(
    "a.csv",
    label="kind",
    image="photo",
    features=["when=day", "price", "kind", "photo"],
    delimiter=";",
    decimal=",",
    date_format="%d/%m/%Y",
    text_encoding="utf-8",
    header_row=2,
    na="?",
)
sources = {
    "cases": (sw.HDF5("a.h5", per_group="cases/*"), ["scan", "key"]),
    "pairs": (sw.ImagePairs({"x": "blur", "y": "sharp"}, mask=["y"], any_size=True, resize=4), ["x", "y", "key"]),
    "halves": (sw.ImagePairs({"x": "blur", "y": "blur"}, side_by_side=True, encoding="raw"), ["x", "y", "key"]),
    "folders": (sw.ImageFolder("pets", channels=1), ["image", "label", "key"]),
    "labelled": (sw.ImageFolder("blur", labels="labels.csv", label_column="kind"), ["image", "label", "key"]),
    "table": (table, ["when", "price", "kind", "photo"]),
    "entries": (sw.LMDB("db", channel_order="rgb"), ["image", "key"]),
    "tuples": (sw.Records(zip(pixels, range(20), strict=True), names=["a", "b"], images=["a"]), ["a", "b"]),
}
for name, (each, features) in sources.items():
    assert list(sw.convert(each, name).schema) == features, name
assert [record["price"] for record in sw.open("table")] == [1.5, None]

# Schemas.
schema = sw.Schema(
    {
        "user": sw.Feature("int64", min=0, max=9),
        "clicks": sw.Feature("int32", (None,)),
        "kind": sw.Feature("int64", classes=["new", "old"]),
        "score": sw.Feature("float32", optional=True, finite=True, max_missing=1),
        "origin": sw.Feature("text", provenance=True, allowed=["web"]),
    }
)
schema.save("schema.json")
assert sw.Schema.load("schema.json") == schema == sw.Schema.from_json(json.loads(schema.dumps()))
assert schema.require("clicks").describe() == "int32[?]" and not schema["kind"].is_image
visits = [{"user": i, "clicks": [3] * i, "kind": "new", "origin": "web"} for i in range(4)]
assert sw.Schema.infer(visits)["clicks"].shape == (None,)
sw.convert(sw.Records(lambda: visits, schema=schema), "visits")
with beam.Pipeline("FnApiRunner") as pipeline:
    _ = pipeline | beam.Create(visits) | sw.WriteDataset("streamed", "schema.json", split="train", shards=2)
assert sw.diff("visits", "streamed:train").compatible and sw.diff(schema, "schema.json").compatible
assert not sw.diff("visits", "faces").to_json()["compatible"]


# A source of the user's own.
class Lines:
    def __init__(self, rows):
        self.rows = rows

    def blocks(self, only=None):
        positions = self.rows.positions()
        kept = positions[positions != 3]
        yield sw.Block(kept, {"n": sw.Column.dense(kept)}, (sw.Reject(3, "it is odd"),) if 3 in positions else ())

    def origin(self, position):
        return f"line {position}"


class Numbers(sw.Source):
    kind = "numbers"

    def arguments(self):
        return {}

    def survey(self, context):
        count = sum(context.map("Counting", len, ["abc", "defgh"]))
        return sw.Survey({"n": sw.Feature("int64")}, count, 8 * count, Lines, lambda: "same", ["A note."])


result = sw.convert(Numbers(), "numbers", skip_bad=1)
assert (result.records, result.rejected, result.notes[0]) == (7, 1, "A note.")
assert json.loads(Path(result.rejects).read_text()) == {"position": 3, "origin": "line 3", "reason": "it is odd"}

# Look-ups and batches.
data = pickle.loads(pickle.dumps(sw.open("faces", split="test")))
assert isinstance(data, sw.Dataset) and (len(data), data.split, data.splits["val"]) == (20, "test", 4)
assert (data[-1]["image"] == pixels[19]).all() and len(data[2:5]) == 3 and list(data.schema) == list(next(iter(data)))
T = sw.transforms
steps = [
    T.Resize(12, "bilinear", features=["image"]),
    T.CenterCrop(10),
    T.RandomCrop((8, 6)),
    T.RandomFlip(horizontal=True, vertical=True),
    T.ChannelsFirst(),
    T.ChannelsLast(),
    T.Normalize(-1, 1, source=(0, 255), mean=0.5, std=2),
    T.Cast("float16"),
    lambda record, seed: record,
]
train = sw.Reader(
    "faces",
    "train",
    batch_size=4,
    training=True,
    seed=2,
    inputs="image",
    targets="label",
    transforms=steps,
    masks=[],
    target="tpu",
    shuffle_memory="1MB",
    lanes=2,
)
assert (train.records, train.steps, train.batch_size, train.split, train.training) == (16, 4, 4, "train", True)
x, y = next(iter(train.dataset(worker=(1, 2), start_step=5, service=None)))
assert (x.shape, x.dtype, y.shape) == ((2, 8, 6, 3), tf.float32, (2,))
assert len(next(iter(train.distribute(tf.distribute.get_strategy(), start_step=1)))) == 2
val = sw.Reader("visits", batch_size=3, training=False, pad=True, features=["clicks", "score"], pad_to={"clicks": 5})
assert sorted(val().element_spec) == ["_mask", "clicks", "clicks__length", "score", "score__present"]
assert val(params={"batch_size": 1}).element_spec["clicks"].shape == (1, 5)
assert tf.data.TFRecordDataset("visits/train-g1-00000.tfrecord").map(val.parse).element_spec["clicks"].shape == (5,)
dali = sw.Reader("faces", "val", batch_size=2, training=False).dali(device="cpu", worker=(0, 1), threads=1, size=None)
assert (dali.steps, dali.records, dali.names) == (2, 4, ["image", "label", "score"])
assert issubclass(sw.MultiWorkerStrategy, tf.distribute.MultiWorkerMirroredStrategy)

# Checks.
report = sw.validate("visits", schema="schema.json", against_source=sw.Records(visits), target="tpu", workers=1)
assert isinstance(report, sw.Report) and report.ok and (report.records, report.shards, report.errors) == (4, 1, [])
assert all(isinstance(problem, sw.Problem) and problem.code for problem in report.warnings)
assert report.to_json()["version"] == 1
assert len(sw.adopt("faces/val-*", "theirs", split="val", schema=None, overwrite=True, workers=1, quiet=True)) == 4
assert raises(sw.UsageError, sw.open, "nowhere") and raises(sw.DataError, sw.convert, Numbers(), "bad")

# The command line.
assert command("convert", "hdf5", "a.h5", "-o", "cli", "--feature", "x=data/x", "--shards", "2").startswith("Wrote 20")
assert json.loads(command("inspect", "cli", "--json", "--head", "1"))["splits"] == {"train": 20}
assert "tf.io.parse_single_example" in command("inspect", "cli", "--snippet")
assert json.loads(command("validate", "cli", "--against-source", "--json"))["ok"]
command("diff", "faces", "cli", status=1)
command("export", "tfds", "cli")
assert len(command("export", "dali", "cli").splitlines()) == 2
assert Path("cli/features.json").exists() and sw.__version__
print("done")
