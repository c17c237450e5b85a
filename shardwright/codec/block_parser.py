"""Going: import from the modules below."""

from shardwright.codec.lists import find_lists as find_lists
from shardwright.codec.lists import lists_between as lists_between
