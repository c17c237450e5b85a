"""WAV files in class folders, read with soundfile and cut into clips: `wav_clips.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import soundfile
from sklearn.linear_model import LogisticRegression

import shardwright as sw

RATE, CLIP = 8000, 1024


def write_recordings(folder):
    rng = np.random.default_rng(0)
    for name, pitch in [("low", 220), ("middle", 440), ("high", 880)]:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(10):
            seconds = np.arange(rng.integers(RATE // 2, RATE)) / RATE
            tone = 0.3 * np.sin(2 * np.pi * pitch * seconds) + rng.normal(0, 0.1, len(seconds))
            soundfile.write(folder / name / f"{number}.wav", tone, RATE)


def clips(record):
    """An exception makes a bad record that names the file. The clips of one file stay in one split."""
    audio, rate = soundfile.read(record["path"], dtype="int16")
    if rate != RATE:
        raise ValueError(f"expected {RATE} Hz, found {rate}")
    for start in range(0, len(audio) - CLIP + 1, CLIP):
        yield {"audio": audio[start : start + CLIP], "label": record["label"], "key": record["key"]}


def spectra_and_labels(data):
    return [abs(np.fft.rfft(record["audio"] / 2**15)) for record in data], [record["label"] for record in data]


folder = Path(sys.argv[1])
write_recordings(folder / "recordings")
source = sw.Files(folder / "recordings/**/*.wav").flat_map(clips)
sw.convert(source, folder / "clips", splits="train=0.8,test=0.2", stratify=True, shuffle=True, overwrite=True)

train, test = (sw.open(folder / "clips", split) for split in ("train", "test"))
model = LogisticRegression().fit(*spectra_and_labels(train))
print(f"Accuracy on {len(test)} clips of held-out recordings: {model.score(*spectra_and_labels(test)):.3f}")
