"""Benchmarks of the vector index against other libraries, and the PI-IGI paper's figures."""
