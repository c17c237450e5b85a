"""Sources that are image files: folders, pairs and tables of labels, and what all of them share."""
