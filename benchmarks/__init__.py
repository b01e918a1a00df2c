"""Times pympsnn beside PyTorch and ONNX Runtime: `./build.sh bench`. docs/performance.md gives the method.

A "peer" is the library that pympsnn is compared with. A "setting" is one configuration of a peer, such as a memory
layout; the fastest setting counts. Only the modules `pytorch*` and `onnx_runtime` import a peer, so that pympsnn's side
can run without one.
"""
