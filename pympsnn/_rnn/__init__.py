"""The recurrent layers, their descriptors and their states. docs/recurrent.md is the guide."""
