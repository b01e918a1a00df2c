#include "updates.h"

#include <thread>

namespace core {
namespace {

// Lets a callback encode into a command buffer that the back end is in the middle of.
class Interlude {
public:
    Interlude(Commands &commands, std::initializer_list<Ref<Lease>> lent) : commands_(commands), lent_(lent) {
        commands_.is_busy = false;
    }

    ~Interlude() {
        // Whatever the callback did with the counts, the lent states end here.
        for (const Ref<Lease> &lease : lent_)
            lease->add(INT64_MIN);
        // The callback may have handed the buffer to a thread that is still at it.
        while (commands_.is_busy)
            unlocked([] { std::this_thread::yield(); });
        commands_.is_busy = true;
    }

private:
    Commands &commands_;
    std::vector<Ref<Lease>> lent_;
};

} // namespace

void Updates::hook(void *context, uint32_t op, const mpsnn_layer_buffers *gradient,
                   const mpsnn_layer_buffers *source, mpsnn_layer_buffers *result) noexcept {
    auto &self = *static_cast<Updates *>(context);
    const Locked lock;
    try {
        const Native natives[] = {adopt(gradient->weights), adopt(gradient->biases), adopt(source->weights),
                                  adopt(source->biases)};
        if (!self.failure_)
            *result = self.update(self.blueprint_.ops[op], *gradient, *source, natives);
    } catch (...) {
        self.failure_ = self.failure_ ? self.failure_ : std::current_exception();
    }
}

mpsnn_layer_buffers Updates::update(const Blueprint::Op &op, const mpsnn_layer_buffers &gradient_buffers,
                                    const mpsnn_layer_buffers &source_buffers, const Native (&natives)[4]) {
    const Subject subject(op.title.c_str());
    const LayerForm &form = blueprint_.forms[op.flat.layer];
    const uint64_t weights = weight_count(form.convolution), outputs = form.convolution.output_channels;
    const Ref<Lease> gradient_lease = Lease::create(commands_.scope),
                     source_lease = Lease::create(commands_.scope);
    const auto span = [&](const Native &native, uint64_t offset, uint64_t count,
                          const Ref<Lease> &lease) -> Span {
        if (!native || count == 0)
            return {};
        auto buffer = std::make_shared<Buffer>(commands_.device, native, offset + count * sizeof(float),
                                               MPSNN_STORAGE_MODE_PRIVATE, nullptr);
        buffer->lease = lease;
        return {buffer, offset, count};
    };
    const auto gradient = std::make_shared<ConvolutionGradientState>(
        span(natives[0], gradient_buffers.weights_offset, weights, gradient_lease),
        span(natives[1], gradient_buffers.biases_offset, outputs, gradient_lease), gradient_lease,
        shapes_.images[op.sources[1]].size);
    const auto source = std::make_shared<WeightsState>(
        span(natives[2], source_buffers.weights_offset, weights, source_lease),
        span(natives[3], source_buffers.biases_offset, form.bias_count(), source_lease), source_lease);

    const Interlude interlude(commands_, {gradient_lease, source_lease});
    const Loan lent_commands(given_), lent_gradient(gradient), lent_source(source);
    const mpsnn_data_source_callbacks &callbacks = op.settings.weights->callbacks;
    mpsnn_state handle = 0;
    run_callback("the data source's update", [&] {
        return callbacks.update(callbacks.context, lent_commands, lent_gradient, lent_source, &handle);
    });
    // On the engine these are the weights in use and on Metal a copy, so writing them alone would differ.
    for (const auto &storage : source->storages())
        require(!storage->has_contents() || handle == lent_source,
                "update wrote into source_state and did not return it; ",
                "return it, or write into a state of your own");
    if (!handle)
        return {};

    const char *name = "the state that update returned";
    const auto result = find<WeightsState>(handle, name);
    result->require_usable(commands_, name);
    result->require_counts(weights, form.bias_count(), name);
    for (const auto &part : result->parts) {
        require(
            result == source || (part->lease != gradient_lease && part->lease != source_lease), name,
            " uses a buffer of a state that it was lent; it must have its own, or be source_state itself");
        commands_.keep(part->storages().front()->native);
    }
    returned_.push_back(result);
    return {result->weights.native(), form.has_biases ? result->biases.native() : nullptr,
            result->weights.offset, result->biases.offset};
}

void Updates::finish() {
    for (const auto &state : returned_)
        count_reads({state.get()});
    if (failure_)
        std::rethrow_exception(failure_);
}

} // namespace core
