"""The parts of the inception example."""
