// The launches of a command buffer, and the graphs that replay those of earlier ones.
#pragma once

#include "cuda/runtime/driver.h"

#include <list>
#include <string_view>

namespace engine::cuda {

template <class... Values>
std::string key_of(const Values &...values) {
    std::string key;
    (key.append(reinterpret_cast<const char *>(&values), sizeof values), ...);
    return key;
}

class Script {
public:
    void add(const Launch &launch, const void *argument, size_t length);
    // A library's launches cannot be changed afterwards, so the key has all that they depend on.
    void add(const std::string &key, std::function<void(void *stream)> call);
    void add_first(const Launch &launch, const void *argument, size_t length);
    void clear();

    void play(Stream &stream) const;

private:
    struct Line {
        Launch launch;
        size_t start, length;                   // of its argument
        std::function<void(void *stream)> call; // instead of a launch
    };
    std::string_view argument_of(const Line &line) const { return {&arguments_[line.start], line.length}; }

    std::vector<Line> lines_;
    // Scripts with one outline differ only in their kernels' arguments.
    std::string outline_, arguments_;
    friend class Replays;
};

// A script whose outline has come before runs as a graph, in which the arguments that differ are replaced. So
// a replay cannot do anything but what the script says.
class Replays {
public:
    void play(const Script &script, Stream &stream);

private:
    struct Known {
        std::string outline, arguments;
        std::unique_ptr<Graph> graph; // from the second time on
    };
    std::list<Known> known_; // the most recently used first
};

} // namespace engine::cuda
