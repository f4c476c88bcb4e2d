"""The proximity graph and its beam search."""
