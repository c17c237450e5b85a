"""Take it, or ask: the one rule by which a conversion reads a source.

Where the evidence shows what the owner means, that reading is taken, and the summary says so in one line. Where it
leaves two readings that real files have, the conversion stops before any work, and gives the command for each. There
is no third way: a warning is only for a cost, never for a result that may be wrong.
"""

import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from shardwright.errors import DataError, option
from shardwright.format.manifest import Write
from shardwright.questions import Answer, Question, ask_all

DECIDED = "decided"  # A key of a write's options.
CASES = ("lower", "upper", "capitalize")  # The methods of str that `Decided.case` may name.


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
    """All that one conversion has taken, and all that it has to ask. It lives in the driver, never in a task.

    A replay has nobody to ask. It goes on with any reading, and the stored checksums tell whether that was right.
    """

    taken: list[Decision] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    is_replay: bool = False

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
        if self.questions and not self.is_replay:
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
            joined = with_options(joined, decision.options)
        return joined


def with_options(given: Mapping[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
    """As on the command line, a list or a dict adds to the one that is given, and any other value replaces it."""
    joined = dict(given)
    for keyword, value in added.items():
        before = joined.get(keyword)
        if isinstance(value, list) and isinstance(before, str):
            before = [before]
        if isinstance(value, list) and isinstance(before, list):
            value = [*before, *(item for item in value if item not in before)]
        elif isinstance(value, Mapping) and isinstance(before, Mapping):
            value = {**before, **value}
        joined[keyword] = value
    return joined


@dataclass(frozen=True, kw_only=True)
class Decided:
    """What a write settled beyond its options. Replays, appends and resplits go by it. It holds no value of a record.

    Attributes:
        options: See `Decisions.options`.
        own_splits: Whether the source had splits of its own, and they were kept.
        copies: Whether the source named records that stay together, such as copies of a file.
        column: The feature that was found to hold each record's split.
        groups: The feature whose equal values were kept in one split, or in one window.
        case: The case into which those values were put, so that p1 and P1 are one group; "" for none.
        bounds: The keys at which each split's groups begin. See `splitting.group_keys`.
        cut: How ordered splits were cut: "" for the source as a whole, each "series", or each of the "runs" of `time`.
        time: The feature whose steps back in time end a series.
        overlap: Of windows: how many of those after one share records with it.
        series: Of windows: the features that tell their series apart.
        is_shuffled: Of windows: whether they have lost the order in which they were made.
        has_siblings: Whether some records were made of the same one.
        content: A digest of all stored records, whatever their order and their splits.
    """

    options: dict[str, Any] = field(default_factory=dict)
    own_splits: bool = False
    copies: bool = False
    column: str = ""
    groups: str = ""
    case: str = ""
    bounds: list[float] = field(default_factory=list)
    cut: str = ""
    time: str = ""
    overlap: int = 0
    series: list[str] = field(default_factory=list)
    is_shuffled: bool = False
    has_siblings: bool = False
    content: str = ""

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}

    @classmethod
    def of(cls, write: Write) -> "Decided":
        """For a write that kept none, as much as its options and its steps tell."""
        kept = write.options[DECIDED] if DECIDED in write.options else _derive_decided(write)
        if not isinstance(kept, dict) or not all(_is_valid(key, value) for key, value in kept.items()):
            raise DataError(f"The manifest is damaged: its option {DECIDED!r} is {reprlib.repr(kept)}.")
        return cls(**{member.name: kept[member.name] for member in fields(cls) if member.name in kept})


def _is_valid(key: str, value: Any) -> bool:
    """A manifest may have been edited. A key of a later release is passed over."""
    if not isinstance(value, type(getattr(Decided(), key, value))):
        return False
    if key in ("bounds", "series"):
        return all(isinstance(item, float if key == "bounds" else str) for item in value)
    return key != "case" or value in CASES


def _derive_decided(write: Write) -> dict[str, Any]:
    names_splits = "split" in write.options or "splits" in write.options
    derived: dict[str, Any] = {
        "own_splits": write.options.get("own_splits", not names_splits),
        "groups": write.options.get("split_by", ""),
    }
    steps = write.source.get("steps")
    for step in steps if isinstance(steps, list) else ():
        kind = step.get("step") if isinstance(step, dict) else None
        if kind in ("tiles", "flat_map", "pack"):
            derived["has_siblings"] = True
        elif kind == "windows" and all(isinstance(step.get(key), int) and step[key] > 0 for key in ("size", "stride")):
            derived["overlap"] = (step["size"] - 1) // step["stride"]
            is_dealt = "splits" in write.options and not write.options.keys() & {"ordered", "split_by"}
            derived |= {"series": step.get("by") or [], "is_shuffled": is_dealt or "shuffle" in write.options}
    return derived
