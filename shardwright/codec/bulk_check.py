"""Going: import from the modules below."""

from shardwright.codec.framing import Frames as Frames


def are_intact(frames: Frames, *, in_place: bool = False) -> bool:
    return len(frames.up_to_bad_header()) == len(frames) and not len(frames.damaged())
