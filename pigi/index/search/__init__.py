"""Query execution."""
