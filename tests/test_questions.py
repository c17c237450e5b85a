"""A question stops the work, and every command that it prints runs as it stands."""

import shlex

import click
import pytest

import shardwright as sw
from shardwright.cli import main
from shardwright.cli.shell import with_answers
from shardwright.questions import Answer, OtherSource, Question, answered_by_commands, ask, ask_all

HEADER = Question("Is row 1 a header?", [Answer("it is", {"header_row": 1}), Answer("it is not", {"header_row": 0})])
SPLITS = Question("Splits?", [Answer("they are", {"own_splits": True}), Answer("they are not", {"own_splits": False})])


def changed(kind, arguments, *answers):
    top = click.Context(main, info_name="shardwright")
    group = click.Context(main.commands["convert"], top, "convert")
    return with_answers(click.Context(group.command.commands[kind], group, kind), shlex.split(arguments), answers)


@pytest.mark.parametrize(
    ("arguments", "answer", "expected"),
    [
        ("'a b.csv' -o out", Answer("", {"delimiter": ";"}), "'a b.csv' -o out --delimiter ';'"),
        ("--seed=1 a.csv -oout", Answer("", {"seed": 2}), "a.csv -oout --seed 2"),
        ("a.csv --label x -o out", Answer("", {"label": ["x", "y"]}), "a.csv --label x -o out --label y"),
        ("a.csv --shuffle -o out", Answer("", {"shuffle": False}), "a.csv -o out --no-shuffle"),
        ("a.csv --stratify -o out", Answer("", {"ordered": True}, without=["stratify"]), "a.csv -o out --ordered"),
        ("a.csv -o out -- --runner=X", Answer("", {"seed": 2}), "a.csv -o out --seed 2 -- --runner=X"),
    ],
)
def test_an_answer_changes_the_command_that_was_typed(arguments, answer, expected):
    assert changed("table", arguments, answer) == f"shardwright convert table {expected}"


def test_another_source_keeps_the_flags_that_it_takes():
    pairs = Answer("", {"mask": ["m"]}, source=OtherSource(["pairs", "x=d/x", "m=d/m"], ""))
    command = changed("images", "d --exclude junk -o out --seed 3", pairs)
    assert command == "shardwright convert pairs x=d/x m=d/m -o out --seed 3 --mask m"


def test_each_command_answers_all_open_questions():
    with answered_by_commands(lambda answers: repr([dict(answer.options) for answer in answers])):
        lines = str(ask_all([HEADER, SPLITS])).splitlines()
    assert lines[:3] == [HEADER.text, SPLITS.text, "  If it is, and they are:"]
    assert lines[3::2] == [
        f"    {[{'header_row': row}, {'own_splits': own}]}" for row in (1, 0) for own in (True, False)
    ]


def test_python_is_told_the_keywords():
    error = ask(HEADER.text, *HEADER.answers)
    assert isinstance(error, sw.AmbiguityError) and isinstance(error, sw.UsageError)
    assert str(error).splitlines()[1:] == ["  If it is, pass header_row=1.", "  If it is not, pass header_row=0."]
