"""Tables: CSV, TSV, JSON Lines, Parquet, workbooks, NumPy files and DataFrames.

A table is surveyed in three steps.

1. `reading` spools the rows. What a file leaves open is decided in the driver, from a sample of its text (`dialect`)
   or from its headers (`array_layouts`). Tasks then read by those decisions, and guess nothing. Text stays text.
2. `survey` observes every spooled block, and settles each feature's type, classes and images from all its values.
3. `part` gives spooled rows as features, by the `Treatment` that the survey worked out.
"""

from shardwright.converters.tables.table import Table

__all__ = ["Table"]
