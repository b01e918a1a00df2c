// All that the engine asks of CUDA's runtime. A failure throws, with CUDA's own words.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace engine::cuda {

struct GpuInfo {
    int index;
    std::string name;
    size_t memory, multiprocessors, max_shared_bytes;
};

// The GPUs that can run this build. Without any, `trouble` says why.
std::vector<GpuInfo> find_gpus(std::string &error);
// CUDA does not survive a fork, so the child of a process that has found cards must call nothing here.
bool is_forked_child();

// Every kernel has one argument.
struct Launch {
    const void *kernel;
    unsigned blocks, threads;
    unsigned shared_bytes = 0, cluster = 0;
};

// What a stream was asked to do, ready to be done again.
class Graph {
public:
    virtual ~Graph() = default;
    // `index` counts the launches that it caught.
    virtual void set_argument(size_t index, const Launch &launch, std::string_view argument) = 0;
    virtual void launch() = 0;
};

// A card's one stream. The first three may be called from any thread, and the others by running work.
class Stream {
public:
    static std::unique_ptr<Stream> open(const GpuInfo &gpu);
    virtual ~Stream() = default;

    virtual void *allocate(size_t length, bool is_pinned) = 0; // null if there is no room
    virtual void free(void *block, bool is_pinned) noexcept = 0;
    virtual void upload(void *to, const void *from, size_t length) = 0; // zeros if `from` is null

    virtual void launch(const Launch &launch, std::string_view argument) = 0;
    virtual void call(const std::function<void(void *stream)> &library) = 0;
    virtual std::unique_ptr<Graph> capture(const std::function<void()> &launches) = 0; // which do not run
    virtual bool has_clusters(const void *kernel) = 0;

    // Whether what came before the mark has ended, after a wait of about this long at most.
    virtual void record_event() = 0;
    virtual bool wait_for_event(double seconds) = 0;
    virtual double time_graph(Graph &graph) = 0; // runs it
};

} // namespace engine::cuda
