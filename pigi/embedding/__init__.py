"""User embeddings. The NumPy encoders serve stored models; ``basis`` and the networks import torch, for training."""
