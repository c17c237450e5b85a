"""What people look at: a dataset as text, as a page and as a code snippet."""
