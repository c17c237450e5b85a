"""Records in memory, held by column: how they are built from dicts, typed, cast, checked and measured."""
