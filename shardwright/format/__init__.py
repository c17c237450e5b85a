"""What is stored: features, the schema, the manifest, shards and statistics."""
