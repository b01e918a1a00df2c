// Runs a launch list, either launch by launch or as a cached CUDA graph.
#include "cuda/runtime/launch_list.h"

#include "cuda/runtime/settings.h"

#include <algorithm>

namespace engine::cuda {
namespace {

constexpr size_t max_cached_graphs = 32;
// A graph of fewer launches saves nothing, and a graph of more takes seconds to instantiate.
constexpr size_t min_graph_launches = 3, max_graph_launches = 20'000;

} // namespace

void LaunchList::add(const Launch &launch, const void *argument, size_t length) {
    static_assert(std::has_unique_object_representations_v<Launch>);
    const size_t start = arguments_.size();
    arguments_.append(static_cast<const char *>(argument), length);
    graph_key_.append(reinterpret_cast<const char *>(&launch), sizeof launch);
    entries_.push_back({launch, start, length, nullptr});
}

void LaunchList::add(const std::string &key, std::function<void(void *)> call) {
    graph_key_ += key_of(key.size()) + key;
    entries_.push_back({{}, 0, 0, std::move(call)});
}

void LaunchList::add_first(const Launch &launch, const void *argument, size_t length) {
    graph_key_ += "first";
    add(launch, argument, length);
    std::rotate(entries_.begin(), entries_.end() - 1, entries_.end());
}

void LaunchList::clear() {
    entries_.clear();
    graph_key_.clear();
    arguments_.clear();
}

void LaunchList::run(Stream &stream) const {
    for (const Entry &entry : entries_)
        entry.call ? stream.call(entry.call) : stream.launch(entry.launch, argument_of(entry));
}

void GraphCache::run(const LaunchList &launch_list, Stream &stream) {
    if (!settings().uses_graphs || launch_list.entries_.size() < min_graph_launches ||
        launch_list.entries_.size() > max_graph_launches)
        return launch_list.run(stream);
    const auto found = std::find_if(graphs_.begin(), graphs_.end(), [&](const CachedGraph &cached) {
        return cached.graph_key == launch_list.graph_key_;
    });
    if (found == graphs_.end()) {
        graphs_.push_front({launch_list.graph_key_, "", nullptr});
        graphs_.resize(std::min(graphs_.size(), max_cached_graphs));
        return launch_list.run(stream);
    }
    graphs_.splice(graphs_.begin(), graphs_, found);
    CachedGraph &cached = *found;
    // The graph leaves the cache during the update, so that a failure cannot leave it there half updated.
    std::unique_ptr<Graph> graph = std::move(cached.graph);
    if (!graph)
        try {
            graph = stream.capture([&] { launch_list.run(stream); });
        } catch (const std::exception &) { // for example, out of memory; nothing has run yet
            return launch_list.run(stream);
        }
    else {
        size_t index = 0;
        for (const LaunchList::Entry &entry : launch_list.entries_) {
            if (cached.arguments.compare(entry.start, entry.length, launch_list.argument_of(entry)) != 0)
                graph->set_argument(index, entry.launch, launch_list.argument_of(entry));
            index += !entry.call;
        }
    }
    cached.arguments = launch_list.arguments_;
    graph->launch();
    cached.graph = std::move(graph);
}

} // namespace engine::cuda
