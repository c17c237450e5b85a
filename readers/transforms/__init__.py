"""The built-in transforms. Each is described once, and a back end of NumPy or of TensorFlow applies it.

`base.py` has the interface. An import here is all that registers a transform.
"""

from shardwright.readers.transforms import base
from shardwright.readers.transforms.coordinates import BoxFormat as BoxFormat
from shardwright.readers.transforms.fitted import Standardize as Standardize
from shardwright.readers.transforms.fitted import Vocabulary as Vocabulary
from shardwright.readers.transforms.geometry import CenterCrop as CenterCrop
from shardwright.readers.transforms.geometry import RandomCrop as RandomCrop
from shardwright.readers.transforms.geometry import RandomFlip as RandomFlip
from shardwright.readers.transforms.geometry import RandomResizedCrop as RandomResizedCrop
from shardwright.readers.transforms.geometry import Resize as Resize
from shardwright.readers.transforms.shapes import ChannelsFirst as ChannelsFirst
from shardwright.readers.transforms.shapes import ChannelsLast as ChannelsLast
from shardwright.readers.transforms.shapes import OneHot as OneHot
from shardwright.readers.transforms.shapes import Truncate as Truncate
from shardwright.readers.transforms.values import Cast as Cast
from shardwright.readers.transforms.values import Normalize as Normalize

BUILT_INS: dict[str, type[base.Transform]] = {name: one for name, one in globals().items() if isinstance(one, type)}
