"""The data that the benchmarks convert and read. It is seeded, made once, and kept in the work folder."""

import io
import shutil
from pathlib import Path

import h5py
import numpy as np

CLASSES = 100
ROWS = {"table": 1_000_000, "small": 500_000, "large": 8_000, "pairs": 2_000, "pngs": 60_000, "ids": 300_000}
FEWEST_ROWS = {"large": 2, "pairs": 2}
SHAPES = {"small": (32, 32, 3), "large": (3, 256, 256)}
FLOATS = [f"f{i}" for i in range(10)]
INTEGERS = ["label", *(f"i{i}" for i in range(1, 10))]


def sorted_labels(start, stop, rows):
    return np.arange(start, stop) * CLASSES // rows


def table_columns(rows):
    """Sorted by label. The integers span one to five bytes as varints."""
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=rows).astype(np.float32) for name in FLOATS}
    columns["label"] = sorted_labels(0, rows, rows)
    for digits, name in enumerate(INTEGERS[1:], 1):
        columns[name] = rng.integers(0, 10**digits, rows)
    return columns


def write_table(path, rows):
    columns = table_columns(rows)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(columns)
        return
    import pyarrow.csv
    import pyarrow.parquet

    (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(pyarrow.table(columns), path)


def write_arrays(path, rows, shape, gzip=False):
    """Random bytes; with `gzip`, of 4 bits each, so that there is something to inflate."""
    rng = np.random.default_rng(0)
    step = max(1, (64 << 20) // int(np.prod(shape)))
    with h5py.File(path, "w") as file:
        layout = {"chunks": (4, *shape), "compression": "gzip", "compression_opts": 1} if gzip else {}
        images = file.create_dataset("image", (rows, *shape), np.uint8, **layout)
        for start in range(0, rows, step):
            count = min(step, rows - start)
            noise = np.frombuffer(rng.bytes(count * int(np.prod(shape))), np.uint8).reshape(count, *shape)
            images[start : start + count] = noise & 15 if gzip else noise
        file["label"] = sorted_labels(0, rows, rows)


def write_pairs(root, count):
    """512x512 crops of scikit-learn's two photographs, sharp and blurred, at JPEG quality 90."""
    from PIL import Image, ImageFilter
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    photos = [Image.fromarray(photo).resize((960, 640)) for photo in load_sample_images().images]
    versions = {"sharp": photos, "blur": [photo.filter(ImageFilter.GaussianBlur(2)) for photo in photos]}
    for name in versions:
        (root / name).mkdir(parents=True)
    for index in range(count):
        left, top = rng.integers(0, 448), rng.integers(0, 128)
        for name, images in versions.items():
            images[index % 2].crop((left, top, left + 512, top + 512)).save(
                root / name / f"{index:05d}.jpg", quality=90
            )


def write_tiny_images(root, count, side=8):
    from PIL import Image

    rng = np.random.default_rng(0)
    files = []
    for _ in range(256):
        buffer = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).save(buffer, "PNG")
        files.append(buffer.getvalue())
    for label in range(CLASSES):
        (root / f"class{label}").mkdir(parents=True)
        for index in range(count // CLASSES):
            (root / f"class{label}" / f"{index}.png").write_bytes(files[(label + index) % 256])


def made(path: Path, write, *arguments):
    """`path`, written unless an earlier run finished it."""
    if not path.exists():
        partial = path.with_name("partial-" + path.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(partial, ignore_errors=True)
        write(partial, *arguments)
        partial.rename(path)
    return path


def write_ids(path, rows):
    with h5py.File(path, "w") as file:
        file["id"] = np.arange(rows)


def source(folder: Path, workload: str, scale: float = 1) -> Path:
    """With a `scale` of 0 it has so few records that converting it shows only the start-up."""
    folder = folder if scale == 1 else folder / f"times-{scale}"
    rows = max(FEWEST_ROWS.get(workload, CLASSES), int(ROWS.get(workload, ROWS["table"]) * scale))
    if workload in SHAPES:
        return made(folder / f"{workload}.h5", write_arrays, rows, SHAPES[workload])
    if workload == "pairs":
        return made(folder / "pairs", write_pairs, rows)
    if workload == "pngs":
        return made(folder / "pngs", write_tiny_images, rows, 32)
    if workload == "ids":
        return made(folder / "ids.h5", write_ids, rows)
    return made(folder / f"table.{'h5' if workload == 'table' else workload}", write_table, rows)
