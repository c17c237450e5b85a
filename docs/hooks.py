"""Makes a site of a manual that is written to be read in the repository, as plain Markdown.

- The README is the home page.
- A link to a file outside `docs/`, such as an example, leads to a page that shows the file, and likewise for a folder.
"""

import ast
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
README = ROOT / "README.md"
HOME = "index.md"
_LINKED_PATH = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, HOME, content=README.read_text()))
    for path in _linked_outside_docs():
        files.append(File.generated(config, _address(path), content=_showing(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    address = page.file.src_uri
    if address.startswith("repository/"):
        return markdown
    folder = ROOT if address == HOME else DOCS
    return _LINKED_PATH.sub(lambda link: _address(_target(folder, link[0])), markdown)


def _target(folder: Path, link: str) -> Path:
    return Path(os.path.normpath(folder / link))


def _address(path: Path) -> str:
    """Where the site has a file or a folder of the repository."""
    if path == README:
        return HOME
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(ROOT).as_posix()}.md"


def _linked_outside_docs() -> set[Path]:
    """A path that does not exist is left out, so that MkDocs reports the link."""
    pages = [README, *DOCS.glob("*.md")]
    linked = {_target(page.parent, link) for page in pages for link in _LINKED_PATH.findall(page.read_text())}
    outside = {path for path in linked if path.exists() and path != README and not path.is_relative_to(DOCS)}
    return outside.union(*(folder.glob("*.py") for folder in outside if folder.is_dir()))


def _showing(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        return title + "".join(_list_item(program) for program in sorted(path.glob("*.py")))
    language = "python" if path.suffix == ".py" else "text"
    return f"{title}````{language}\n{path.read_text()}````\n"


def _list_item(program: Path) -> str:
    summary, _, _ = (ast.get_docstring(ast.parse(program.read_text())) or "").partition("\n")
    return f"- [{program.name}]({program.parent.name}/{program.name}.md): {summary}\n"
