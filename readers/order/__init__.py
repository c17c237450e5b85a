"""Which records are read, and in what order."""
