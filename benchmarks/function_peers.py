"""A function that makes dicts, run by each tool on 2 processes: `function_peers.py TOOL STYLE COUNT OUT`.

In the style "map" it gives one dict for each number, and in "flat_map" some thousands for each call.
"""

import os
import sys

import functions

PROCESSES = 2


def shardwright(style, count, out):
    import shardwright as sw

    if style == "generator":
        source = sw.Records(functions.rows(0, count))
    elif style == "map":
        source = sw.Records({"id": index} for index in range(count)).map(functions.row_of)
    else:
        source = sw.Records(functions.calls(count)).flat_map(functions.rows_of)
    sw.convert(source, out, workers=PROCESSES, quiet=True)


def rows_of_call(call):
    yield from functions.rows_of(call)


def rows_of_calls(calls):
    for call in calls:
        yield from functions.rows_of(call)


def litdata(style, count, out):
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{out}/cache"
    import litdata

    function, inputs = (functions.row, list(range(count))) if style == "map" else (rows_of_call, functions.calls(count))
    litdata.optimize(function, inputs, f"{out}/data", chunk_bytes="64MB", num_workers=PROCESSES, start_method="fork")


def datasets(style, count, out):
    """Its cache of Arrow files is the dataset, so nothing is saved a second time."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    datasets.disable_progress_bars()
    os.makedirs(out, exist_ok=True)
    if style == "map":
        numbers = datasets.Dataset.from_dict({"id": range(count)})
        numbers.map(functions.row_of, remove_columns="id", num_proc=PROCESSES, cache_file_name=f"{out}/data.arrow")
    else:
        arguments = {"calls": functions.calls(count)}
        datasets.Dataset.from_generator(rows_of_calls, gen_kwargs=arguments, num_proc=PROCESSES, cache_dir=out)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]), sys.argv[4])
