"""Tell two scenes apart from random crops of photos, in PyTorch with no TensorFlow: `pytorch_photos.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import shardwright as sw
from shardwright.transforms import CenterCrop, ChannelsFirst, RandomFlip, RandomResizedCrop, Resize, Standardize


def write_photos(folder):
    """JPEGs of many sizes in a folder for each class, cut from scikit-learn's two photographs."""
    from sklearn.datasets import load_sample_image

    rng = np.random.default_rng(0)
    for scene in ("china", "flower"):
        (folder / scene).mkdir(parents=True, exist_ok=True)
        pixels = load_sample_image(f"{scene}.jpg")
        for index in range(150):
            (top, left), (height, width) = rng.integers((220, 430)), rng.integers(100, 200, 2)
            Image.fromarray(pixels[top : top + height, left : left + width]).save(folder / scene / f"{index}.jpg")


def main(folder):
    write_photos(folder / "photos")
    path = folder / "scenes"
    sw.convert(sw.ImageFolder(folder / "photos"), path, splits={"train": 0.8, "val": 0.2}, overwrite=True)

    options = {"batch_size": 16, "inputs": "image", "targets": "label"}
    ending = [Standardize(), ChannelsFirst()]
    train = sw.Reader(
        path, "train", training=True, transforms=[RandomResizedCrop(32), RandomFlip(), *ending], **options
    )
    val = sw.Reader(path, "val", training=False, transforms=[Resize(shorter=36), CenterCrop(32), *ending], **options)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    loader = train.torch()
    for _ in range(8):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

    right = sum((model(images).argmax(1) == labels).sum() for images, labels, _ in val.torch())
    print(f"Accuracy on {val.records} held-out photos: {right / val.records:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
