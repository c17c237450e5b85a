"""Other people's records: reading their shards and schemas, and exporting ours for their tools."""
