"""The nodes from which a graph is made, one module for each family. All are importable from `pympsnn`."""
