"""Jobs that change the files of a dataset: delete and repair."""
