// Stores and runs the interpreter's check for interrupts.
#include "base/interrupts.h"

#include "base/call.h"

#include <atomic>

namespace {
std::atomic<int32_t (*)()> interrupt_check{nullptr};
}

bool core::has_interrupt_check() { return interrupt_check != nullptr; }

void core::check_interrupts() {
    if (const auto check = interrupt_check.load())
        run_callback("the check for interrupts", check);
}

void mpsnn_private_set_interrupt_check(int32_t (*check)(void)) { interrupt_check = check; }
