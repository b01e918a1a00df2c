// Calls cuBLAS and cuDNN through dlopen and dlsym, so that a build needs neither library nor its headers.
#include "cuda/runtime/libraries.h"

#include "cuda/kernels.h"
#include "cuda/runtime/settings.h"

#include <climits>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdexcept>

namespace engine::cuda {
namespace {

using Handle = void *;
constexpr float one = 1, zero = 0;

// Looks on the library path first, and then in NVIDIA's wheels installed beside this package.
void *load(const std::string &file, std::initializer_list<const char *> wheel_folders) {
    if (!settings().uses_libraries)
        return nullptr;
    void *library = dlopen(file.c_str(), RTLD_NOW);
    Dl_info info{};
    dladdr(reinterpret_cast<void *>(&cublas_gemm), &info);
    const std::string path = info.dli_fname ? info.dli_fname : "";
    const std::string wheels = path.substr(0, path.rfind('/') + 1) + "../../nvidia/";
    for (const char *folder : wheel_folders)
        if (!library)
            library = dlopen((wheels + folder + "/lib/" + file).c_str(), RTLD_NOW);
    return library;
}

void *cublas() {
    static void *const library =
        load("libcublas.so." + std::to_string(CUDART_VERSION / 1000), {"cu13", "cublas"});
    return library;
}

void *cudnn() {
    static void *const library = (cublas(), load("libcudnn.so.9", {"cudnn"})); // cuDNN needs cuBLAS
    return library;
}

// Nothing checks the call, so each argument must have exactly its parameter's type, with int for an enum.
template <class... Arguments>
bool succeeds(void *library, const char *name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
    return function && function(arguments...) == 0;
}

template <class... Arguments>
void call(void *library, const char *name, Arguments... arguments) {
    if (!succeeds(library, name, arguments...))
        throw std::runtime_error(std::string(name) + " failed; PYMPSNN_CUDA_OFF=libraries does without it");
}

// cuDNN's descriptors for one pass of one shape.
struct CudnnDescriptors {
    Handle x = nullptr, w = nullptr, y = nullptr, convolution = nullptr;
    // An algorithm that cannot run the pass has no value here.
    std::optional<size_t> workspace_bytes[cudnn_algorithm_count];
};

// The library handles of one GPU. Only that GPU's running command buffer uses them.
struct Handles {
    Handle blas = nullptr, dnn = nullptr;
    std::map<std::string, CudnnDescriptors> passes;
};

Handles &handles() {
    static std::mutex &mutex = *new std::mutex;
    static auto &all = *new std::map<int, Handles>;
    const std::lock_guard lock(mutex);
    return all[recorder().gpu.index];
}

bool open(void *library, const char *name, Handle &handle) {
    if (library && !handle)
        recorder().stream->call(
            [&](void *) { handle = succeeds(library, name, &handle) ? handle : nullptr; });
    return handle;
}

// cuDNN's enum values for its implicit GEMM, explicit GEMM and Winograd algorithms, by Direction; -1 is none.
// Its FFT algorithms are left out because their rounding error is too large.
constexpr int cudnn_ids[3][cudnn_algorithm_count] = {{0, 1, 2, 6, 7}, {0, 1, -1, 4, 5}, {0, 1, 3, 5, -1}};
constexpr size_t max_workspace_bytes = size_t{2} << 30;

// cuDNN needs symmetric zero padding, and sizes that fit an int.
bool cudnn_supports(const ConvolutionShape &s) {
    const mpsnn_geometry &g = s.geometry;
    const auto fits = [](size_t source, size_t result, int64_t before, size_t kernel, size_t stride,
                         size_t dilation) {
        const size_t padded = source + 2 * static_cast<size_t>(before),
                     span = mpsnn_window_extent(kernel, dilation);
        return before >= 0 && padded < INT_MAX && stride < INT_MAX && padded >= span &&
               (padded - span) / stride + 1 == result;
    };
    const mpsnn_window &k = g.window;
    return !s.is_transposed && g.edge_mode == MPSNN_EDGE_ZERO &&
           std::max({s.batch * elements(s.source), s.batch * elements(s.result),
                     s.result.channels * s.patch()}) < INT_MAX &&
           fits(s.source.width, s.result.width, g.before_x, k.kernel_width, k.stride_x, k.dilation_x) &&
           fits(s.source.height, s.result.height, g.before_y, k.kernel_height, k.stride_y, k.dilation_y);
}

CudnnDescriptors describe(Handle dnn, Direction pass, const ConvolutionShape &s) {
    constexpr int float32 = 0, channels_last = 1, correlation = 1, tf32_allowed = 0, float32_only = 3;
    const mpsnn_window &k = s.geometry.window;
    CudnnDescriptors d;
    for (const auto &[tensor, size] : {std::pair(&d.x, s.source), {&d.y, s.result}}) {
        call(cudnn(), "cudnnCreateTensorDescriptor", tensor);
        call(cudnn(), "cudnnSetTensor4dDescriptor", *tensor, channels_last, float32, int(s.batch),
             int(size.channels), int(size.height), int(size.width));
    }
    call(cudnn(), "cudnnCreateFilterDescriptor", &d.w);
    call(cudnn(), "cudnnSetFilter4dDescriptor", d.w, float32, channels_last, int(s.result.channels),
         int(s.inputs()), int(k.kernel_height), int(k.kernel_width));
    call(cudnn(), "cudnnCreateConvolutionDescriptor", &d.convolution);
    call(cudnn(), "cudnnSetConvolution2dDescriptor", d.convolution, int(s.geometry.before_y),
         int(s.geometry.before_x), int(k.stride_y), int(k.stride_x), int(k.dilation_y), int(k.dilation_x),
         correlation, float32);
    call(cudnn(), "cudnnSetConvolutionGroupCount", d.convolution, int(s.groups));
    call(cudnn(), "cudnnSetConvolutionMathType", d.convolution,
         settings().allows_tf32 ? tf32_allowed : float32_only);
    for (size_t algorithm = 0; algorithm < cudnn_algorithm_count; algorithm++) {
        const int cudnn_id = cudnn_ids[size_t(pass)][algorithm];
        size_t workspace_bytes = 0;
        const auto query = [&](const char *name, Handle a, Handle b, Handle c) {
            return succeeds(cudnn(), name, dnn, a, b, d.convolution, c, cudnn_id, &workspace_bytes);
        };
        if (cudnn_id >= 0 &&
            (pass == Direction::Forward ? query("cudnnGetConvolutionForwardWorkspaceSize", d.x, d.w, d.y)
             : pass == Direction::BackwardData
                 ? query("cudnnGetConvolutionBackwardDataWorkspaceSize", d.w, d.y, d.x)
                 : query("cudnnGetConvolutionBackwardFilterWorkspaceSize", d.x, d.y, d.w)) &&
            workspace_bytes <= max_workspace_bytes)
            d.workspace_bytes[algorithm] = workspace_bytes;
    }
    return d;
}

} // namespace

bool cublas_gemm(const PlainGemm &gemm, const float *a, const float *b, float *c) {
    constexpr int float32_only = 0, tf32_allowed = 3;
    constexpr size_t workspace_bytes = 32 << 20; // NVIDIA's advice for its largest GPUs
    Handle &blas = handles().blas;
    if (std::max({gemm.rows, gemm.columns, gemm.depth, gemm.a.row, gemm.b.row, gemm.c.row}) >= INT_MAX ||
        !open(cublas(), "cublasCreate_v2", blas))
        return false;
    const Workspace workspace(workspace_bytes / sizeof(float));
    float *workspace_data = workspace;
    recorder().call(key_of(gemm, a, b, c, workspace_data), [=](void *stream) {
        call(cublas(), "cublasSetStream_v2", blas, stream);
        call(cublas(), "cublasSetWorkspace_v2", blas, workspace_data, workspace_bytes);
        call(cublas(), "cublasSetMathMode", blas, gemm.allows_tf32 ? tf32_allowed : float32_only);
        // cuBLAS is column-major, so it computes the transpose: c' = b' a'.
        const int m = int(gemm.rows), n = int(gemm.columns), k = int(gemm.depth);
        const int lda = int(gemm.a.row), ldb = int(gemm.b.row), ldc = int(gemm.c.row);
        const int op_a = int(gemm.is_a_transposed), op_b = int(gemm.is_b_transposed);
        if (gemm.groups == 1)
            call(cublas(), "cublasSgemm_v2", blas, op_b, op_a, n, m, k, &one, b, ldb, a, lda, &zero, c, ldc);
        else
            call(cublas(), "cublasSgemmStridedBatched", blas, op_b, op_a, n, m, k, &one, b, ldb, gemm.b.group,
                 a, lda, gemm.a.group, &zero, c, ldc, gemm.c.group, int(gemm.groups));
    });
    return true;
}

bool cudnn_convolution(Direction pass, size_t algorithm, const ConvolutionShape &shape, const float *x,
                       const float *w, const float *y) {
    Handles &opened = handles();
    if (!cudnn_supports(shape) || !open(cudnn(), "cudnnCreate", opened.dnn))
        return false;
    const std::string key = key_of_pass(pass, shape);
    auto found = opened.passes.find(key);
    if (found == opened.passes.end())
        recorder().stream->call(
            [&](void *) { found = opened.passes.emplace(key, describe(opened.dnn, pass, shape)).first; });
    const CudnnDescriptors *d = &found->second;
    if (!d->workspace_bytes[algorithm])
        return false;
    const size_t workspace_bytes = *d->workspace_bytes[algorithm];
    const Workspace workspace(ceil_div(workspace_bytes, sizeof(float)));
    float *workspace_data = workspace;
    const int cudnn_id = cudnn_ids[size_t(pass)][algorithm];
    recorder().call(key_of(d, algorithm, x, w, y, workspace_data), [=, dnn = opened.dnn](void *stream) {
        const auto run = [&](const char *name, Handle a, const float *first, Handle b, const float *second,
                             Handle c, const float *result) {
            call(cudnn(), name, dnn, &one, a, first, b, second, d->convolution, cudnn_id, workspace_data,
                 workspace_bytes, &zero, c, result);
        };
        call(cudnn(), "cudnnSetStream", dnn, stream);
        pass == Direction::Forward        ? run("cudnnConvolutionForward", d->x, x, d->w, w, d->y, y)
        : pass == Direction::BackwardData ? run("cudnnConvolutionBackwardData", d->w, w, d->y, y, d->x, x)
                                          : run("cudnnConvolutionBackwardFilter", d->x, x, d->y, y, d->w, w);
    });
    return true;
}

} // namespace engine::cuda
