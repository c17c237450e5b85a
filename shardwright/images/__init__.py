"""Image files: what they hold, their pixels, and the form in which they are stored."""
