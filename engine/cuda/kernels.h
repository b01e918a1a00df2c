// A GPU's kernels: one function for each family of operations, and those that run outside a graph. Each
// records its launches, and borrows any memory that it works in.
#pragma once

#include "cuda/runtime/recorder.h"
#include "ops/axis_map.h"
#include "plan/op_context.h"
#include "runtime/device.h"

namespace engine::cuda {

using Tensor = BasicTensor<float *>;

// What a forward operation leaves for its gradient, or for its next run.
struct SavedForBackward {
    std::shared_ptr<Memory> moments, terms; // a normalization's, by set
    uint32_t format = 0;                    // to which it rounded
};

struct OpContext : BasicOpContext<float *> {
    const RunArgs &run;
    const std::vector<StateParts> *states; // these two are the forward operation's, if there is one
    SavedForBackward *saved;
    std::optional<AxisMaps> &maps; // the step's own, kept from run to run
};

// Floats for the launches that are recorded while it lives.
class Workspace {
public:
    explicit Workspace(size_t count) : memory_(count ? uninitialized_floats(count) : nullptr) {}
    operator float *() const { return floats_of(memory_); }
    double *doubles() const { return reinterpret_cast<double *>(floats_of(memory_)); }

private:
    std::shared_ptr<Memory> memory_;
};

// y = neuron(x), or with `dy` its gradient. The result may replace either.
void apply_neuron(const mpsnn_neuron &neuron, const float *x, const float *dy, const Tensor &y);
void apply_maps(const AxisMaps &maps, const Tensor &from, const Tensor &to);

// See Device for these.
void optimize(const OptimizerWork &work);
void fill_random(const mpsnn_random &settings, const MatrixView &destination);
void draw_mask(const mpsnn_dropout &dropout, uint32_t op, uint64_t image, Memory &mask);
void copy_rounded(const float *from, float *to, size_t count, uint32_t format);
void copy_rows(const MatrixView &from, const MatrixView &to, bool adds = false);
void load_batch(const Batch &batch, const mpsnn_box &box, float *values);
void store_batch(const Batch &batch, const mpsnn_box &box, const float *values);
void gather(const GatherMap &gather_map, const float *from, size_t batch, const mpsnn_box &held, float *to,
            uint32_t format);
void scatter_add(const GatherMap &gather_map, const float *from, const Tensor &to, size_t skipped);
void run_matrix_kernel(const MatrixWork &work);
std::unique_ptr<RnnExecutor> make_rnn_executor();

void copy_matrices(const MatrixWork &work);
void copy_images(const MatrixWork &work);
// Tight float32 rows whose contents are unspecified.
MatrixView uninitialized_matrix(size_t rows, size_t columns);
// The sum of each column of `values`, times `factors` where there are any, into a row.
void sum_rows(const MatrixView &values, const MatrixView &factors, const MatrixView &sums);

} // namespace engine::cuda
