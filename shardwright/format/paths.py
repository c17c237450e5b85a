"""A released path of `shardwright.storage.paths`."""

from shardwright.storage.paths import Path, as_urls, expand, natural, sorted_classes

__all__ = ["Path", "as_urls", "expand", "natural", "sorted_classes"]
