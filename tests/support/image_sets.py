"""Build folders of images, and answer the questions that converting them raises."""

import re
import shlex
import zlib

import shardwright as sw
from support import asked, cli, manifest, noise, save_image


def pixels_for(path):
    return noise(4, 4, 3, seed=zlib.crc32(path.encode()))


def expanded(text):
    """The paths in a text, with braces expanded as a shell does it."""
    paths = []
    for word in shlex.split(text):
        braces = re.search(r"\{([^{}]*)\}", word)
        if braces is None:
            paths.append(word)
            continue
        for item in braces[1].split(","):
            paths += expanded(shlex.quote(word.replace(braces[0], item, 1)))
    return paths


def make(text, root="in"):
    """An image of its own at each path."""
    paths = expanded(text)
    for path in paths:
        save_image(f"{root}/{path}", pixels_for(path))
    return paths


def said(*arguments, status=0):
    """What a conversion prints. It replaces the dataset of the one before."""
    return cli("convert", *arguments, "-o", "out", "--overwrite", "--no-shuffle", status=status).output


def told(*arguments):
    """The same for a dry run, which is far quicker."""
    return said(*arguments, "--dry-run")


def found(feature="label"):
    """{key: (split, class)} for the dataset in out/. A list of classes comes as a list of names."""
    records = {}
    for split in {shard["split"] for shard in manifest()["shards"]}:
        data = sw.open("out", split)
        for record in data:
            ids = record.get(feature)
            names = None if ids is None else [data.schema[feature].classes[i] for i in ids.reshape(-1)]
            records[record["key"]] = (split, names[0] if names and not ids.ndim else names)
    return records


def answers(*arguments):
    """The commands that a conversion's question prints, in their order."""
    return list(asked("convert", *arguments, "-o", "out", "--overwrite", "--no-shuffle").values())


def outcome(command, feature="label"):
    cli(*command)
    return found(feature)


def outcomes(*arguments):
    """What each answer to a conversion's question gives."""
    return list(map(outcome, answers(*arguments)))
