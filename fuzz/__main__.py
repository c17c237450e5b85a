"""python -m fuzz DIR SECONDS: fuzz for so long, and keep findings in DIR/findings. Exits with 1 if there are any."""

import argparse
import contextlib
import fnmatch
import gc
import importlib
import itertools
import json
import os
import re
import shutil
import sys
import time
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from random import Random

from fuzz import cases, mutations, targets
from fuzz.cases import Case
from fuzz.targets import TARGETS

_SOUND = "sound.json"


def _copy(source: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder)


def _write_seed(name: str) -> None:
    """In a child: the files, what each action gives for them, and the modules that this has loaded."""
    home, digests = Path.cwd(), {}
    (home / "files").mkdir()
    with contextlib.chdir("files"):
        TARGETS[name].write()
    for action in TARGETS[name].actions:
        _copy(home / "files", home / "trial")
        with contextlib.chdir("trial"):
            digests[action] = targets.act(action)
    Path(_SOUND).write_text(json.dumps({"digests": digests, "modules": list(sys.modules)}))


class Fuzzer:
    def __init__(self, root: Path, seed: int) -> None:
        self._root, self._seed = root, seed
        self._digests: dict[str, dict[str, str]] = {}
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()

    def prepare(self, name: str) -> None:
        """Every action must succeed on the seed, or its cases would prove nothing."""
        folder = self._root / "seeds" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        os.waitpid(cases.start(partial(_write_seed, name), folder), 0)
        if not (folder / _SOUND).exists():
            self.faults[f"{name}: the valid input fails"] += 1
            print(f"{name}: the valid input fails\n    see {folder / cases.LOG}", flush=True)
            return
        sound = json.loads((folder / _SOUND).read_text())
        self._digests[name] = sound["digests"]
        for module in sound["modules"]:
            with contextlib.suppress(ImportError):
                importlib.import_module(module)

    def _write_case(self, name: str, number: int, folder: Path) -> Case:
        """The same seed, target and number give the same changes."""
        rng, target = Random(f"{self._seed} {name} {number}"), TARGETS[name]
        _copy(self._root / "seeds" / name / "files", folder)
        file = rng.choice(sorted(path for path in folder.glob(target.changed) if path.is_file()))
        is_blind, action = mutations.mutate(file, rng), rng.choice(target.actions)
        has_checksums = name.startswith("dataset") and (".tfrecord" in file.name or file.suffix == ".idx")
        expected = self._digests[name][action] if is_blind and has_checksums else None
        return Case(name, str(file.relative_to(folder)), action, expected)

    def run(self, seconds: float, workers: int) -> None:
        """The targets take turns, and each has at least one."""
        if not self._digests:
            return
        gc.freeze()  # Else each child would go through all the modules, and so copy their memory.
        end = time.monotonic() + seconds
        turns = ((name, number) for number in itertools.count() for name in self._digests)
        running: dict[int, tuple[Case, int, Path]] = {}
        free = [self._root / f"worker-{slot}" for slot in range(workers)]
        for name, number in itertools.takewhile(lambda turn: not turn[1] or time.monotonic() < end, turns):
            folder = free.pop() if free else self._finish_one(running)
            case = self._write_case(name, number, folder)
            running[cases.start(case.run, folder)] = case, number, folder
        while running:
            self._finish_one(running)

    def _finish_one(self, running: dict[int, tuple[Case, int, Path]]) -> Path:
        pid, status, usage = os.wait4(-1, 0)
        case, number, folder = running.pop(pid)
        self.counts[case.target] += 1
        if fault := cases.fault(case, folder, status, usage):
            self.faults[fault] += 1
            if self.faults[fault] == 1:
                kept = self._root / "findings" / re.sub(r"\W+", "-", fault)
                self._write_case(case.target, number, kept / "files")  # The action may have changed its own copy.
                (kept / "case.json").write_text(json.dumps(asdict(case)))
                shutil.copy(folder / cases.LOG, kept)
                print(f"{fault}\n    python -m fuzz.replay {kept}", flush=True)
        return folder


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("seconds", type=float, help="how long to run cases, once the valid inputs are written")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="by default a new one each time")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--only", metavar="TARGET", action="append", help=f"a name or a glob: {', '.join(TARGETS)}")
    options = parser.parse_args()
    for pattern in options.only or ():
        if not fnmatch.filter(TARGETS, pattern):
            parser.error(f"no target matches {pattern!r}")
    if options.workers < 1:
        parser.error("--workers is a number from 1 up")

    print(f"Seed {options.seed}")
    fuzzer = Fuzzer(options.dir.absolute(), options.seed)
    for name in TARGETS:
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.only or ["*"]):
            fuzzer.prepare(name)
    fuzzer.run(options.seconds, options.workers)
    for name, count in fuzzer.counts.items():
        print(f"{count:8,}  {name}")
    print(f"{fuzzer.counts.total():8,}  cases in {options.seconds:g} s, with {len(fuzzer.faults)} findings")
    for fault, count in fuzzer.faults.most_common():
        print(f"{count:8,}  {fault}")
    return 1 if fuzzer.faults else 0


if __name__ == "__main__":
    sys.exit(main())
