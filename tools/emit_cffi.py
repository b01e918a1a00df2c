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
extern "Python" {
    int32_t pympsnn_run_signal_handlers(void);
    int32_t pympsnn_call(void *);
    int32_t pympsnn_update_on_cpu(void *, mpsnn_state, mpsnn_state, uint32_t *);
    int32_t pympsnn_load_normalization(void *, mpsnn_normalization *);
    int32_t pympsnn_update_gamma_and_beta(void *, mpsnn_command_buffer, const mpsnn_state *, size_t, mpsnn_state *);
    int32_t pympsnn_update_mean_and_variance(void *, mpsnn_command_buffer, const mpsnn_state *, size_t, mpsnn_state *);
    int32_t pympsnn_update_gamma_and_beta_on_cpu(void *, const mpsnn_state *, size_t, uint32_t *);
    int32_t pympsnn_update_mean_and_variance_on_cpu(void *, const mpsnn_state *, size_t, uint32_t *);
    int32_t pympsnn_padding(void *, const mpsnn_image *, size_t, mpsnn_kernel, mpsnn_image_descriptor *);
    int32_t pympsnn_factor(void *, mpsnn_image, mpsnn_image, float *);
    int32_t pympsnn_transform(void *, mpsnn_image, mpsnn_transform *);
    int32_t pympsnn_allocate(
        void *, mpsnn_command_buffer, const mpsnn_image_descriptor *, mpsnn_kernel, mpsnn_image *, size_t);
}
void pympsnn_set_main_thread(unsigned long);
void pympsnn_release_at(mpsnn_handle *);
mpsnn_status pympsnn_retain_into(mpsnn_handle, mpsnn_handle *);
"""

SOURCE = """
#include "interrupts.h"
#include "mpsnn.h"

static int32_t pympsnn_run_signal_handlers(void);
static unsigned long pympsnn_main_thread;

/* Only the main thread runs signal handlers, and no other may enter Python once that has begun to exit. */
static int32_t pympsnn_check_interrupts(void) {
    const int is_main = PyThread_get_thread_ident() == pympsnn_main_thread;
    if (!Py_IsInitialized())
        return is_main ? MPSNN_OK : MPSNN_ERROR_STATE;
    return is_main ? pympsnn_run_signal_handlers() : MPSNN_OK;
}

static void pympsnn_release_at(mpsnn_handle *place) { mpsnn_release(*place); }

static mpsnn_status pympsnn_retain_into(mpsnn_handle handle, mpsnn_handle *place) {
    const mpsnn_status status = mpsnn_retain(handle);
    *place = status == MPSNN_OK ? handle : 0;
    return status;
}

static void pympsnn_set_main_thread(unsigned long thread) {
    pympsnn_main_thread = thread;
    mpsnn_private_set_interrupt_check(pympsnn_check_interrupts);
}
"""


def declarations(header: str) -> str:
    """The header without the preprocessor lines that cffi cannot read."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", (INCLUDE / header).read_text(), flags=re.DOTALL)
    return re.sub(r"^#(?!define \w+ \d).*$", "", text, flags=re.MULTILINE)


if __name__ == "__main__":
    ffi = FFI()
    ffi.cdef(declarations("mpsnn_enums.h") + declarations("mpsnn.h") + CALLBACKS)
    ffi.set_source("pympsnn._mpsnn", SOURCE)
    ffi.emit_c_code(sys.argv[1])
    Path(sys.argv[1]).touch()  # cffi leaves an unchanged file's time alone, and the build would run this again
