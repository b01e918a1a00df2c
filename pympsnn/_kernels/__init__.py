"""The image kernels, which encode one operation at a time. docs/kernels.md says what their settings do."""
