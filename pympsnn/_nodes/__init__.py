"""The nodes from which a graph is built, in one module for each family. All are importable from `pympsnn`."""
