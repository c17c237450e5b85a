"""What a feature is: its kind, dtype and shape, and the schema that names the features of a dataset."""
