"""`make reference`: writes the docstrings into api.md, and the commands' help into commands.md.

Each page marks the places, as in `<!-- from the code: Reader open -->`, and ends them with `<!-- end -->`.
"""

import inspect
import operator
import re
import textwrap
from collections import Counter
from functools import cached_property
from pathlib import Path

import click

import shardwright as sw
from shardwright.cli import main

DOCS = Path(__file__).parent
PLACE = re.compile(r"(<!-- from the code: (.*) -->\n)(?s:.*?)(<!-- end -->)")
# These are results, which nobody builds.
WITHOUT_CONSTRUCTOR = {"Conversion", "Dataset", "Report", "Problem", "Context", "Source", "Part", "Preprocessing"}
# What the manual shows has to keep working, and these serve only the package itself.
INTERNAL = re.compile(r"(Feature|Answer|Context|transforms)\..*|Source\.(urls|with_step)|Preprocessing\.lend_fits")
WIDTH = 116


def escape(text):
    """Keep * and < from being read as markup, outside code."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"([*])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return re.sub(r"docs/(\w+\.md)", r"[\1](\1)", "`".join(parts))


def render_docstring(text):
    for block in text.split("\n\n"):
        title, _, entries = block.partition("\n")
        if block.startswith(">>> "):
            yield f"```pycon\n{block}\n```"
        elif title in ("Example:", "Examples:"):
            yield f"```pycon\n{textwrap.dedent(entries)}\n```"
        elif title in ("Args:", "Keyword Args:", "Attributes:", "Raises:"):
            pairs = (entry.partition(": ") for entry in re.split(r"\n(?=\S)", textwrap.dedent(entries)) if entry)
            items = [f"- `{name}`: {escape(' '.join(meaning.split()))}" for name, _, meaning in pairs]
            yield "\n".join(items) if title.endswith("Args:") else "\n".join([title, "", *items])
        elif title == "Returns:":
            yield f"Returns: {escape(' '.join(entries.split()))}"
        else:
            yield escape(block)


def render_signature(name, function):
    """Without types, whose spelling varies with the versions of libraries."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    text = name + str(inspect.Signature([each for each in parameters if each.name not in ("self", "cls")]))
    return textwrap.fill(re.sub(r"<[^<>]*>", "...", text), WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def public_members(owner):
    """Those that a class defines itself, or takes from a base that is not public. A source shows none but its steps."""
    if issubclass(owner, sw.Source) and owner is not sw.Source:
        return
    for base in owner.__mro__:
        if base is not owner and (base.__name__ in sw.__all__ or owner is not sw.Source):
            continue
        for name, member in vars(base).items():
            found = getattr(owner, name, None)
            is_property = isinstance(member, property | cached_property)
            is_public = name == "__call__" or not name.startswith("_")
            if is_public and (is_property or inspect.isroutine(found)) and found.__doc__:
                yield name, found, is_property


def render_name(name):
    value = operator.attrgetter(name)(sw)
    yield f"### {name.rpartition('.')[2]}"
    is_class = inspect.isclass(value)
    is_built = is_class and name not in WITHOUT_CONSTRUCTOR and not issubclass(value, Exception)
    if not is_class or (is_built and value.__init__.__module__.startswith("shardwright")):
        yield f"```text\n{render_signature(f'sw.{name}', value.__init__ if is_class else value)}\n```"
    yield from render_docstring(inspect.cleandoc(value.__doc__))
    for own, member, is_property in public_members(value) if is_class else ():
        if not INTERNAL.fullmatch(f"{name}.{own}"):
            yield f"#### {name}.{own}"
            if not is_property:
                yield f"```text\n{render_signature(own, member)}\n```"
            yield from render_docstring(inspect.cleandoc(member.__doc__))


def render_flags(options):
    rows = ["| Flag | Meaning |", "|---|---|"]
    for option in options:
        value = "|".join(option.type.choices) if isinstance(option.type, click.Choice) else option.type.name.upper()
        usage = " / ".join([", ".join(option.opts), *option.secondary_opts])
        usage += "" if option.is_flag else f" {option.metavar or value}"
        rows.append("| `{}` | {} |".format(*(cell.replace("|", r"\|") for cell in (usage, escape(option.help or "")))))
    return "\n".join(rows)


def render_command(path, command, shown=frozenset()):
    """A group shows once the flags that all its commands share."""
    own = [each for each in command.params if isinstance(each, click.Option) and (each.name, each.help) not in shown]
    children = dict(getattr(command, "commands", {}))
    counts = Counter((each.name, getattr(each, "help", None)) for child in children.values() for each in child.params)
    shared = {key for key, count in counts.items() if count == len(children) and key[1]}
    if children:
        own = [each for each in next(iter(children.values())).params if (each.name, getattr(each, "help", 0)) in shared]
    arguments = [each.metavar or each.name.upper() for each in command.params if isinstance(each, click.Argument)]
    yield f"{'#' * (len(path) + 1)} {' '.join(path)}"
    if not children:
        yield f"`{' '.join(['shardwright', *path, *arguments])}`"
    yield escape(inspect.cleandoc(command.help).replace("\b\n", ""))
    if own:
        yield render_flags(own)
    for name, child in children.items():
        yield from render_command([*path, name], child, shared)


def render_page(page):
    def fill(place):
        names = place[2].split()
        if page.name == "commands.md":
            blocks = [block for name, command in main.commands.items() for block in render_command([name], command)]
        else:
            if names[0] == "transforms":
                names[:1] = [f"transforms.{name}" for name in sw.transforms.__all__]
            blocks = [block for name in names for block in render_name(name)]
        return "{}\n{}\n\n{}".format(place[1], "\n\n".join(filter(None, blocks)), place[3])

    return PLACE.sub(fill, page.read_text())


PAGES = [DOCS / "api.md", DOCS / "commands.md"]

if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page))
