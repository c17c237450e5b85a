"""Going: import from the modules below."""

Shortcuts = None
