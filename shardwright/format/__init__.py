"""The stored format: schemas, Examples, TFRecord framing and the manifest, in NumPy alone."""
