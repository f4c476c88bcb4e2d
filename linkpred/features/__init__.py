"""Features of node pairs: local indices, votes, random walks, embeddings, and statistics of each endpoint."""
