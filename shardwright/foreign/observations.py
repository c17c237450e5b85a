"""The feature that suits a name in other people's Examples, which say of each value only what kind of list it is.

Shapes and gaps come from `Observation`, as for any source. What is particular to Examples is here: the kind goes by a
vote, a list of one is a single value, and strings may be text, image files, tensors or other bytes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.blocks.checks import as_text
from shardwright.blocks.columns import Column
from shardwright.blocks.inference import Observation
from shardwright.codec import tensor_proto
from shardwright.codec.lists import BYTES, FLOAT, INT64, KIND_NAMES, UNSET, FeatureEntries, Lists
from shardwright.errors import DataError
from shardwright.images.header import Header, common_channels, sniff
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature
from shardwright.schema.kinds import Shape

_DTYPES = {FLOAT: "float32", INT64: "int64", BYTES: "bytes"}
_IMAGE_FORMATS = ("JPEG", "PNG")  # TensorFlow is to decode them as they are.
# Raw numbers can be valid UTF-8 by chance, but then they have control characters other than white space and escape.
CONTROLS = r"[\x00-\x08\x0e-\x1a]"


def _of_shapes(shapes: Array) -> Observation:
    return Observation.of(Column(pa.nulls(0), shapes))


@dataclass(frozen=True)
class TensorObservation:
    """What those of some strings looked like that are serialized tensors.

    Attributes:
        shapes: By dtype and rank, with None where sizes differ.
        is_sure: Whether any has more than a dtype. Many other messages of a few bytes parse as a tensor of zeros.
    """

    count: int = 0
    shapes: Mapping[tuple[str, int], Shape] = field(default_factory=dict)
    is_sure: bool = False
    is_text: bool = True

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> "TensorObservation":
        observation = cls()
        for data in filter(tensor_proto.starts_as_tensor, strings):
            try:
                tensor = tensor_proto.parse(data)
            except DataError:
                continue
            is_text = tensor.dtype == "bytes" and _are_text(pa.array(tensor.stored, pa.large_binary()))
            is_sure = len(tensor.stored) > 0 or 0 in tensor.shape
            observation = observation.merge(cls(1, {(tensor.dtype, len(tensor.shape)): tensor.shape}, is_sure, is_text))
        return observation

    def merge(self, other: "TensorObservation") -> "TensorObservation":
        shapes = dict(self.shapes)
        for form, shape in other.shapes.items():
            sizes = zip(shapes.get(form, shape), shape, strict=True)
            shapes[form] = tuple(ours if ours == theirs else None for ours, theirs in sizes)
        return TensorObservation(
            self.count + other.count, shapes, self.is_sure or other.is_sure, self.is_text and other.is_text
        )

    def feature(self, optional: bool) -> Feature:
        (((dtype, _), shape),) = self.shapes.items()
        return Feature("text" if self.is_text else dtype, shape, optional=optional, encoding="tensor_proto")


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
    tensors: TensorObservation = field(default_factory=TensorObservation)

    @classmethod
    def of(cls, strings: pa.Array) -> "StringObservation":
        if _are_text(strings):
            return cls(len(strings))
        items = strings.to_pylist()
        headers = _image_headers(items)
        return cls(
            len(strings),
            is_text=False,
            images=_of_shapes(np.array([header.stored_size for header in headers], np.int64).reshape(-1, 2)),
            channels=frozenset(header.channels for header in headers),
            depths=frozenset(header.dtype for header in headers),
            tensors=TensorObservation.of(items),
        )

    def merge(self, other: "StringObservation") -> "StringObservation":
        return StringObservation(
            self.count + other.count,
            self.is_text and other.is_text,
            self.images.merge(other.images),
            self.channels | other.channels,
            self.depths | other.depths,
            self.tensors.merge(other.tensors),
        )

    @property
    def are_mostly_tensors(self) -> bool:
        return self.tensors.is_sure and self.tensors.count > self.count / 2

    @property
    def are_tensors(self) -> bool:
        """Whether all are, with one dtype and rank."""
        return self.tensors.is_sure and self.tensors.count == self.count and len(self.tensors.shapes) == 1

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
    if pc.any(pc.match_substring_regex(strings, CONTROLS)).as_py():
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
        least, most: The bounds of the integers in them.
    """

    lengths: Observation = field(default_factory=Observation)
    kinds: Counter[int] = field(default_factory=Counter)
    strings: StringObservation = field(default_factory=StringObservation)
    least: int | None = None
    most: int | None = None

    @classmethod
    def of(cls, lists: Lists, entries: FeatureEntries) -> "ListObservation":
        observation = cls()
        for kind in np.unique(entries.kinds).tolist():
            if kind == UNSET:
                continue
            values, lengths = lists.values(entries.where(entries.kinds == kind), kind)
            strings = StringObservation.of(values) if kind == BYTES else StringObservation()
            bounds = (int(values.min()), int(values.max())) if kind == INT64 and len(values) else ()
            own = cls(_of_shapes(lengths[:, None]), Counter({kind: len(lengths)}), strings, *bounds)
            observation = observation.merge(own)
        return observation

    def merge(self, other: "ListObservation") -> "ListObservation":
        bounds = [bound for bound in (self.least, self.most, other.least, other.most) if bound is not None]
        return ListObservation(
            self.lengths.merge(other.lengths),
            self.kinds + other.kinds,
            self.strings.merge(other.strings),
            min(bounds, default=None),
            max(bounds, default=None),
        )

    @property
    def _kind(self) -> int:
        """Lists of another kind than the commonest will not fit, and validation names them."""
        return max(self.kinds, key=self.kinds.__getitem__, default=BYTES)

    @property
    def _dtype(self) -> str:
        if self._kind == BYTES and self.strings.count and self.strings.is_text:
            return "text"
        return _DTYPES[self._kind]

    def feature_list(self, counts: "ListObservation") -> tuple[Feature, Feature | None]:
        """For the values of a feature list's steps, given their `counts`: the feature, and the steps' lengths.

        The lengths are given only where they differ, as the feature is padded then.
        """
        if counts.least == counts.most and counts.most != 0:
            step = () if counts.most in (None, 1) else (counts.most,)
            return Feature(self._dtype, (None, *step), encoding="feature_list"), None
        lengths = Feature("int64", (None,), encoding=KIND_NAMES[self._kind].replace("_list", "_step_lengths"))
        return Feature(self._dtype, (None, None), encoding="feature_list"), lengths

    def feature(self, records: int) -> Feature:
        kind = self._kind
        as_lists = self.lengths.feature(records)
        shape, optional = as_lists.shape, as_lists.optional
        if self.lengths.most in (None, (1,)):
            shape = ()
            optional = optional or self.lengths.empty  # An empty list is how many writers mark a missing single value.
        if kind == BYTES and not shape and self.strings.are_images:
            return self.strings.image_feature(optional)
        if kind == BYTES and not shape and self.strings.are_tensors:
            return self.strings.tensors.feature(optional)
        return Feature(self._dtype, shape, optional=optional, encoding=KIND_NAMES[kind], stored_shape=False)
