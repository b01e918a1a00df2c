"""The parts of the resnet example."""
