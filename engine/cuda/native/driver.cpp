#include "cuda/runtime/driver.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdexcept>
#include <thread>
#include <unistd.h>

namespace engine::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// The oldest that the PTX is for, as 10 * major + minor.
constexpr int oldest_card = MPSNN_OLDEST_CARD;

bool forked = false;
std::atomic<int> calls_under_way{0};
std::atomic<std::thread::id> exiting_thread{};
int (*get_context)(void **) = nullptr;
int (*set_context)(void *) = nullptr;

void check(cudaError_t status) {
    if (status == cudaSuccess)
        return;
    cudaGetLastError();
    if (status == cudaErrorMemoryAllocation)
        throw std::bad_alloc();
    throw std::runtime_error(std::string("CUDA reports: ") + cudaGetErrorString(status));
}

// The runtime takes itself apart at exit, so other threads are first kept out of it.
void close_runtime() {
    exiting_thread = std::this_thread::get_id();
    for (const auto end = Clock::now() + std::chrono::seconds(10);
         !forked && calls_under_way > 0 && Clock::now() < end;)
        usleep(200);
}

// Surrounds every call. It gives the thread back its context, which may be PyTorch's on another card.
class Selected {
public:
    explicit Selected(int card) {
        if (depth_++ > 0)
            return;
        calls_under_way++;
        if (const auto exiting = exiting_thread.load();
            exiting != std::thread::id() && exiting != std::this_thread::get_id())
            for (calls_under_way--;;)
                pause();
        get_context(&before_);
        cudaSetDevice(card); // the call that follows reports a failure
    }
    Selected(const Selected &) = delete;
    ~Selected() {
        if (--depth_ > 0)
            return;
        if (before_)
            set_context(before_);
        calls_under_way--;
    }

private:
    static inline thread_local int depth_ = 0;
    void *before_ = nullptr;
};

class CudaGraph final : public Graph {
public:
    CudaGraph(int card, cudaStream_t stream) : card_(card), stream_(stream) {}
    ~CudaGraph() override {
        const Selected selected(card_);
        if (runnable)
            cudaGraphExecDestroy(runnable);
        if (captured)
            cudaGraphDestroy(captured);
    }

    void set_argument(size_t index, const Launch &launch, std::string_view argument) override {
        const Selected selected(card_);
        void *arguments[] = {const_cast<char *>(argument.data())};
        const cudaKernelNodeParams parameters{const_cast<void *>(launch.kernel),
                                              launch.blocks,
                                              launch.threads,
                                              launch.shared_bytes,
                                              arguments,
                                              nullptr};
        check(cudaGraphExecKernelNodeSetParams(runnable, nodes[index], &parameters));
    }
    void launch() override {
        const Selected selected(card_);
        check(cudaGraphLaunch(runnable, stream_));
    }

    cudaGraph_t captured = nullptr;
    cudaGraphExec_t runnable = nullptr;
    std::vector<cudaGraphNode_t> nodes;

private:
    int card_;
    cudaStream_t stream_;
};

class CudaStream final : public Stream {
public:
    explicit CudaStream(const Card &card) : card_(card.index), most_shared_bytes_(card.most_shared_bytes) {
        const Selected selected(card_);
        for (cudaStream_t *stream : {&stream_, &for_capture_})
            check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
        check(cudaEventCreateWithFlags(&mark_, cudaEventDisableTiming));
        for (cudaEvent_t &event : timers_)
            check(cudaEventCreate(&event));
        std::atexit(close_runtime);
    }

    void *allocate(size_t length, bool is_pinned) override {
        const Selected selected(card_);
        void *block = nullptr;
        const cudaError_t status =
            is_pinned ? cudaHostAlloc(&block, length, cudaHostAllocDefault) : cudaMalloc(&block, length);
        if (status == cudaErrorMemoryAllocation)
            return cudaGetLastError(), nullptr;
        check(status);
        return block;
    }
    void free(void *block, bool is_pinned) noexcept override {
        const Selected selected(card_);
        is_pinned ? cudaFreeHost(block) : cudaFree(block);
    }
    void upload(void *to, const void *from, size_t length) override {
        const Selected selected(card_);
        check(from ? cudaMemcpyAsync(to, from, length, cudaMemcpyHostToDevice, stream_)
                   : cudaMemsetAsync(to, 0, length, stream_));
    }

    void launch(const Launch &launch, std::string_view argument) override {
        const Selected selected(card_);
        if (launch.shared_bytes > 48 << 10)
            check(cudaFuncSetAttribute(launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(most_shared_bytes_)));
        cudaLaunchAttribute cluster{};
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim = {launch.cluster, 1, 1};
        const cudaLaunchConfig_t config{launch.blocks, launch.threads, launch.shared_bytes,
                                        target(),      &cluster,       launch.cluster > 0};
        void *arguments[] = {const_cast<char *>(argument.data())};
        check(cudaLaunchKernelExC(&config, launch.kernel, arguments));
        if (!capturing_)
            return;
        cudaStreamCaptureStatus status;
        const cudaGraphNode_t *last = nullptr;
        size_t count = 0;
#if CUDART_VERSION >= 13000
        check(cudaStreamGetCaptureInfo(for_capture_, &status, nullptr, nullptr, &last, nullptr, &count));
#else
        check(cudaStreamGetCaptureInfo(for_capture_, &status, nullptr, nullptr, &last, &count));
#endif
        capturing_->nodes.push_back(last[0]);
    }
    void call(const std::function<void(void *)> &library) override {
        const Selected selected(card_);
        library(target());
    }
    std::unique_ptr<Graph> capture(const std::function<void()> &launches) override {
        const Selected selected(card_);
        auto graph = std::make_unique<CudaGraph>(card_, stream_);
        // Relaxed, and on a stream of its own, because other threads go on allocating and uploading.
        check(cudaStreamBeginCapture(for_capture_, cudaStreamCaptureModeRelaxed));
        capturing_ = graph.get();
        try {
            launches();
        } catch (...) {
            capturing_ = nullptr;
            cudaStreamEndCapture(for_capture_, &graph->captured);
            cudaGetLastError();
            throw;
        }
        capturing_ = nullptr;
        check(cudaStreamEndCapture(for_capture_, &graph->captured));
        check(cudaGraphInstantiate(&graph->runnable, graph->captured, 0));
        return graph;
    }
    bool has_clusters(const void *kernel) override {
        if (ptx_version_ == 0) { // all kernels have the same
            const Selected selected(card_);
            cudaFuncAttributes attributes{};
            check(cudaFuncGetAttributes(&attributes, kernel));
            ptx_version_ = attributes.ptxVersion;
        }
        return ptx_version_ >= 90;
    }

    void mark() override {
        const Selected selected(card_);
        check(cudaEventRecord(mark_, stream_));
        marked_at_ = Clock::now();
    }
    // It spins through a short step, which a sleep would delay, and then naps for a share of the time so far.
    bool has_passed_mark(double seconds) override {
        for (const auto start = Clock::now();;) {
            if (const cudaError_t status = query(); status != cudaErrorNotReady)
                return check(status), true;
            const auto now = Clock::now();
            if (std::chrono::duration<double>(now - start).count() >= seconds)
                return false;
            if (now - marked_at_ > std::chrono::milliseconds(3))
                std::this_thread::sleep_for(
                    std::min<Clock::duration>((now - marked_at_) / 200, std::chrono::milliseconds(2)));
        }
    }
    double seconds_of(Graph &graph) override {
        const Selected selected(card_);
        check(cudaEventRecord(timers_[0], stream_));
        graph.launch();
        check(cudaEventRecord(timers_[1], stream_));
        check(cudaEventSynchronize(timers_[1]));
        float milliseconds = 0;
        check(cudaEventElapsedTime(&milliseconds, timers_[0], timers_[1]));
        return milliseconds / 1000;
    }

private:
    cudaStream_t target() const { return capturing_ ? for_capture_ : stream_; }
    cudaError_t query() const {
        const Selected selected(card_);
        return cudaEventQuery(mark_);
    }

    int card_;
    int ptx_version_ = 0;
    size_t most_shared_bytes_;
    cudaStream_t stream_ = nullptr, for_capture_ = nullptr;
    cudaEvent_t mark_ = nullptr, timers_[2] = {};
    Clock::time_point marked_at_;
    CudaGraph *capturing_ = nullptr;
};

} // namespace

std::vector<Card> find_cards(std::string &trouble) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        trouble = "there is no NVIDIA driver (libcuda.so.1)";
        return {};
    }
    get_context = reinterpret_cast<decltype(get_context)>(dlsym(driver, "cuCtxGetCurrent"));
    set_context = reinterpret_cast<decltype(set_context)>(dlsym(driver, "cuCtxSetCurrent"));
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    trouble = std::string("CUDA reports: ") +
              cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status);
    std::vector<Card> cards;
    for (int index = 0; status == cudaSuccess && index < count; index++) {
        cudaDeviceProp p{};
        if (cudaGetDeviceProperties(&p, index) != cudaSuccess)
            continue;
        if (10 * p.major + p.minor >= oldest_card)
            cards.push_back({index, p.name, p.totalGlobalMem, static_cast<size_t>(p.multiProcessorCount),
                             p.sharedMemPerBlockOptin});
        else
            trouble = std::string(p.name) + " is older than this build's compute capability, " +
                      std::to_string(oldest_card / 10) + "." + std::to_string(oldest_card % 10);
    }
    return cards;
}

bool is_forked_child() { return forked; }

std::unique_ptr<Stream> Stream::open(const Card &card) { return std::make_unique<CudaStream>(card); }

} // namespace engine::cuda
