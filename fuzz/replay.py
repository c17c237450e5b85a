"""python -m fuzz.replay DIR/findings/NAME...: run findings again, and print their output. Exits with 1 on a fault."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from fuzz import cases


def replay(finding: Path) -> str | None:
    case = cases.Case(**json.loads((finding / "case.json").read_text()))
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(finding / "files", Path(scratch, "files"))
        _, status, usage = os.wait4(cases.start(case.run, folder), 0)
        fault = cases.fault(case, folder, status, usage)
        print(f"{finding}: {case.action}\n{(folder / cases.LOG).read_text(errors='replace')}=> {fault or 'no fault'}\n")
    return fault


if __name__ == "__main__":
    sys.exit(any([replay(Path(path)) for path in sys.argv[1:]]))  # noqa: C419 (every one is run)
