"""Metal's classes: devices, buffers, command queues and command buffers."""
