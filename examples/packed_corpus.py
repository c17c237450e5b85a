"""A corpus, filtered, tokenised on every core and packed into rows of 512: `packed_corpus.py FOLDER`."""

import json
import sys
from pathlib import Path

import numpy as np

import shardwright as sw

WORDS = ["the", "a", "cat", "dog", "sees", "chases", "sleeps", "and", "then"]
END = 1  # 0 is the padding.


def write_corpus(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for part in range(3):
        with open(folder / f"{part}.jsonl", "w") as file:
            for length in rng.lognormal(4, 1, 1000).astype(int):
                print(json.dumps({"text": " ".join(rng.choice(WORDS, length))}), file=file)


class Tokenise:
    """A class is built once on each worker, so a real tokenizer is loaded in `__init__`."""

    def __init__(self):
        self.ids = {word: number for number, word in enumerate(WORDS, END + 1)}

    def __call__(self, record):
        return {"tokens": np.array([*map(self.ids.get, record["text"].split()), END], np.uint16)}


folder = Path(sys.argv[1])
write_corpus(folder / "corpus")
source = sw.Table(folder / "corpus/*.jsonl").filter(lambda record: record["text"]).map(Tokenise).pack("tokens", 512)
sw.convert(source, folder / "packed", splits="train=0.9,val=0.1", shuffle=True, overwrite=True)

# A model lets a token attend only within its segment, and leaves segment 0 out of the loss.
segments = np.stack([record["tokens_segment"] for record in sw.open(folder / "packed", "train")])
print(f"Share of real tokens in {len(segments)} rows: {(segments > 0).mean():.3f}")
