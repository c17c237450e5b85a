"""Going: import from the modules below."""

from shardwright.codec.lists import _MESSAGES as _MESSAGES
from shardwright.codec.lists import BYTES as BYTES
from shardwright.codec.lists import FLOAT as FLOAT
from shardwright.codec.lists import INT64 as INT64
from shardwright.codec.lists import KIND_NAMES as KIND_NAMES
from shardwright.codec.lists import UNSET as UNSET
from shardwright.codec.lists import IsSequenceExample as IsSequenceExample
from shardwright.codec.lists import NotAnExample as NotAnExample
from shardwright.codec.lists import message_class as message_class
