// What every ABI function shares: error messages, common checks, the core's lock, and call(), which turns
// exceptions into statuses.
#pragma once

#include "backend.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace core {

template <class T>
using Ref = std::shared_ptr<T>;

// ---- Messages ----

struct Failure {
    mpsnn_status status;
    std::string message;
};

struct Hex {
    uint64_t value;
};

void append(std::string &text, const std::string &part);
void append(std::string &text, double part);
void append(std::string &text, Hex part);
void append(std::string &text, const mpsnn_size &part);
template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
void append(std::string &text, Integer part) {
    text += std::to_string(part);
}

template <class... Parts>
std::string text(const Parts &...parts) {
    std::string joined;
    (append(joined, parts), ...);
    return joined;
}

// Sets the class or method name that starts each error message in this scope.
class ErrorContext {
public:
    explicit ErrorContext(const char *name);
    ErrorContext(const ErrorContext &) = delete;
    ~ErrorContext();
    static const char *current();

private:
    const char *outer_;
};

[[noreturn]] void throw_failure(mpsnn_status status, const std::string &message);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(mpsnn_status status, const Parts &...parts) {
    throw_failure(status, text(parts...));
}

template <class... Parts>
void require(bool holds, const Parts &...parts) {
    if (!holds)
        fail(MPSNN_ERROR_VALUE, parts...);
}

template <class... Parts>
void require_state(bool holds, const Parts &...parts) {
    if (!holds)
        fail(MPSNN_ERROR_STATE, parts...);
}

// ---- Checks that many calls make ----

template <class T>
T &pointee(T *pointer, const char *name) {
    if (!pointer)
        fail(MPSNN_ERROR_VALUE, name, " is null; it must point to valid memory");
    return *pointer;
}

void require_array(const void *pointer, size_t count, const char *name);
void require_range(uint64_t value, uint64_t lowest, uint64_t highest, const char *name);
void require_bits(uint64_t value, uint64_t allowed, const char *name);
void require_finite(double value, const char *name);

template <size_t count>
void require_zeros(const uint64_t (&reserved)[count]) {
    for (uint64_t word : reserved)
        require(word == 0, "a reserved field is ", word, "; start every struct from zero");
}

// Sets `count`, and writes the values only if they all fit in `capacity`.
template <class T>
void copy_list(const std::vector<T> &values, T *destination, size_t capacity, size_t *count,
               const char *name) {
    require_array(destination, capacity, name);
    pointee(count, "count") = values.size();
    if (values.size() <= capacity)
        std::copy(values.begin(), values.end(), destination);
}

// Sizes saturate at a bound above every real length, so a range check refuses what would overflow.
constexpr uint64_t size_limit = uint64_t{1} << 60;
uint64_t saturating_product(std::initializer_list<uint64_t> factors);
uint64_t saturating_sum(std::initializer_list<uint64_t> terms);

inline bool operator==(const mpsnn_size &a, const mpsnn_size &b) {
    return a.width == b.width && a.height == b.height && a.channels == b.channels;
}

inline uint64_t element_count(const mpsnn_size &size) { return size.width * size.height * size.channels; }

// Sets a flag, or increments a counter, until the end of the scope.
template <class T>
class ScopedCounter {
public:
    explicit ScopedCounter(T &value) : value_(value) { value_ = static_cast<T>(value_ + 1); }
    ScopedCounter(const ScopedCounter &) = delete;
    ~ScopedCounter() { value_ = static_cast<T>(value_ - 1); }

private:
    T &value_;
};

// ---- The lock ----

// One lock covers all of the core's objects. No thread holds it during a wait or a user's callback. Locked
// and Unlocked do nothing if the thread is already in the wanted state.
template <bool wanted>
class LockScope {
public:
    LockScope();
    LockScope(const LockScope &) = delete;
    ~LockScope();

private:
    bool changed_;
};
using Locked = LockScope<true>;
using Unlocked = LockScope<false>;

template <class Body>
auto unlocked(Body body) {
    const Unlocked scope;
    return body();
}

// ---- Entry points and callbacks ----

// Call it inside a catch block. It saves the exception as the thread's last error and returns the status.
mpsnn_status report_exception() noexcept;

// Metal does not survive a fork. After this call, a forked child has every call refused, even a release.
void forbid_forked_children();
void require_permitted_process();

// Unless it is null, it runs under the lock before each ABI function's body, and after one that succeeds.
inline void (*call_hook)(bool has_ended) noexcept = nullptr;

// Wraps the body of each ABI function: takes the lock, and turns any exception into a status.
template <class Body>
mpsnn_status call(const char *error_context, Body body) noexcept {
    const ErrorContext scope(error_context);
    try {
        require_permitted_process();
        const Locked lock;
        if (call_hook)
            call_hook(false);
        body();
        if (call_hook)
            call_hook(true);
        return MPSNN_OK;
    } catch (...) {
        return report_exception();
    }
}

// While Python exits, it ends any thread that calls into it by unwinding that thread's stack. call() is
// noexcept and would abort the process, so this class parks the thread until the process is gone.
class ThreadExitTrap {
public:
    ThreadExitTrap();
    ThreadExitTrap(const ThreadExitTrap &) = delete;
    ~ThreadExitTrap();

    int32_t passed(int32_t returned) {
        has_returned_ = true;
        return returned;
    }

private:
    const int exceptions_;
    bool has_returned_ = false;
};

void callback_failed(int32_t returned, const char *name, uint64_t errors_before);
uint64_t errors_so_far();

// Runs a user's callback without the lock. A nonzero result becomes the status of the current call.
template <class Body>
void run_callback(const char *name, Body body) {
    const uint64_t errors = errors_so_far();
    const auto trapped = [&] {
        ThreadExitTrap trap;
        return trap.passed(body());
    };
    if (const int32_t returned = unlocked(trapped))
        callback_failed(returned, name, errors);
}

} // namespace core
