"""The k-similarity paper's tables, and the speed and accuracy of link prediction."""
