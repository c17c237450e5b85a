"""The bytes of a shard: TFRecord framing, and Examples to and from columns.

The work is done by `core`, which is compiled from c/. The modules beside it turn schemas and columns into its
arguments, and its findings into words.
"""
