"""Tables: delimited text, JSON, Parquet and Arrow, workbooks, and tables in memory.

A table is surveyed in three steps.

1. `files` spools the rows, by a module for each format. What a file leaves open is decided in the driver, from a
   sample. Tasks read by those decisions, and bring back evidence. Text stays text.
2. `features` settles each feature's columns, type, classes and images from the evidence of all blocks.
3. `part` gives spooled rows as features.

Where later evidence refutes how a column was spooled, the files are read again (`spooling.ReadAgain`).
"""

from shardwright.converters.tables.table import Table

__all__ = ["Table"]
