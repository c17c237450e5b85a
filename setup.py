"""The packages, the compiled core, and the dependencies, of which TensorFlow must be possible to leave out."""

import os
import shutil
from glob import glob

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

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

# On the limited API, one build serves Python 3.11 and all later ones.
CORE = Extension(
    "shardwright.codec.core",
    sources=sorted(glob("shardwright/codec/c/*.c")),
    depends=sorted(glob("shardwright/codec/c/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    # A fused multiply-add rounds in another way, so statistics would differ between processors.
    extra_compile_args=["-std=gnu11", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra"],
)
RESAMPLE = Extension(
    "shardwright.images._resample",
    sources=["shardwright/images/_resample.c"],
    define_macros=CORE.define_macros,
    py_limited_api=True,
    extra_compile_args=CORE.extra_compile_args,
)
ADVICE = """
    Debian, Ubuntu:  apt-get install gcc python3-dev
    Fedora, RHEL:    dnf install gcc python3-devel
    macOS:           xcode-select --install
Or build a wheel on a machine that has them, with `pip wheel --no-deps .`, and install that here."""


class BuildCore(build_ext):
    """Says what is missing, in place of a failed command line."""

    def build_extensions(self):
        compiler = self.compiler.compiler_so[0]
        if not shutil.which(compiler):
            raise SystemExit(f"shardwright needs a C compiler to install, and {compiler!r} was not found.{ADVICE}")
        if not any(os.path.exists(os.path.join(folder, "Python.h")) for folder in self.include_dirs):
            raise SystemExit(f"shardwright needs Python's C headers to install, and Python.h was not found.{ADVICE}")
        super().build_extensions()

    def copy_file(self, source, target, **options):
        """Environments share an editable install's build, so it is replaced in one step, and is never half there."""
        partial = f"{target}.{os.getpid()}.so"
        shutil.copy(source, partial)
        os.replace(partial, target)
        return target, True


with_tensorflow = os.environ.get("SHARDWRIGHT_NO_TENSORFLOW", "") in ("", "0")
setup(
    install_requires=LIBRARIES + TENSORFLOW if with_tensorflow else LIBRARIES,
    package_dir=FOLDERS,
    packages=sorted(
        {*FOLDERS, *(f"{package}.{name}" for package, folder in FOLDERS.items() for name in find_packages(folder))}
    ),
    package_data={"shardwright": ["py.typed"], "shardwright.codec": ["core.pyi"], "shardwright.images": ["*.pyi"]},
    include_package_data=False,
    ext_modules=[CORE, RESAMPLE],
    cmdclass={"build_ext": BuildCore},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
