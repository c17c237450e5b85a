"""The running command, written again with the flags that answer a question."""

import shlex
from collections.abc import Sequence

import click

from shardwright import storage
from shardwright.errors import addressing, option
from shardwright.questions import Answer


@addressing(command_line=True)
def with_answers(context: click.Context, arguments: Sequence[str], answers: Sequence[Answer]) -> str:
    """`arguments` are the words that followed the command's name."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    path, command = context.command_path.removeprefix(context.find_root().command_path).split(), context.command
    positional, flags = _parse(command, arguments[:cut])
    for answer in answers:
        if answer.source:
            assert context.parent is not None and isinstance(context.parent.command, click.Group)
            name, *positional = answer.source.arguments
            path, command = [*path[:-1], name], context.parent.command.commands[name]
            flags = [flag for flag in flags if _option(command, flag[0])]
        added = [_parse(command, shlex.split(option(*pair)))[1] for pair in answer.options.items()]
        replaced = [_option(command, option(keyword)) for keyword in answer.without]
        replaced += [found for own in added if (found := _option(command, own[0][0])) and not found.multiple]
        flags = [flag for flag in flags if _option(command, flag[0]) not in replaced]
        flags += [flag for own in added for flag in own if flag not in flags]
    words = ["shardwright", *path, *positional, *(word for flag in flags for word in flag), *arguments[cut:]]
    return shlex.join(map(storage.without_secrets, words))


def _option(command: click.Command, word: str) -> click.Option | None:
    """The option of a word such as --seed, --seed=1, -o or -oout."""
    name = word.partition("=")[0] if word.startswith("--") else word[:2]
    options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
    return next((found for found in options if name in (*found.opts, *found.secondary_opts)), None)


def _parse(command: click.Command, words: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The positional arguments, and each flag with its value."""
    positional, flags, left = [], [], list(words)
    while left:
        word = left.pop(0)
        found = _option(command, word)
        if found is None:
            positional.append(word)
            continue
        takes_next = not found.is_flag and word in found.opts and bool(left) and _option(command, left[0]) is None
        flags.append([word, left.pop(0)] if takes_next else [word])
    return positional, flags
