"""Inference of a table's header, column roles and value types."""
