"""Scalar quantization of vectors."""
