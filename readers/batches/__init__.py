"""Batches without TensorFlow: `Reader.numpy()` and `Reader.torch()`."""
