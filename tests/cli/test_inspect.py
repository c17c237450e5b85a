import json

import numpy as np

from support import batches, cli, from_dicts, numbered


def test_the_summary_and_the_first_records():
    from_dicts([{"x": 0.5, "name": "\x1b[2Jé", "v": [1, 2]}, {"x": 1.5, "name": None, "v": []}])
    assert cli("inspect", "out", "--head", 1).stdout.splitlines()[3:] == [
        "feature  type      missing    values",
        "x        float64              0.5 to 1.5, mean 1, sd 0.5",
        "name     text      1 (50.0%)  6 to 6 bytes",
        "v        int64[?]             1 to 2, mean 1.5, sd 0.5",
        "                              shape [0] to [2]",
        "                              length percentiles: 5% 0, 50% 0, 95% 2, 99% 2",
        "",
        "record 0",
        "  x       0.5",
        "  name    '\\x1b[2Jé'",
        "  v       [1, 2]",
    ]


def test_json_is_strict_json_for_any_value():
    from_dicts([{"x": np.float32([np.nan, 1]), "b": b"\xff", "c": 1j, "t": np.datetime64("2020-01-01")}])
    document = json.loads(cli("inspect", "out", "--json", "--head", 5).stdout)
    assert (document["splits"], document["head"]) == (
        {"train": 1},
        [{"x": ["nan", 1], "b": "/w==", "c": "1j", "t": "2020-01-01"}],
    )


def test_names_stay_text_in_the_snippet():
    name, out = "a']\nraise SystemExit #\"\\", "it's {here}"
    from_dicts([{name: np.int8(1)}], out, compression="gzip")
    from_dicts([{name: np.int8(2)}], out, append=True)
    program = {}
    exec(cli("inspect", out, "--snippet").stdout, program)
    assert batches(program["dataset"]) == [{name: 1}, {name: 2}]


def test_mistakes_get_a_line_and_the_status_for_their_kind():
    numbered(1)
    assert (
        cli("inspect", "out", "--split", "trian", status=2).stderr
        == "Error: Unknown split 'trian'. Did you mean 'train'?\n"
    )
    assert cli("convert", "hdf5", "none.h5", "-o", "x", status=2).stderr == "Error: none.h5 matches no file.\n"
    assert "is not an HDF5" in cli("convert", "hdf5", "out/manifest.json", "-o", "x", status=1).stderr
