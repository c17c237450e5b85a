"""One file in many tasks gives what it gives in one."""

import gzip
import json
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.converters.tables import delimited, json_records
from shardwright.converters.tables import text_pieces as pieces
from support import convert, put, tree
from support.tables import read

NEVER = 1 << 40
CSV_ROWS = [
    *("7,cat,0.5", "8,Zoë,1", '9,"a, b",NA', '1,"two\nlines",2', '2,"\n3,dog,4\n",5', '3,"say ""hi""\n",6', "007,x,y"),
    *('4,15" tall,1', '5,"open,1', '6,"a" b,2', '7,"a\\"b",3', "", " ", ",,", "id,kind,x", "# a remark", "9,short"),
    *("1,2,3,4", "Total,,9", "1,a\r2,b,3"),
]
JSON_LINES = [
    *('{"x": 1, "y": "é"}', '{"x": 0.1}', '{"x": null, "z": [1, 2]}', '{"z": []}', '{"x": "n/a"}', '{"z": 3}'),
    *('{"b": [{"p": 1}]}', '{"b": []}', "", " ", "{", "null", '{"x": 1} {"x": 2}'),
]
FLAGS = st.sampled_from(
    [[], [], [], ["--skip-first", 3], ["--skip-last", 3], ["--pad-rows"], ["--quoting", "backslash"], ["--label", "x"]]
)


@contextmanager
def joinings():
    """Gives a list that gains, for each reading in several pieces, whether they could be joined."""
    outcomes, join = [], pieces.join_results

    def joined(results):
        whole = join(results)
        if len(results) > 1:
            outcomes.append(not whole.has_failed)
        return whole

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "join_results", joined)
        yield outcomes


@contextmanager
def cutting(stretch, piece):
    with pytest.MonkeyPatch.context() as patch, joinings() as outcomes:
        patch.setattr(delimited, "BLOCK_BYTES", 2 * stretch)
        patch.setattr(json_records, "BLOCK_BYTES", stretch)
        patch.setattr(pieces, "PIECE_BYTES", piece)
        yield outcomes


def outcome(stretch, piece, *arguments):
    with cutting(stretch, piece):
        try:
            return repr(read(*arguments))
        except sw.Error as error:
            return str(error)


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from(CSV_ROWS), min_size=8, max_size=24),
    st.sampled_from([",", "\t"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252"]),
    st.integers(20, 70),
    st.sampled_from([0, 99, 99]),
    FLAGS,
)
def test_delimited_text_reads_the_same_in_pieces(rows, delimiter, line_end, encoding, stretch, skip_bad, flags):
    text = "\n".join(["id,kind,x", *["1,dog,2.5"] * 3, *rows]).replace(",", delimiter).replace("\n", line_end)
    arguments = [put("a.csv", text.encode(encoding)), "--header-row", 1, "--text-encoding", encoding]
    arguments += ["--skip-bad", skip_bad, *flags]
    assert outcome(stretch, stretch, *arguments) == outcome(stretch, NEVER, *arguments)


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from(JSON_LINES), min_size=8, max_size=24),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(20, 70),
    st.sampled_from([0, 99, 99]),
)
def test_json_lines_read_the_same_in_pieces(lines, line_end, stretch, skip_bad):
    arguments = [put("a.jsonl", line_end.join([JSON_LINES[0], *lines])), "--skip-bad", skip_bad]
    assert outcome(stretch, stretch, *arguments) == outcome(stretch, NEVER, *arguments)


def test_cuts_inside_quoted_lines_need_no_second_reading():
    notes = [f'line one\nline, "{row}"\n' for row in range(200)]
    rows = [f'{row},"{note.replace(chr(34), chr(34) * 2)}"' for row, note in enumerate(notes)]
    rows.insert(150, "short")
    with cutting(200, 400) as outcomes:
        found = read(put("a.csv", "\r\n".join(["id,note", *rows])), "--skip-bad", 1)
    assert outcomes == [True]
    assert found.columns == {"id": list(range(200)), "note": notes}
    assert found.rejects == ["a.csv, row 152: expected 2 cells, found 1: 'short'"]


def test_a_cell_that_looks_like_rows_across_a_whole_piece_is_read_by_one_task():
    inner = "1,inner\n" * 100
    with cutting(50, 100) as outcomes:
        found = read(put("a.csv", f'id,note\n1,a\n2,"{inner}"\n3,c\n'), "--quoting", "double")
    assert (outcomes, found.columns["note"]) == ([False], ["a", inner, "c"])


@pytest.mark.parametrize("pack", [lambda text: gzip.compress(text.encode(), 0), lambda text: text.encode("utf-16")])
def test_a_file_that_can_only_be_read_from_its_start_is_not_cut(pack):
    with cutting(50, 100) as outcomes:
        found = read(put("a.csv", pack("x,y\n" + "1,2\n" * 200)))
    assert (outcomes, found.rows) == ([], [(1, 2)] * 200)


def test_a_stray_text_at_the_start_of_a_block_is_the_only_bad_line():
    lines = ['{"x": 11111}'] * 4 + ['{"x": "one"}'] + ['{"x": 11111}'] * 7
    with cutting(4 * len(lines[0] + "\n"), 4 * len(lines[0] + "\n")):
        found = read(put("a.jsonl", "\n".join(lines)), "--skip-bad", 1)
    assert [reject.partition(":")[0] for reject in found.rejects] == ["a.jsonl, line 5"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_worker_processes_write_the_bytes_that_one_task_does(name, monkeypatch):
    note = "word, " * 200 + "\nend"
    put("a.csv", "id,x,note\n" + "".join(f'{row},{row / 8},"{note}"\n' for row in range(36_000)))
    put("a.jsonl", "".join(json.dumps({"id": row, "x": row / 8, "note": note}) + "\n" for row in range(36_000)))
    with joinings() as outcomes:
        convert(sw.Table(name), "pieces", workers=2)
    monkeypatch.setattr(pieces, "PIECE_BYTES", NEVER)
    convert(sw.Table(name), "whole", workers=1)
    assert outcomes == [True]
    assert tree("pieces") == tree("whole")
