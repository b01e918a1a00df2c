// The launches of a command buffer, and the graphs that replay those of earlier ones.
#pragma once

#include "cuda/runtime/driver.h"

#include <list>

namespace engine::cuda {

template <class... Values>
std::string key_of(const Values &...values) {
    std::string key;
    (key.append(reinterpret_cast<const char *>(&values), sizeof values), ...);
    return key;
}

class LaunchList {
public:
    void add(const Launch &launch, const void *argument, size_t length);
    // A library's launches cannot be changed afterwards, so the key has all that they depend on.
    void add(const std::string &key, std::function<void(void *stream)> call);
    void add_first(const Launch &launch, const void *argument, size_t length);
    void clear();

    void run(Stream &stream) const;

private:
    struct Entry {
        Launch launch;
        size_t start, length;                   // of its argument
        std::function<void(void *stream)> call; // instead of a launch
    };
    std::string_view argument_of(const Entry &entry) const {
        return {&arguments_[entry.start], entry.length};
    }

    std::vector<Entry> entries_;
    // Scripts with one outline differ only in their kernels' arguments.
    std::string graph_key_, arguments_;
    friend class GraphCache;
};

// A script whose outline has come before runs as a graph, in which the arguments that differ are replaced. So
// a replay cannot do anything but what the script says.
class GraphCache {
public:
    void run(const LaunchList &launch_list, Stream &stream);

private:
    struct CachedGraph {
        std::string graph_key, arguments;
        std::unique_ptr<Graph> graph; // from the second time on
    };
    std::list<CachedGraph> graphs_; // the most recently used first
};

} // namespace engine::cuda
