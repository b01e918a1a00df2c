// The core's lock, the thread's last error, and the checks that call.h declares.
#include "base/call.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <mutex>
#include <pthread.h>
#include <stdexcept>
#include <unistd.h>
#include <utility>

namespace core {
namespace {

thread_local char last_error[1024];
thread_local uint64_t error_count;
thread_local const char *error_context = "libmpsnn";
thread_local bool holds_lock;
bool is_forbidden_child = false;

// Never destroyed, so that other threads may still call while the process exits.
std::mutex &core_mutex() {
    static std::mutex *const mutex = [] {
        const auto after = [] {
            if (!holds_lock)
                core_mutex().unlock();
        };
        pthread_atfork(
            [] {
                if (!holds_lock)
                    core_mutex().lock();
            },
            after, after);
        return new std::mutex;
    }();
    return *mutex;
}

void hold_lock(bool hold) {
    if (hold)
        core_mutex().lock();
    else
        core_mutex().unlock();
    holds_lock = hold;
}

template <class Value>
void append_formatted(std::string &text, const char *format, Value value) {
    char digits[32];
    std::snprintf(digits, sizeof digits, format, value);
    text += digits;
}

} // namespace

void append(std::string &text, const std::string &part) { text += part; }
void append(std::string &text, double part) { append_formatted(text, "%g", part); }
void append(std::string &text, Hex part) {
    append_formatted(text, "0x%llX", static_cast<unsigned long long>(part.value));
}
void append(std::string &joined, const mpsnn_size &part) {
    joined += text(part.width, "x", part.height, "x", part.channels);
}

ErrorContext::ErrorContext(const char *name) : outer_(std::exchange(error_context, name)) {}
ErrorContext::~ErrorContext() { error_context = outer_; }
const char *ErrorContext::current() { return error_context; }

void throw_failure(mpsnn_status status, const std::string &message) {
    throw Failure{status, text(error_context, ": ", message)};
}

void require_array(const void *pointer, size_t count, const char *name) {
    require(pointer || count == 0, name, " is null but its count is ", count, "; it must point to that many");
    require(count <= UINT32_MAX, "the count of ", name, " is ", count, "; it must be at most ", UINT32_MAX);
}

void require_range(uint64_t value, uint64_t lowest, uint64_t highest, const char *name) {
    require(value >= lowest && value <= highest, name, " is ", value, "; it must be from ", lowest, " to ",
            highest);
}

void require_bits(uint64_t value, uint64_t allowed, const char *name) {
    require(!(value & ~allowed), name, " is ", Hex{value}, "; only the bits ", Hex{allowed}, " may be set");
}

void require_finite(double value, const char *name) {
    require(std::isfinite(value), name, " is ", value, "; it must be a finite number");
}

uint64_t saturating_product(std::initializer_list<uint64_t> factors) {
    uint64_t total = 1;
    for (uint64_t factor : factors)
        total = __builtin_mul_overflow(total, factor, &total) ? size_limit : std::min(total, size_limit);
    return total;
}

uint64_t saturating_sum(std::initializer_list<uint64_t> terms) {
    uint64_t total = 0;
    for (uint64_t term : terms)
        total = std::min(total + std::min(term, size_limit), size_limit);
    return total;
}

template <bool wanted>
LockScope<wanted>::LockScope() : changed_(holds_lock != wanted) {
    if (changed_)
        hold_lock(wanted);
}

template <bool wanted>
LockScope<wanted>::~LockScope() {
    if (changed_)
        hold_lock(!wanted);
}

template class LockScope<true>;
template class LockScope<false>;

mpsnn_status report_exception() noexcept {
    error_count++;
    const auto report = [](mpsnn_status status, const char *reason) {
        std::snprintf(last_error, sizeof last_error, "%s: %s", error_context, reason);
        return status;
    };
    try {
        throw;
    } catch (const Failure &failure) {
        if (failure.message.empty())
            return report(failure.status, "a callback failed, and memory has run out");
        std::snprintf(last_error, sizeof last_error, "%s", failure.message.c_str());
        return failure.status;
    } catch (const std::bad_alloc &) {
        return report(MPSNN_ERROR_MEMORY, "out of memory");
    } catch (const std::length_error &) {
        return report(MPSNN_ERROR_MEMORY, "out of memory");
    } catch (const std::exception &error) {
        return report(MPSNN_ERROR_BACKEND, error.what());
    } catch (...) {
        return report(MPSNN_ERROR_BACKEND, "an unknown exception was thrown");
    }
}

void forbid_forked_children() {
    pthread_atfork(nullptr, nullptr, [] { is_forbidden_child = true; });
}

void require_permitted_process() {
    if (is_forbidden_child)
        fail(MPSNN_ERROR_STATE,
             "this process was forked from one that uses Metal, which does not survive that; "
             "spawn it instead, or set PYMPSNN_BACKEND=portable");
}

ThreadExitTrap::ThreadExitTrap() : exceptions_(std::uncaught_exceptions()) {}

ThreadExitTrap::~ThreadExitTrap() {
    while (!has_returned_ && std::uncaught_exceptions() == exceptions_)
        pause();
}

uint64_t errors_so_far() { return error_count; }

void callback_failed(int32_t returned, const char *name, uint64_t errors_before) {
    try {
        fail(returned, name, " returned ", returned,
             error_count == errors_before ? "" : text(", after: ", last_error));
    } catch (const std::bad_alloc &) {
        throw Failure{returned, {}}; // the caller recognizes its own failure by this status
    }
}

} // namespace core

const char *mpsnn_last_error(void) { return core::last_error; }
uint32_t mpsnn_abi_version(void) { return MPSNN_ABI_VERSION; }
