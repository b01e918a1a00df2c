"""The recurrent layers, their descriptors and their states."""
