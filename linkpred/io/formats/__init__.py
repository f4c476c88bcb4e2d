"""One reader for each file format and object type."""
