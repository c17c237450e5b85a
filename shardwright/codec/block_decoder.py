"""Going: import from the modules below."""

from shardwright.codec.decoder import decode_column as decode_column
from shardwright.codec.decoder import decode_columns as decode_columns
from shardwright.codec.decoder import unpadded as unpadded
