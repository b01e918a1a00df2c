"""The classes of MPSCore: images, matrices, states, batches and the kernel base class."""
