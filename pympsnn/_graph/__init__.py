"""MPSNNGraph, and its archives."""
