"""Going: import from the modules below."""

from shardwright.codec.encoder import encode_block as encode_block
from shardwright.codec.encoder import frame_block as frame_block

framed, encoded_block = frame_block, encode_block
