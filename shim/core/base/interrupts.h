/* How an interpreter gets a word in. It is for pympsnn's own module, and no part of the ABI. */
#ifndef MPSNN_INTERRUPTS_H
#define MPSNN_INTERRUPTS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any thread calls `check` ten times a second while it waits without a limit, and before it runs an update on
 * the CPU. Like any callback it returns 0, or the status with which that fails. */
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
