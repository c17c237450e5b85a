"""Going: import from the modules below."""

from shardwright.codec.framing import READ_BYTES as READ_BYTES
