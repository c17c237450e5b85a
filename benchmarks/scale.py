"""`make bench-scale`: time and memory as a source grows tenfold. `scale.py FOLDER [SECTION...]`; it needs 45 GB."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import workloads
from measure import SHARDWRIGHT, heading, in_turn, row, run, script, warm
from simulation import simulate

LARGE = workloads.SHAPES["large"]
WIDE_ROWS = 150
# The command, the sources' suffix and writer, and the smaller count.
GROWTH = {
    "HDF5, 1.3 to 13 GB": ("hdf5", ".h5", lambda path, rows: workloads.write_arrays(path, rows, LARGE), 6_600),
    "tiny images, 100k to 1M": ("images", "", workloads.write_tiny_images, 100_000),
    "CSV, 1M to 10M rows": ("table", ".csv", workloads.write_table, 1_000_000),
}


def growth(folder):
    heading("Tenfold", "source", "order", "smaller", "larger", "time per record")
    out = folder / "out"
    for title, (command, suffix, write, count) in GROWTH.items():
        runs = {"--no-shuffle": [], "--shuffle": []}
        for rows in (count, 10 * count):
            source = workloads.made(folder / f"{command}-{rows}" / f"source{suffix}", write, rows)
            for flag, found in runs.items():
                shutil.rmtree(out, ignore_errors=True)
                if command == "hdf5":
                    warm(source)
                found.append(run([*SHARDWRIGHT, "convert", command, source, "-o", out, flag], out))
            shutil.rmtree(source.parent)
        for flag, (small, large) in runs.items():
            row(title, f"`{flag}`", small, large, f"{large.seconds / small.seconds / 10:.2f}x")
    shutil.rmtree(out)


def gzip(folder):
    heading("A gzip-chunked HDF5 file of 2.4 GB", "1 worker", "2 workers", "speed-up")
    source, out = workloads.made(folder / "gzip.h5", workloads.write_arrays, 12_000, LARGE, True), folder / "out"
    warm(source)
    runs = in_turn({n: [*SHARDWRIGHT, "convert", "hdf5", source, "-o", out, "--workers", n] for n in (1, 2)}, 1, out)
    row(runs[1], runs[2], f"{runs[1].seconds / runs[2].seconds:.2f}x")


def start(folder):
    heading("The Reader's start", "table rows", "graph", "first batch", "first batch from step 10^9", "peak memory")
    out = folder / "out"
    for rows in (1_000_000, 10_000_000):
        run(
            [
                *SHARDWRIGHT,
                "convert",
                "hdf5",
                workloads.made(folder / f"table-{rows}.h5", workloads.write_table, rows),
                "-o",
                out,
            ],
            out,
        )
        warm(out)
        first, far = (run(script("reader_start.py", out, step)) for step in (0, 10**9))
        row(
            f"{rows:,}",
            f"{first.said['graph'] / 1e3:.0f} kB",
            *(f"{r.said['seconds']:.1f} s" for r in (first, far)),
            f"{first.peak:,.0f} MB",
        )
    shutil.rmtree(out)


def write_wide(path, columns):
    values = {f"c{index}": np.arange(WIDE_ROWS) + index for index in range(columns)}
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(values)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in pa.table(values).to_pylist()))
    else:
        (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(pa.table(values), path)


def write_record(path, megabytes):
    record = np.resize(np.random.default_rng(0).integers(0, 16, 999_983, np.uint8), (1, megabytes, 1_000_000))
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["data"] = record
    else:
        np.save(path, record)


def write_coded(path, rows):
    texts = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * 20_000])
    pyarrow.parquet.write_table(pa.table({"text": texts}), path, store_schema=False)


def time_conversion(folder, suffix, write, size, *flags):
    source, out = workloads.made(folder / f"{write.__name__}-{size}{suffix}", write, size), folder / "out"
    command = ["hdf5", source, "--axis", 0] if suffix == ".h5" else ["table", source]
    return run([*SHARDWRIGHT, "convert", *command, "-o", out, "--workers", 1, *flags], out)


def width(folder, sizes=(1_500, 15_000)):
    heading(f"{WIDE_ROWS} wide rows", "source", *(f"{size:,} columns" for size in sizes), "time per column")
    sources = {"CSV": ".csv", "Parquet": ".parquet", "JSON Lines": ".jsonl", "HDF5": ".h5"}
    jobs = {title: (suffix,) for title, suffix in sources.items()}
    jobs |= {f"CSV, `--shards {shards}`": (".csv", "--shards", shards) for shards in (1, 16)}
    for title, (suffix, *flags) in jobs.items():
        small, large = (time_conversion(folder, suffix, write_wide, size, *flags) for size in sizes)
        row(title, small, large, f"{large.seconds / small.seconds * sizes[0] / sizes[1]:.2f}x")


def record(folder, sizes=(100, 300)):
    heading("One uint8 record", "job", *(f"{size} MB" for size in sizes), "memory for each further byte")
    out, runs = folder / "out", {}
    for size in sizes:
        found = {
            "HDF5, `--shuffle`": time_conversion(folder, ".h5", write_record, size, "--shuffle"),
            "HDF5, gzip": time_conversion(folder, ".h5", write_record, size, "--compression", "gzip"),
            "npy": time_conversion(folder, ".npy", write_record, size),
            "`validate`": run([*SHARDWRIGHT, "validate", out, "--workers", 1]),
            "`inspect --head`": run([*SHARDWRIGHT, "inspect", out, "--head", 1]),
        }
        for title, one in found.items():
            runs.setdefault(title, []).append(one)
    for title, (small, large) in runs.items():
        row(title, small, large, f"{(large.peak - small.peak) / (sizes[1] - sizes[0]):.2f}x")


def dictionary(folder, sizes=(5_000, 50_000)):
    heading("Dictionary-encoded Parquet, one 20 kB string", *(f"{size:,} rows" for size in sizes), "memory")
    small, large = (time_conversion(folder, ".parquet", write_coded, size) for size in sizes)
    row(small, large, f"{large.peak / small.peak:.2f}x")


def simulation(_):
    simulate()


SECTIONS = {section.__name__: section for section in (growth, width, record, dictionary, gzip, start, simulation)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not SECTIONS.keys() >= set(sys.argv[2:]):
        sys.exit(f"Usage: scale.py FOLDER [SECTION...]. The sections are {', '.join(SECTIONS)}.")
    for name in sys.argv[2:] or SECTIONS:
        SECTIONS[name](Path(sys.argv[1]).absolute())
