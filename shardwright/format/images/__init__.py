"""A released path of `shardwright.images`."""
