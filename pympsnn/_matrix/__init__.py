"""The matrix kernels and the random kernels."""
