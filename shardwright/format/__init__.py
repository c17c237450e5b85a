"""What is stored: the manifest, shards and statistics."""
