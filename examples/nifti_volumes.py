"""NIfTI volumes and their masks, read with nibabel and joined to a table of subjects: `nifti_volumes.py FOLDER`."""

import sys
from pathlib import Path

import nibabel
import numpy as np
from sklearn.tree import DecisionTreeClassifier

import shardwright as sw

SHAPE = (12, 16, 16)


def write_study(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng, lines = np.random.default_rng(0), ["subject,age"]
    for number in range(10):
        mask = np.linalg.norm(np.indices(SHAPE).T - rng.integers(4, 9, 3), axis=-1).T < 4
        scan = rng.normal(100 + 60 * mask, 10).astype(np.int16)
        for name, voxels in [("t1", scan), ("seg", mask.astype(np.uint8))]:
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / f"{number:03}_{name}.nii.gz")
        lines.append(f"{number:03},{rng.integers(20, 80)}")
    (folder / "subjects.csv").write_text("\n".join(lines))


def read_subject(record):
    path = Path(record["path"])
    subject = path.name.removesuffix("_t1.nii.gz")
    scan, mask = (nibabel.as_closest_canonical(nibabel.load(p)) for p in (path, path.parent / f"{subject}_seg.nii.gz"))
    return {
        "subject": subject,
        "scan": scan.get_fdata(dtype=np.float32),
        "mask": np.asarray(mask.dataobj),
        "spacing": np.float32(scan.header.get_zooms()),
    }


def voxels_and_classes(data):
    scans, masks = (np.stack([record[name] for record in data]) for name in ("scan", "mask"))
    return scans.reshape(-1, 1), masks.reshape(-1)


folder = Path(sys.argv[1])
write_study(folder / "study")
source = sw.Files(folder / "study/*_t1.nii.gz").map(read_subject).join(folder / "study/subjects.csv", on="subject")
# With these kinds, a crop or a flip moves a scan and its mask together.
kinds = {"scan": sw.Feature("float32", SHAPE, kind="volume"), "mask": sw.Feature("uint8", SHAPE, kind="volume_mask")}
schema = sw.Schema(kinds, partial=True)
sw.convert(source, folder / "volumes", schema=schema, splits="train=0.8,test=0.2", overwrite=True)

train, test = (sw.open(folder / "volumes", split) for split in ("train", "test"))
voxels, truth = voxels_and_classes(test)
found = DecisionTreeClassifier(max_depth=1).fit(*voxels_and_classes(train)).predict(voxels)
print(f"Dice score on {len(test)} held-out subjects: {2 * (found & truth).sum() / (found.sum() + truth.sum()):.3f}")
