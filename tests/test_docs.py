"""The manual names only what exists, and all that does."""

import re

import pytest

from helpers import ROOT
from shardwright.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OF_OTHER_PROGRAMS = {
    "--runner",
    "--project",
    "--region",
    "--only-binary",
    "--no-deps",
    "--no-build-isolation",
    "--nthreads",
    "--wheel",
    "--nworkers",
}


def flags(command):
    own = {
        flag for option in command.params for flag in (*option.opts, *option.secondary_opts) if flag.startswith("--")
    }
    return own.union(*map(flags, getattr(command, "commands", {}).values()))


def test_the_documented_flags_are_the_real_ones():
    documented = {
        flag for page in PAGES for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z](?![\w-])", page.read_text())
    }
    assert documented - OF_OTHER_PROGRAMS - {"--help"} == flags(main) - {"--version"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_python_compiles(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        compile(code, page.name, "exec")
