"""The feature that suits a name in other people's Examples, which say of each value only what kind of list it is.

Shapes and gaps come from `Observation`, as for any source. What is particular to Examples is here: the kind goes by a
vote, a list of one is a single value, and strings may be text, image files or other bytes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.casting import as_text
from shardwright.blocks.columns import Column
from shardwright.blocks.inference import Observation
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.wire.lists import Entries, Lists
from shardwright.format.wire.usual_form import BYTES, FLOAT, INT64, KIND_NAMES, UNSET
from shardwright.images.channels import common_channels
from shardwright.images.header import Header, sniff

_DTYPES = {FLOAT: "float32", INT64: "int64", BYTES: "bytes"}
_IMAGE_FORMATS = ("JPEG", "PNG")  # TensorFlow is to decode them as they are.
# Raw numbers can be valid UTF-8 by chance, but then they have control characters other than white space and escape.
_CONTROLS = r"[\x00-\x08\x0e-\x1a]"


def _of_shapes(shapes: Array) -> Observation:
    return Observation.of(Column(pa.nulls(0), shapes))


@dataclass(frozen=True)
class StringObservation:
    """What some strings looked like.

    Attributes:
        images: The height and width of those that are image files.
        channels, depths: The channel counts and the dtypes that those have.
    """

    count: int = 0
    is_text: bool = True
    images: Observation = field(default_factory=Observation)
    channels: frozenset[int] = frozenset()
    depths: frozenset[str] = frozenset()

    @classmethod
    def of(cls, strings: pa.Array) -> "StringObservation":
        if _are_text(strings):
            return cls(len(strings))
        headers = _image_headers(strings.to_pylist())
        return cls(
            len(strings),
            is_text=False,
            images=_of_shapes(np.array([header.stored_size for header in headers], np.int64).reshape(-1, 2)),
            channels=frozenset(header.channels for header in headers),
            depths=frozenset(header.dtype for header in headers),
        )

    def merge(self, other: "StringObservation") -> "StringObservation":
        return StringObservation(
            self.count + other.count,
            self.is_text and other.is_text,
            self.images.merge(other.images),
            self.channels | other.channels,
            self.depths | other.depths,
        )

    @property
    def are_images(self) -> bool:
        """Most decide, so that validation names the few broken files among images."""
        return len(self.depths) == 1 and self.images.present > self.count / 2

    def image_feature(self, optional: bool) -> Feature:
        (dtype,) = self.depths
        height, width = self.images.feature(self.count).shape
        channels = common_channels(np.array(list(self.channels)), can_rewrite=False)
        return Feature(dtype, (height, width, channels), kind="image", optional=optional)


def _are_text(strings: pa.Array) -> bool:
    if pc.any(pc.match_substring_regex(strings, _CONTROLS)).as_py():
        return False
    _, is_invalid = as_text(strings)
    return not is_invalid.any()


def _image_headers(strings: Sequence[bytes]) -> list[Header]:
    return [header for header in map(sniff, strings) if header and header.format in _IMAGE_FORMATS]


@dataclass(frozen=True)
class ListObservation:
    """What the lists of one name looked like.

    Attributes:
        lengths: Each list as a value with one axis, whatever its kind.
        kinds: How many lists are of each kind.
    """

    lengths: Observation = field(default_factory=Observation)
    kinds: Counter[int] = field(default_factory=Counter)
    strings: StringObservation = field(default_factory=StringObservation)

    @classmethod
    def of(cls, lists: Lists, entries: Entries) -> "ListObservation":
        observation = cls()
        for kind in np.unique(entries.kinds).tolist():
            if kind == UNSET:
                continue
            values, lengths = lists.values(entries.where(entries.kinds == kind), kind)
            strings = StringObservation.of(values) if kind == BYTES else StringObservation()
            observation = observation.merge(cls(_of_shapes(lengths[:, None]), Counter({kind: len(lengths)}), strings))
        return observation

    def merge(self, other: "ListObservation") -> "ListObservation":
        return ListObservation(
            self.lengths.merge(other.lengths), self.kinds + other.kinds, self.strings.merge(other.strings)
        )

    def feature(self, records: int) -> Feature:
        """Lists of another kind than the commonest will not fit, and validation names them."""
        kind = max(self.kinds, key=self.kinds.__getitem__, default=BYTES)
        as_lists = self.lengths.feature(records)
        shape, optional = as_lists.shape, as_lists.optional
        if self.lengths.most in (None, (1,)):
            shape = ()
            optional = optional or self.lengths.empty  # An empty list is how many writers mark a missing single value.
        if kind == BYTES and not shape and self.strings.are_images:
            return self.strings.image_feature(optional)
        dtype = _DTYPES[kind]
        if kind == BYTES and self.strings.count and self.strings.is_text:
            dtype = "text"
        return Feature(dtype, shape, optional=optional, encoding=KIND_NAMES[kind], stored_shape=False)
