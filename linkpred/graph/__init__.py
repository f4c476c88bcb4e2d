"""The graph and its sparse adjacency matrix."""
