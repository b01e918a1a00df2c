// The optimizer updates and the random fills, which both work on matrices and vectors.
#include "cuda/ops/views.cuh"
#include "formulas/optimizer.h"
#include "formulas/random.h"

namespace engine::cuda {
namespace {

struct Operand {
    explicit Operand(const MatrixView &rows) : data(rows.at(0)), stride(rows.rows > 1 ? rows.stride() : 0) {}
    template <class Floats>
    __device__ Floats load(size_t row, size_t column) const {
        return data ? Floats::load(data + row * stride + column) : Floats{};
    }
    template <class Floats>
    __device__ void store(size_t row, size_t column, const Floats &values) const {
        if (data)
            values.store(data + row * stride + column);
    }

    float *data;
    size_t stride;
};

struct WeightCopy {
    float *data;
    size_t format;
};

__device__ float update_by_rule(const OptimizerStep &step, float gradient, float value, float *m, float *v,
                                float *maximum) {
    switch (step.rule) {
    case OptimizerRule::Plain:
        return optimizer_update<OptimizerRule::Plain>(step, gradient, value, m, v, maximum, 0);
    case OptimizerRule::Momentum:
        return optimizer_update<OptimizerRule::Momentum>(step, gradient, value, m, v, maximum, 0);
    case OptimizerRule::Nesterov:
        return optimizer_update<OptimizerRule::Nesterov>(step, gradient, value, m, v, maximum, 0);
    case OptimizerRule::RmsProp:
        return optimizer_update<OptimizerRule::RmsProp>(step, gradient, value, m, v, maximum, 0);
    case OptimizerRule::Adam:
        return optimizer_update<OptimizerRule::Adam>(step, gradient, value, m, v, maximum, 0);
    default: return optimizer_update<OptimizerRule::AmsGrad>(step, gradient, value, m, v, maximum, 0);
    }
}

struct alignas(16) Update {
    template <class Floats>
    __device__ void run(size_t i) const {
        size_t row = i;
        const size_t column = columns.divmod(row);
        const auto g = gradient.load<Floats>(row, column);
        auto x = values.load<Floats>(row, column), m = momentum.load<Floats>(row, column),
             v = velocity.load<Floats>(row, column), max_velocity = maximum.load<Floats>(row, column);
        for (size_t lane = 0; lane < x.size; lane++)
            x[lane] = update_by_rule(step, g[lane], x[lane], &m[lane], &v[lane], &max_velocity[lane]);
        momentum.store(row, column, m);
        velocity.store(row, column, v);
        maximum.store(row, column, max_velocity);
        result.store(row, column, x);
        for (size_t k = 0; k < copies.size(); k++) {
            Floats rounded = x;
            for (size_t lane = 0; copies[k].format == MPSNN_FORMAT_FLOAT16 && lane < x.size; lane++)
                rounded[lane] = round_to_half(x[lane]);
            if (copies[k].data)
                rounded.store(copies[k].data + i);
        }
    }
    size_t threads() const { return is_vectorized ? count / 4 : count; }

    OptimizerStep step;
    Operand gradient, values, momentum, velocity, maximum, result;
    std::array<WeightCopy, 2> copies; // fused copies of the new weights, for a layer and its gradient
    Divisor columns;
    size_t count, first_chunk, is_vectorized;
};

// A network has dozens of optimizer updates, most of them tiny, so they share one launch.
class UpdateBatch final : public LaunchBatch {
public:
    static constexpr size_t chunk = 1024; // each update gets a multiple of this many threads

    void add(std::pair<Update, OptimizerWork> entry) {
        entry.first.first_chunk = owners_.size();
        keep_alive_.push_back(std::move(entry.second));
        updates_.push_back(entry.first);
        owners_.resize(owners_.size() + ceil_div(entry.first.threads(), chunk),
                       uint32_t(updates_.size() - 1));
    }

    void launch() override {
        const Update *updates = recorder().constants(updates_);
        const uint32_t *owners = recorder().constants(owners_);
        for_each(owners_.size() * chunk, [=] __device__(size_t i) {
            const Update update = updates[owners[i / chunk]];
            const size_t at = (i - update.first_chunk * chunk) * (update.is_vectorized ? 4 : 1);
            if (at < update.count)
                update.is_vectorized ? update.run<Quad>(at) : update.run<Pack<1>>(at);
        });
    }

private:
    std::vector<Update> updates_;
    std::vector<uint32_t> owners_; // for each chunk, the index of its update
    std::vector<OptimizerWork> keep_alive_;
};

} // namespace

void optimize(const OptimizerWork &work) {
    recorder().add_to_batch<UpdateBatch>([&] {
        Update update{optimizer_step(work.settings, !!work.momentum, !!work.maximum_velocity),
                      Operand(work.gradient),
                      Operand(work.values),
                      Operand(work.momentum),
                      Operand(work.velocity),
                      Operand(work.maximum_velocity),
                      Operand(work.result),
                      {},
                      work.gradient.columns,
                      work.gradient.rows * work.gradient.columns,
                      0,
                      can_vectorize(work.gradient.columns)};
        for (const Operand &each : {update.gradient, update.values, update.momentum, update.velocity,
                                    update.maximum, update.result})
            update.is_vectorized &= can_vectorize(each.stride, each.data);
        for (size_t i = 0; i < work.copies.size() && work.copies[i].memory; i++)
            update.copies.at(i) = {work.copies[i].memory->floats_to_overwrite(), work.copies[i].format};
        return std::pair(update, work);
    });
}

void fill_random(const mpsnn_random &given, const MatrixView &destination) {
    const mpsnn_random settings = given;
    const Distribution draw(settings);
    const DeviceMatrix out(destination);
    const Divisor columns(out.columns);
    for_each(out.rows * out.columns, [=] __device__(size_t i) {
        const uint32_t word = words_of(settings, i)[i % 4];
        const size_t column = columns.divmod(i);
        out.element<uint32_t>(i, column) =
            settings.data_type == MPSNN_DATA_TYPE_FLOAT32 ? bits_of(draw(word)) : word;
    });
}

} // namespace engine::cuda
