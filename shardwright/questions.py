"""Stop and ask, where the evidence leaves two readings that real data has.

A question is data: what is unclear, and the answers, each with the options that select it. All questions are worded
here. On the command line every answer comes as a whole command, which runs as it stands.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from shardwright.errors import UsageError, option, spelled

_MOST_COMMANDS = 12


@dataclass(frozen=True)
class OtherSource:
    """A source to convert in place of the one that was given.

    Attributes:
        arguments: What follows `shardwright convert`, as in ("pairs", "image=images/", "mask=masks/").
        python: The same as a call, as in "sw.ImagePairs({'image': 'images/', 'mask': 'masks/'})".
    """

    arguments: Sequence[str]
    python: str


@dataclass(frozen=True)
class Answer:
    """One reading, and how the user selects it.

    >>> sw.Answer("the first row is a record", {"header": False}).how()
    'pass header=False'

    Attributes:
        meaning: The reading, as a clause: "the first row is a record".
        options: Keywords and their values, as `errors.option` takes them. A flag that may be repeated is added to
            those that were given; any other replaces its earlier value.
        without: Keywords that must be taken out of the call first.
    """

    meaning: str
    options: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    without: Sequence[str] = ()
    source: OtherSource | None = None

    def how(self) -> str:
        """What to change in the call, as a clause."""
        steps = []
        if self.source:
            command = " ".join(["convert", *self.source.arguments])
            steps.append(f"use {spelled(command_line=command, python=self.source.python)}")
        if self.without:
            steps.append(f"leave out {', '.join(map(option, self.without))}")
        if self.options:
            flags = [option(keyword, value) for keyword, value in self.options.items()]
            steps.append(f"pass {spelled(command_line=' ', python=', ').join(flags)}")
        return " and ".join(steps)


@dataclass(frozen=True)
class Question:
    """`text` is whole sentences: where, what was seen, and what is unclear."""

    text: str
    answers: Sequence[Answer]


class AmbiguityError(UsageError):
    """The data can be read in several ways, and nothing was done. The message gives the options for each reading."""

    questions: Sequence[Question] = ()


CommandWriter = Callable[[Sequence[Answer]], str]
_command_writer: ContextVar[CommandWriter | None] = ContextVar("command_writer", default=None)


@contextmanager
def answered_by_commands(writer: CommandWriter) -> Iterator[None]:
    """Inside this block, `writer` gives the running command, changed as some answers say."""
    token = _command_writer.set(writer)
    try:
        yield
    finally:
        _command_writer.reset(token)


def ask(text: str, *answers: Answer) -> AmbiguityError:
    """The error to raise for one question."""
    return ask_all([Question(text, answers)])


def ask_all(questions: Sequence[Question]) -> AmbiguityError:
    """The error to raise for several. Each command that it prints answers all of them."""
    writer = _command_writer.get()
    lines = []
    if writer and math.prod(len(question.answers) for question in questions) <= _MOST_COMMANDS:
        lines += [question.text for question in questions]
        for answers in itertools.product(*(question.answers for question in questions)):
            lines += [f"  If {', and '.join(answer.meaning for answer in answers)}:", f"    {writer(answers)}"]
    else:
        for question in questions:
            lines += [question.text, *(f"  If {answer.meaning}, {answer.how()}." for answer in question.answers)]
    error = AmbiguityError("\n".join(lines))
    error.questions = tuple(questions)
    return error
