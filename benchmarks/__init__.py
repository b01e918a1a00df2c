"""Times pympsnn beside PyTorch and ONNX Runtime: `./build.sh bench`. docs/performance.md gives the method.

Only the modules named `pytorch*` and `onnx_runtime` import a peer, so that our side can run without one.
"""
