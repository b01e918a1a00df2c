// Starts the trial program (shim/trial) and reads its verdict.
#include "runtime/trial.h"

#include "base/interrupts.h"

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>
#if defined(__APPLE__)
#include <crt_externs.h>
#define environ (*_NSGetEnviron()) // a shared library on macOS cannot refer to `environ` directly
#endif

namespace core {
namespace {

constexpr const char *trial_variable = "MPSNN_DEVICE_ON_TRIAL";

// Generous, since MPS compiles its shaders on first use and a virtual machine can be slow.
double seconds_allowed() {
    const char *given = std::getenv("PYMPSNN_TRIAL_SECONDS");
    if (!given || !*given)
        return 60;
    char *end = nullptr;
    const double seconds = std::strtod(given, &end);
    require(!*end && seconds > 0 && seconds <= 3600, "PYMPSNN_TRIAL_SECONDS is '", given,
            "'; it must be a number above 0 and at most 3600");
    return seconds;
}

struct Pipe {
    Pipe() {
        if (pipe(ends) != 0)
            fail(MPSNN_ERROR_BACKEND, "no pipe to the device's trial could be made: ", std::strerror(errno));
        for (int end : ends)
            fcntl(end, F_SETFD, FD_CLOEXEC);
    }
    Pipe(const Pipe &) = delete;
    ~Pipe() {
        for (int end : ends)
            if (end >= 0)
                close(end);
    }

    int ends[2] = {-1, -1};
};

// Returns 0 or an errno. The child writes to the pipe, and the parent closes its own write end.
int start(std::string program, size_t index, Pipe &output, pid_t &child) {
    std::string settings[] = {"PYMPSNN_BACKEND=metal", text(trial_variable, "=", index)};
    std::vector<char *> variables{settings[0].data(), settings[1].data()};
    for (char **entry = environ; *entry; entry++)
        if (std::strncmp(*entry, "PYMPSNN_BACKEND=", std::strlen("PYMPSNN_BACKEND=")) != 0)
            variables.push_back(*entry);
    variables.push_back(nullptr);
    char *arguments[] = {program.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output.ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.ends[1], STDERR_FILENO);
    const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments, variables.data());
    posix_spawn_file_actions_destroy(&actions);
    close(output.ends[1]);
    output.ends[1] = -1;
    return error;
}

// Returns false on a timeout.
bool read_all(int descriptor, double seconds, std::string &output) {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
    while (Clock::now() < deadline) {
        check_interrupts();
        pollfd watched{descriptor, POLLIN, 0};
        if (poll(&watched, 1, 50) <= 0)
            continue;
        char bytes[512];
        const ssize_t count = read(descriptor, bytes, sizeof bytes);
        if (count == 0 || (count < 0 && errno != EINTR))
            return true;
        output.append(bytes, count > 0 ? static_cast<size_t>(count) : 0);
        output.erase(0, output.size() > 4096 ? output.size() - 4096 : 0);
    }
    return false;
}

// The verdict comes from the output, because a parent that ignores SIGCHLD gets no exit status.
int collect(pid_t child, bool has_ended) {
    if (!has_ended)
        kill(child, SIGKILL);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status;
}

std::string last_line(std::string output) {
    output.erase(output.find_last_not_of('\n') + 1);
    return output.substr(output.rfind('\n') + 1, 300);
}

} // namespace

std::optional<size_t> device_on_trial() {
    const char *index = std::getenv(trial_variable);
    return index ? std::optional<size_t>(std::strtoul(index, nullptr, 10)) : std::nullopt;
}

std::string run_trial(const std::string &program, size_t index) {
    const double seconds = seconds_allowed();
    Pipe pipe;
    pid_t child = 0;
    if (const int error = start(program, index, pipe, child))
        return text(program, " could not be started: ", std::strerror(error));
    std::string output;
    bool ended = false;
    const Unlocked scope;
    try {
        ended = read_all(pipe.ends[0], seconds, output);
    } catch (...) {
        collect(child, false);
        throw;
    }
    const int status = collect(child, ended);
    check_interrupts(); // Ctrl-C kills the child too, which is no evidence against the device
    const std::string said = last_line(output);
    if (!ended)
        return text("it gave no result within ", seconds, " seconds");
    if (WIFSIGNALED(status))
        return text("the process was killed by signal ", WTERMSIG(status),
                    said.empty() ? "" : " after: ", said);
    const bool passed = ("\n" + output).find("\npassed\n") != std::string::npos;
    return passed ? "" : said.empty() ? "it gave no result" : said;
}

} // namespace core
