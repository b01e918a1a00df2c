// The list of a command buffer's kernel launches, and the cache of CUDA graphs that replay repeated lists.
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
    // A library call cannot be updated inside a graph, so `key` must hold all that the call depends on.
    void add(const std::string &key, std::function<void(void *stream)> call);
    void add_first(const Launch &launch, const void *argument, size_t length);
    void clear();

    void run(Stream &stream) const;

private:
    struct Entry {
        Launch launch;
        size_t start, length;                   // where the kernel's argument lies in arguments_
        std::function<void(void *stream)> call; // set for a library call, which has no `launch`
    };
    std::string_view argument_of(const Entry &entry) const {
        return {&arguments_[entry.start], entry.length};
    }

    std::vector<Entry> entries_;
    // Two lists with the same graph key differ only in their kernels' arguments.
    std::string graph_key_, arguments_;
    friend class GraphCache;
};

// A list whose graph key has been seen before runs as a CUDA graph. Every kernel argument that differs is
// first replaced in the graph, so a replay does exactly what the list says.
class GraphCache {
public:
    void run(const LaunchList &launch_list, Stream &stream);

private:
    struct CachedGraph {
        std::string graph_key, arguments;
        std::unique_ptr<Graph> graph; // captured when the key is seen for the second time
    };
    std::list<CachedGraph> graphs_; // the most recently used first
};

} // namespace engine::cuda
