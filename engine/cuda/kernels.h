// The types that CUDA kernels share, and the kernels that run outside a graph (dispatch.h has the others).
// Calling a kernel only records its launches; runtime/recorder.h runs them later.
#pragma once

#include "cuda/runtime/recorder.h"
#include "ops/axis_map.h"
#include "plan/op_context.h"
#include "runtime/device.h"

namespace engine::cuda {

using Tensor = BasicTensor<float *>;

// What a forward normalization saves for its gradient and for its next run.
struct SavedForBackward {
    std::shared_ptr<Memory> moments, terms; // for each set of pixels
};

struct OpContext : BasicOpContext<float *> {
    const RunArgs &run;
    const std::vector<StateParts> *states; // `states` and `saved` are the forward operation's, or null
    SavedForBackward *saved;
    std::optional<AxisMaps> &maps; // this step's resampling tables, cached between runs
};

// Temporary GPU memory. Only launches that are recorded during the object's lifetime may use it.
class Workspace {
public:
    explicit Workspace(size_t count) : memory_(count ? uninitialized_floats(count) : nullptr) {}
    operator float *() const { return floats_of(memory_); }
    double *doubles() const { return reinterpret_cast<double *>(floats_of(memory_)); }

private:
    std::shared_ptr<Memory> memory_;
};

// Computes y = neuron(x), or with `dy` the gradient for x. The result may overwrite x or dy.
void apply_neuron(const mpsnn_neuron &neuron, const float *x, const float *dy, const Tensor &y);
void apply_maps(const AxisMaps &maps, const Tensor &from, const Tensor &to);

// These implement the methods of Device and MemoryDevice, which describe them.
void optimize(const OptimizerWork &work);
void fill_random(const mpsnn_random &settings, const MatrixView &destination);
void draw_mask(const mpsnn_dropout &dropout, uint32_t op, uint64_t image, Memory &mask);
void copy_rounded(const float *from, float *to, size_t count, uint32_t format);
void copy_rows(const MatrixView &from, const MatrixView &to, bool adds = false);
void blit(const Blit &work);
void load_batch(const Batch &batch, const mpsnn_box &box, float *values);
void store_batch(const Batch &batch, const mpsnn_box &box, const float *values);
void gather(const GatherMap &gather_map, const float *from, size_t batch, const mpsnn_box &held, float *to,
            uint32_t format);
void scatter_add(const GatherMap &gather_map, const float *from, const Tensor &to, size_t skipped);
void run_matrix_kernel(const MatrixWork &work);
std::unique_ptr<RnnExecutor> make_rnn_executor();

void copy_matrices(const MatrixWork &work);
void copy_images(const MatrixWork &work);
// A float32 matrix without padding between its rows.
MatrixView uninitialized_matrix(size_t rows, size_t columns);
// Writes the sum of each column of `values` to the row `sums`. Any `factors` first multiply elementwise.
void sum_rows(const MatrixView &values, const MatrixView &factors, const MatrixView &sums);

} // namespace engine::cuda
