"""Other tools' data: adopting their shards, and exporting what they need to read ours."""
