"""The stated limits (docs/limits.md). Input past one is refused before it is read."""

RECORD_BYTES = 1 << 30
FEATURES = 20_000
NESTING = 32
RANK = 16
SHARDS = 100_000
SPLITS = 100
PIXELS = 1 << 27  # TensorFlow refuses to decode more than 2**29 values.
CLASSES = 1_000_000
