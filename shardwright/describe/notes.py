"""Notes for the person who runs a job."""

import sys
from collections.abc import Iterable

from shardwright.errors import printable


def tell(notes: Iterable[str], quiet: bool = False) -> None:
    """Print on stderr, so that JSON on stdout stays JSON."""
    if quiet:
        return
    for note in notes:
        print(printable(note), file=sys.stderr)
