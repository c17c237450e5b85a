"""`make bench-scale`: time and memory as a source grows tenfold. `scale.py FOLDER [SECTION...]`; it needs 45 GB."""

import shutil
import sys
from pathlib import Path

import workloads
from measure import SHARDWRIGHT, heading, in_turn, row, run, script, verdict, warm

LARGE = workloads.SHAPES["large"]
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
            row(title, f"`{flag}`", small, large, verdict(large.seconds / small.seconds / 10, 1.3, at_most=True))
    shutil.rmtree(out)


def gzip(folder):
    heading("A gzip-chunked HDF5 file of 2.4 GB", "1 worker", "2 workers", "speed-up")
    source, out = workloads.made(folder / "gzip.h5", workloads.write_arrays, 12_000, LARGE, True), folder / "out"
    warm(source)
    runs = in_turn({n: [*SHARDWRIGHT, "convert", "hdf5", source, "-o", out, "--workers", n] for n in (1, 2)}, 1, out)
    row(runs[1], runs[2], verdict(runs[1].seconds / runs[2].seconds, 1.6))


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


if __name__ == "__main__":
    for section in sys.argv[2:] or ("growth", "gzip", "start"):
        globals()[section](Path(sys.argv[1]).absolute())
