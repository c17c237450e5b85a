"""What `sw.open` gives, as the records of `sw.Records`. Its dicts hold pixels and class ids, not files and names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.converters.images.features import ImageOptions
from shardwright.converters.source import Context, Survey
from shardwright.converters.stored import Address, Stored
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest


def stored_survey(dataset: Any, images: Sequence[str], options: ImageOptions, context: Context) -> Survey | None:
    """The survey of `sw.Stored` for the same split, but for its name. None if that would give other records."""
    manifest = Manifest.find(dataset.path)
    if manifest is None or manifest.schema != dataset.schema or manifest.splits.get(dataset.split) != len(dataset):
        return None
    pictures = {name for name, feature in dataset.schema.items() if feature.is_image}
    if not pictures.issuperset(images) or (options != ImageOptions() and pictures != set(images)):
        return None
    for name in pictures:
        if name in context.reshaped or (name in context.declared and not context.declared[name].is_image):
            return None
    source = Stored(str(Address(dataset.path, dataset.split)), **options.arguments())
    return source.survey(replace(context, own_splits=False))


def with_class_names(dataset: Any, context: Context) -> Iterator[dict[str, Any]]:
    """The records, with names in place of the ids of each label whose classes are declared."""
    labels = {
        name: np.array(feature.classes, object)
        for name, feature in dataset.schema.items()
        if feature.classes and name in context.declared and context.declared[name].classes
    }
    for record in dataset:
        for name, classes in labels.items():
            if record[name] is not None:
                record[name] = np.asarray(classes[record[name]], object).tolist()
        yield record


def with_classes(survey: Survey, schema: Mapping[str, Feature], context: Context) -> Survey:
    """The survey of those records, in which the labels that nothing declares have their classes again."""
    features = dict(survey.features)
    for name, feature in schema.items():
        if feature.classes and name in features and name not in context.declared:
            features[name] = replace(feature, max_shape=None)
    return replace(survey, features=features)
