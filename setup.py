"""The packages, and the dependencies: an extra can only add one, and TensorFlow must be possible to leave out."""

import os

from setuptools import find_packages, setup

# tensorflow, tensorflow-cpu and tensorflow-tpu all install the same folder, so one would overwrite the other.
TENSORFLOW = [
    "tensorflow>=2.18,<3",
    "keras>=3.9",  # Before that, `fit` refuses what `distribute` gives.
]
LIBRARIES = [
    "apache-beam>=2.66",
    "cftime>=1.6.4",
    "click>=8.2.1",
    "cloudpickle>=3",
    "crc32c>=2.7",
    "defusedxml>=0.7",
    "fsspec>=2025.3.2",  # Before that, a forked child hangs.
    "h5py>=3.11",
    "hdf5plugin>=4.4",
    "ijson>=3.2.0.post0",
    "imagecodecs>=2024.9.22",
    "ml-dtypes>=0.4",
    "numpy>=2.0.1",
    "pillow>=11",
    "protobuf>=5.28.3",
    "pyarrow>=17",
    "pyyaml>=6",
    "rich>=13",
    "simplejpeg>=1.8",
    "tifffile>=2024.8.10",
]

# These top-level folders install inside the package. The symlinks in shardwright/ lead to them.
FOLDERS = {"shardwright": "shardwright"} | {
    f"shardwright.{name}": name for name in ("converters", "pipelines", "readers")
}

with_tensorflow = os.environ.get("SHARDWRIGHT_NO_TENSORFLOW", "") in ("", "0")
setup(
    install_requires=LIBRARIES + TENSORFLOW if with_tensorflow else LIBRARIES,
    package_dir=FOLDERS,
    packages=sorted(
        {*FOLDERS, *(f"{package}.{name}" for package, folder in FOLDERS.items() for name in find_packages(folder))}
    ),
    package_data={"shardwright": ["py.typed"]},
)
