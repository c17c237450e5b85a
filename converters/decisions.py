"""Take it, or ask: the one rule by which a conversion reads a source.

Where the evidence shows what the owner means, that reading is taken, and the summary says so in one line. Where it
leaves two readings that real files have, the conversion stops before any work, and gives the command for each. There
is no third way: a warning is only for a cost, never for a result that may be wrong.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import DataError, option
from shardwright.questions import Answer, Question, ask_all


@dataclass(frozen=True)
class Decision:
    """A reading that was taken on evidence.

    Attributes:
        text: What was taken, and on what evidence, as a sentence.
        options: The keywords, of the source or of `convert`, that select this reading for the whole source. The
            manifest keeps them, and a replay passes them, so that it does not depend on the defaults of its day.
        other: How to get the other reading, where there is one.
        changes_data: Whether values are changed or left out, as where a row is skipped or spellings are merged.
    """

    text: str
    options: Mapping[str, Any]
    other: Answer | None
    changes_data: bool

    def __str__(self) -> str:
        return f"{self.text} If {self.other.meaning}, {self.other.how()}." if self.other else self.text


@dataclass
class Decisions:
    """All that one conversion has taken, and all that it has to ask. It lives in the driver, never in a task."""

    taken: list[Decision] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)

    def take(
        self,
        text: str,
        options: Mapping[str, Any] | None = None,
        *,
        other: Answer | None = None,
        changes_data: bool = False,
    ) -> None:
        """Say a `Decision`. What any reader would expect, such as a comma in a CSV, needs none."""
        decision = Decision(text, options or {}, other, changes_data)
        if decision not in self.taken:
            self.taken.append(decision)

    def ask(self, text: str, *answers: Answer) -> None:
        """Note a question, and go on with any reading, so that all questions come in one message.

        Where there is no going on, `raise decisions.stop(...)` instead.
        """
        question = Question(text, answers)
        if question not in self.questions:
            self.questions.append(question)

    def stop(self, text: str, *answers: Answer) -> Exception:
        """The error to raise now, for this question and those before it."""
        self.ask(text, *answers)
        return ask_all(self.questions)

    def require_answers(self) -> None:
        if self.questions:
            raise ask_all(self.questions)

    def require_no_change(self) -> None:
        changes = [str(decision) for decision in self.taken if decision.changes_data]
        if changes:
            title = f"{option('strict', True)} changes nothing on evidence, so nothing was written. Without it:"
            raise DataError("\n  ".join([title, *changes]))

    def options(self) -> dict[str, Any]:
        """What the manifest keeps. Lists and dicts of several decisions are joined."""
        joined: dict[str, Any] = {}
        for decision in self.taken:
            for keyword, value in decision.options.items():
                if isinstance(value, list):
                    value = [*joined.get(keyword, []), *value]
                elif isinstance(value, Mapping):
                    value = {**joined.get(keyword, {}), **value}
                joined[keyword] = value
        return joined
