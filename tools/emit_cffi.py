"""Write the C source of the cffi module `pympsnn._mpsnn`. The build runs it: `emit_cffi.py OUTPUT`."""

import re
import sys
from pathlib import Path

from cffi import FFI

INCLUDE = Path(__file__).resolve().parent.parent / "shim/include"

# ffi.callback() needs writable and executable memory, which some Pythons on Apple silicon are denied.
CALLBACKS = """
extern "Python" int32_t pympsnn_load(void *, mpsnn_weights *);
extern "Python" int32_t pympsnn_purge(void *);
extern "Python" int32_t pympsnn_update(void *, mpsnn_command_buffer, mpsnn_state, mpsnn_state, mpsnn_state *);
extern "Python" int32_t pympsnn_gradient_handler(
    void *, mpsnn_filter_node, mpsnn_filter_node, mpsnn_image_node, mpsnn_image_node);
"""


def declarations(header: str) -> str:
    """The header without the preprocessor lines that cffi cannot read."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", (INCLUDE / header).read_text(), flags=re.DOTALL)
    return re.sub(r"^#(?!define \w+ \d).*$", "", text, flags=re.MULTILINE)


if __name__ == "__main__":
    ffi = FFI()
    ffi.cdef(declarations("mpsnn_enums.h") + declarations("mpsnn.h") + CALLBACKS)
    ffi.set_source("pympsnn._mpsnn", '#include "mpsnn.h"')
    ffi.emit_c_code(sys.argv[1])
    Path(sys.argv[1]).touch()  # cffi leaves an unchanged file's time alone, and the build would run this again
