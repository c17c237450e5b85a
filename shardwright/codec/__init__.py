"""The bytes of a shard: TFRecord framing, and Examples to and from columns."""
