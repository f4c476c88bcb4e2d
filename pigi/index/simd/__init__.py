"""SIMD intrinsics and the distance kernels built on them."""
