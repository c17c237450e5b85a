"""Run a function over tasks, here or on a Beam runner, with progress and typed results."""
