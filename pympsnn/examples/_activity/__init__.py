"""The parts of the activity example."""
