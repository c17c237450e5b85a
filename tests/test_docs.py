"""The manual names only what exists, and all that does, and its examples run. `manual.py` tells how to add a page."""

import codeop
import re
import runpy
import socket
from pathlib import Path

import click
import pytest

import shardwright as sw
from shardwright.cli import main
from support import ROOT, manual, put

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCES = ["api.md", "commands.md"]
OF_OTHER_PROGRAMS = {
    "--runner",
    "--project",
    "--region",
    "--only-binary",
    "--no-deps",
    "--no-cache-dir",
    "--no-build-isolation",
    "--nthreads",
    "--wheel",
    "--nworkers",
}
NOT_RUN_YET = []
# An example that matches one of these patterns is not run, for the reason given. Its flags or syntax are still checked.
CANNOT_RUN = {
    r"^(\w+=1 )?(make|pip|python -m build) ": "it installs or builds, which test_install.py covers",
    r"^dask ": "it never ends; the page's set-up starts a cluster on a free port",
    r"--runner=DataflowRunner": "Dataflow needs an account",
    r"--runner=(Flink|Spark|Prism)Runner": "it needs a network of its own; tests/runners takes its flags from the page",
    r"\b10\.0\.0\.\d": "it needs other machines; readers/test_service.py runs the service on loopback",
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
    assert documented - OF_OTHER_PROGRAMS - {"--help"} == flags(main)


def test_the_python_reference_has_every_public_name_once():
    places = re.findall(r"<!-- from the code: (.*) -->", (ROOT / "docs" / "api.md").read_text())
    assert sorted(" ".join(places).split()) == sorted(sw.__all__)


@pytest.mark.parametrize("name", REFERENCES)
def test_a_reference_says_what_the_code_does(name):
    page, script = ROOT / "docs" / name, runpy.run_path(str(ROOT / "docs" / "reference.py"))
    assert page.read_text() == script["render_page"](page), "run `make reference`"


def test_the_table_of_commands_has_them_all():
    listed = re.findall(r"^\| `(\w[\w-]*)", (ROOT / "docs" / "commands.md").read_text(), re.MULTILINE)
    assert listed == list(main.commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []


def can_run(example):
    return not any(re.search(pattern, example.code) for pattern in CANNOT_RUN)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_is_well_formed_whether_it_runs_or_not(page):
    for example in manual.examples(page):
        if example.language == "python":
            compile(example.code, example.place, "exec")
        elif example.is_command:
            manual.parse_command(example.code)


def pages_to_run():
    for page in PAGES:
        if page.name not in NOT_RUN_YET and any(manual.examples(page)):
            marks = [pytest.mark.slow] if manual.set_up_of(page).get("SLOW") else []
            yield pytest.param(page, marks=marks, id=page.name)


@pytest.fixture
def _loopback_only(monkeypatch):
    connect = socket.socket.connect

    def guarded(self, address):
        assert self.family == socket.AF_UNIX or address[0] == manual.LOOPBACK, f"an example reaches for {address}"
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", guarded)


@pytest.mark.usefixtures("_loopback_only")
@pytest.mark.parametrize("page", list(pages_to_run()))
def test_a_page_s_examples_run_in_order(page):
    set_up = manual.set_up_of(page)
    for module in set_up.get("NEEDS", []):
        pytest.importorskip(module)
    examples = list(filter(can_run, manual.examples(page)))
    assert [example.code for example in examples if example.is_other_program] == [], "list these in CANNOT_RUN"
    manual.run_page(examples, set_up)


def test_every_set_up_has_its_page_and_every_exception_its_example():
    assert {path.stem for path in manual.SET_UPS.glob("*.py")} <= {page.stem.lower() for page in PAGES}
    codes = [example.code for page in PAGES for example in manual.examples(page)]
    assert [pattern for pattern in CANNOT_RUN if not any(re.search(pattern, code) for code in codes)] == []


def run_text(text):
    manual.run_page(manual.examples(Path(put("page.md", text))), {})


def test_blocks_share_names_and_files_and_a_command_may_span_lines_and_be_redirected():
    run_text(
        "```python\nimport shardwright as sw\nsw.convert(sw.Records([{'a': 1}]), 'out', quiet=True)\n```\n"
        "- In a list:\n  ```sh\n  # A comment.\n  shardwright inspect out \\\n    --print-schema > s.json  # Edit.\n"
        "  shardwright inspect nowhere  # exits with 2\n  ```\n"
        "```python\nsw.Schema.load('s.json').save('again.json')\n```\n"
    )
    assert Path("again.json").read_text().strip() == Path("s.json").read_text().strip()


@pytest.mark.parametrize(
    ("block", "error"), [("python\nmodel.fit()", NameError), ("sh\nshardwright inspect nowhere", AssertionError)]
)
def test_a_broken_example_fails_with_its_page_and_line(block, error):
    with pytest.raises(error, match=r"page\.md, line 4"):
        run_text(f"Text.\n\n```{block}\n```\n")


@pytest.mark.parametrize("block", ["python\nprint('shardwright')", "sh\nshardwright --version"])
def test_output_that_a_page_shows_must_be_the_real_one(block):
    with pytest.raises(AssertionError, match="but it prints"):
        run_text(f"```{block}\n```\n\n```text\nSomething else\n```\n")


def test_the_tutorial_can_be_pasted_at_python_s_prompt():
    """There, a blank line ends an indented block, and nothing else does."""
    blocks = [example for example in manual.examples(ROOT / "docs" / "tutorial.md") if example.language == "python"]
    for example in (block for block in blocks if not block.file):
        pending = []
        for line in [*example.code.splitlines(), ""]:
            pending.append(line)
            if codeop.compile_command("\n".join(pending), example.place):
                pending = []
        assert pending == []


@pytest.mark.parametrize("command", ["serve --hots here", "serve --port many", "convert hdf a.h5 -o out"])
def test_a_wrong_command_is_noticed_without_running_it(command):
    with pytest.raises(click.UsageError):
        manual.parse_command(f"shardwright {command}")


def test_hosts_other_than_loopback_are_found_in_an_example_s_text():
    text = "gs://bucket/a 'grpc://name:5050' --host 10.0.0.5 tcp://127.0.0.1:1 file://here/a 0.1.0"
    assert manual.outside_hosts(text) == {"bucket", "name", "10.0.0.5"}
