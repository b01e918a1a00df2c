"""Plants a fault in the worker processes of `doctor` and `conform`."""

import os
import textwrap


def inject_fault(folder, code):
    """Returns variables under which each worker that tests the engine's fast kernels first runs `code`."""
    (folder / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'pympsnn.diagnostics.worker' in sys.orig_argv and os.getenv('PYMPSNN_BACKEND') == 'portable'"
        " and not os.getenv('PYMPSNN_KERNELS') and os.getenv('PYMPSNN_DEVICE') != 'cpu':\n"
        "    import pympsnn as mps\n" + textwrap.indent(textwrap.dedent(code), "    ")
    )
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    return {"PYTHONPATH": path, "PYMPSNN_KERNELS": None, "PYMPSNN_DEVICE": None}
