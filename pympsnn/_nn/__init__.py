"""What nodes and kernels share: descriptors, data sources, padding policies and losses."""
