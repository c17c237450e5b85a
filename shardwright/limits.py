"""The stated limits (docs/limits.md). Input past one is refused before it is read."""

RECORD_BYTES = 1 << 30
ROW_BYTES = 256 << 20
FILLED_BYTES = 1 << 26  # What padding, or the repeating of a tensor's last value, may add to another writer's value.
FEATURES = 20_000
NESTING = 32
RANK = 16
SHARDS = 100_000
CHECKED_SHARDS = 1024  # So many are checked as a read starts. Of more, each is checked when it is first read.
GRAPH_BYTES = 2_000_000_000  # No protobuf may have over 2 GiB, and so no graph that TensorFlow sends anywhere.
SPLITS = 100
PIXELS = 1 << 27  # TensorFlow refuses to decode more than 2**29 values.
CLASSES = 1_000_000
