"""The archive format, and writing files atomically."""
