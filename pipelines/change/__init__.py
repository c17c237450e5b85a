"""Jobs that change a stored dataset: `delete` (by `matching`, `search` and `traces`) and `repair`."""
