/* Lets Python check for Ctrl-C during long waits. Only pympsnn's extension module uses this header, which is
 * not part of the ABI. */
#ifndef MPSNN_INTERRUPTS_H
#define MPSNN_INTERRUPTS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A thread calls `check` ten times a second during a wait with no time limit, and before each weight update
 * on the CPU. `check` returns 0 to continue, or else the status with which the wait or the update fails. */
__attribute__((visibility("default"))) void mpsnn_private_set_interrupt_check(int32_t (*check)(void));

#ifdef __cplusplus
}

namespace core {

bool has_interrupt_check();
// Drops the lock, and throws if the check fails.
void check_interrupts();

} // namespace core
#endif
#endif
