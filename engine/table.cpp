// The engine's side of the back-end table.
#include "table.h"

#include "class_names.h"
#include "costs.h"
#include "cpu/dense.h"
#include "cpu/isa.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "graph.h"
#include "optimizer_work.h"
#include "recurrent.h"

#include <cstdio>
#include <cstring>
#include <unistd.h>

namespace engine {
namespace {

// There is one copy of all memory, so there is nothing to synchronize, and nothing shows labels.
template <class... Arguments>
mpsnn_status nothing_to_do(Arguments...) {
    return MPSNN_OK;
}

mpsnn_status list_devices(mpsnn_device_facts *devices, size_t capacity, size_t *count) {
    return guarded([&] {
        *count = 0;
        if (capacity == 0)
            return;
        mpsnn_device_facts facts{};
        std::snprintf(facts.name, sizeof facts.name, "CPU (%s kernels, %zu thread%s)", cpu::isa().name,
                      cpu::thread_count(), cpu::thread_count() == 1 ? "" : "s");
        facts.working_set_size = facts.max_buffer_length =
            static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
        facts.has_unified_memory = facts.allows_shared_images = facts.is_supported = true;
        facts.device = hand_over(std::make_unique<Object>());
        devices[(*count)++] = facts;
    });
}

mpsnn_status commands_commit(void *commands, mpsnn_completion completion, void *context, void **next) {
    return guarded([&] {
        auto following = next ? std::make_unique<Commands>() : nullptr;
        commit(as<Commands>(commands), completion, context);
        if (next)
            *next = hand_over(std::move(following));
    });
}

mpsnn_status buffer_create(void *, uint64_t length, uint64_t options, void **out, void **contents) {
    return guarded([&] {
        auto buffer = std::make_unique<Buffer>(std::make_shared<Memory>(length));
        *contents = options & MPSNN_RESOURCE_STORAGE_MODE_PRIVATE ? nullptr : buffer->memory->bytes();
        *out = hand_over(std::move(buffer));
    });
}

mpsnn_status buffer_create_temporary(void *, uint64_t length, void **out, void **lease) {
    return guarded([&] {
        auto buffer = std::make_unique<Buffer>(std::make_shared<Memory>(length, Memory::When::Deferred));
        *lease = hand_over(std::make_unique<BufferLease>(buffer.get()));
        *out = hand_over(std::move(buffer));
    });
}

mpsnn_status destinations_create(void *, void *commands, const mpsnn_image_descriptor *d, size_t count,
                                 void **out) {
    return guarded([&] {
        std::vector<std::unique_ptr<Image>> made;
        for (Image &image : Image::batch(d->size, count, d->format, when_for(commands), d->number_of_images))
            made.push_back(std::make_unique<Image>(std::move(image)));
        for (auto &image : made)
            *out++ = hand_over(std::move(image));
    });
}

mpsnn_status images_create(void *device, const mpsnn_image_descriptor *d, const void *bytes, size_t count,
                           void **out) {
    mpsnn_image_descriptor single = *d;
    single.number_of_images = 1;
    const mpsnn_status status = destinations_create(device, nullptr, &single, count, out);
    if (status == MPSNN_OK) {
        Memory &first = *as<Image>(out[0]).memory;
        std::memcpy(first.bytes(), bytes, count * first.length());
    }
    return status;
}

mpsnn_status labels_create(void *, const mpsnn_labels_source *source, mpsnn_labels_objects *objects) {
    return guarded([&] {
        auto state = std::make_unique<Labels>();
        const auto fill = [&](Image &image, const float *values, void *given) -> std::unique_ptr<Object> {
            if (given)
                image = as<Image>(given);
            if (!values)
                return nullptr;
            image = Image(source->size, 1, MPSNN_FORMAT_FLOAT32, Memory::When::Now);
            image.store(values);
            return std::make_unique<Image>(image);
        };
        auto labels = fill(state->labels, source->labels, source->labels_image);
        auto weights = fill(state->weights, source->weights, source->weights_image);
        state->loss = Image(source->loss_size, 1, MPSNN_FORMAT_FLOAT32, Memory::When::Now);
        auto loss = std::make_unique<Image>(state->loss);
        *objects = {hand_over(std::move(state)), hand_over(std::move(loss)), hand_over(std::move(labels)),
                    hand_over(std::move(weights))};
    });
}

mpsnn_status random_encode(void *, void *commands, const mpsnn_random *parameters, const mpsnn_rows *rows) {
    return guarded([&] {
        const bool is_philox = parameters->kind == MPSNN_RANDOM_PHILOX;
        as<Commands>(commands).work.push_back(
            {{is_philox ? "MPSMatrixRandomPhilox" : "MPSMatrixRandomMTGP32", {rows->rows, rows->columns}},
             cost_of_copy(rows->rows * rows->columns),
             [settings = *parameters, destination = Rows::of(*rows)] {
                 cpu::fill_random(settings, destination);
             }});
    });
}

mpsnn_status optimizer_encode(void *, void *commands, const mpsnn_optimizer *parameters,
                              const mpsnn_optimizer_operands *o) {
    return guarded([&] {
        as<Commands>(commands).work.push_back(
            {{mpsnn_optimizer_class(parameters->kind), {o->result.rows, o->result.columns}},
             cost_of(*parameters, o->result.rows * o->result.columns),
             OptimizerWork(*parameters, *o)});
    });
}

mpsnn_status buffer_clear(void *buffer, void *commands) {
    return guarded([&] {
        const auto memory = as<Buffer>(buffer).memory;
        as<Commands>(commands).work.push_back(
            {{"clear a buffer", {memory->length()}}, cost_of_copy(memory->float_count()), [memory] {
                 std::memset(memory->bytes(), 0, memory->length());
             }});
    });
}

struct MatrixKernel final : Object {
    std::shared_ptr<cpu::Scratch> scratch = std::make_shared<cpu::Scratch>();
};

std::array<uint64_t, 4> shape_of(const MatrixWork &w) {
    if (w.kernel.kind == MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT)
        return {w.for_weights ? w.depth : w.rows, w.for_weights ? w.columns : w.depth};
    if (w.matrices > 1)
        return {w.matrices, w.rows, w.columns};
    return {w.rows, w.columns};
}

mpsnn_status matrix_kernel_encode(void *kernel, void *commands, const mpsnn_matrix_kernel *parameters,
                                  const mpsnn_matrix_work *given) {
    return guarded([&] {
        const auto work = std::make_shared<const MatrixWork>(*parameters, *given);
        as<Commands>(commands).work.push_back({{mpsnn_matrix_kernel_class(parameters->kind), shape_of(*work)},
                                               cost_of(*work),
                                               [work, scratch = as<MatrixKernel>(kernel).scratch] {
                                                   cpu::run_matrix_kernel(*work, *scratch);
                                               }});
    });
}

void add_recurrent_layers(mpsnn_backend_table &t) {
    t.rnn_create = [](void *, const mpsnn_cell *cells, size_t count, mpsnn_made_matrix *weights,
                      size_t *weight_count, void **out) {
        return create<RecurrentLayer>(out, cells, count, weights, weight_count);
    };
    t.rnn_copy_weights = [](void *layer, void *commands, const mpsnn_view *weights, size_t,
                            uint32_t matrix_id, const mpsnn_view *matrix, bool to_matrix) {
        return guarded([&] {
            as<RecurrentLayer>(layer).copy_weights(as<Commands>(commands), weights, matrix_id, *matrix,
                                                   to_matrix);
        });
    };
    t.rnn_encode = [](void *layer, void *commands, const mpsnn_rnn_encoding *encoding) {
        return guarded([&] { as<RecurrentLayer>(layer).encode(as<Commands>(commands), *encoding); });
    };
    t.rnn_state_matrices = [](void *state, size_t layer, mpsnn_made_matrix *output, mpsnn_made_matrix *cell) {
        return guarded([&] {
            const Carried &carried = as<RecurrentState>(state).layers[layer];
            *output = hand_over(carried.output);
            *cell = hand_over(carried.cell);
        });
    };
}

void add_states(mpsnn_backend_table &t) {
    t.state_size = [](void *state, uint64_t *length) {
        return guarded([&] { *length = as<Object>(state).state_bytes(); });
    };
    t.state_parts = [](void *state, const mpsnn_op *, mpsnn_state_parts *parts) {
        return guarded([&] { *parts = hand_over(std::vector{as<State>(state).parts})[0]; });
    };
    t.state_synchronize = nothing_to_do;
    t.dropout_mask = [](void *state, void *bytes, size_t capacity, size_t *length) {
        return guarded([&] {
            const auto &mask = as<State>(state).mask;
            *length = mask ? mask->length() : 0;
            if (mask && mask->length() <= capacity)
                std::memcpy(bytes, mask->bytes(), mask->length());
        });
    };
}

mpsnn_status profile_read(mpsnn_profile_entry *entries, size_t capacity, size_t *count) {
    return guarded([&] {
        const std::vector<mpsnn_profile_entry> all = read_profile();
        *count = all.size();
        if (all.size() <= capacity)
            std::copy(all.begin(), all.end(), entries);
    });
}

mpsnn_backend_table make_table() {
    mpsnn_backend_table t{};
    t.version = MPSNN_BACKEND_VERSION;
    t.last_error = []() -> const char * { return message; };
    t.release = [](void *object) { delete static_cast<Object *>(object); };
    t.list_devices = list_devices;
    t.allocated_size = [](void *, uint64_t *length) { return guarded([&] { *length = Memory::total(); }); };
    t.set_label = nothing_to_do;
    t.queue_create = [](void *, uint32_t, void **out) { return create<Object>(out); };
    t.commands_create = [](void *, void **out) { return create<Commands>(out); };
    t.commands_prefetch = nothing_to_do;
    t.commands_commit = commands_commit;
    t.commands_lend_thread = lend_thread;
    t.buffer_create = buffer_create;
    t.buffer_create_temporary = buffer_create_temporary;
    t.buffer_clear = buffer_clear;
    t.buffer_did_modify = nothing_to_do;
    t.buffer_synchronize = nothing_to_do;
    t.image_create = [](void *, void *commands, const mpsnn_image_descriptor *d, void **out) {
        return create<Image>(out, d->size, d->number_of_images, d->format, when_for(commands));
    };
    t.images_create = images_create;
    t.destinations_create = destinations_create;
    t.image_view = [](void *parent, uint64_t first_slice, uint64_t, uint64_t channels, void **out) {
        return create<Image>(out, as<Image>(parent).view(first_slice, channels));
    };
    t.image_shape = [](void *image, mpsnn_image_shape *shape) {
        return guarded([&] { *shape = {as<Image>(image).size, as<Image>(image).format}; });
    };
    t.image_read = [](void *image, const mpsnn_box *box, void *bytes) {
        return guarded([&] { as<Image>(image).read(*box, bytes); });
    };
    t.image_write = [](void *image, const mpsnn_box *box, const void *bytes) {
        return guarded([&] { as<Image>(image).write(*box, bytes); });
    };
    t.image_synchronize = nothing_to_do;
    t.end_lease = [](void *lease) { return guarded([&] { as<Object>(lease).end_lease(); }); };
    t.labels_create = labels_create;
    t.random_create = [](void *, const mpsnn_random *, void **out) { return create<Object>(out); };
    t.random_encode = random_encode;
    t.optimizer_create = [](void *, const mpsnn_optimizer *, void **out) { return create<Object>(out); };
    t.optimizer_encode = optimizer_encode;
    t.graph_create = [](void *, const mpsnn_graph_description *d, void **out) {
        return create<Graph>(out, *d);
    };
    t.graph_reload = [](void *graph, const mpsnn_layer *layers) {
        return guarded([&] { as<Graph>(graph).reload(layers); });
    };
    t.graph_encode = [](void *graph, void *commands, const mpsnn_graph_encoding *encoding) {
        return guarded([&] { as<Graph>(graph).encode(as<Commands>(commands), *encoding); });
    };
    t.matrix_kernel_create = [](void *, const mpsnn_matrix_kernel *, void **out) {
        return create<MatrixKernel>(out);
    };
    t.matrix_kernel_encode = matrix_kernel_encode;
    t.profile_record = [](bool is_on, bool *was_on) {
        return guarded([&] { *was_on = record_profile(is_on); });
    };
    t.profile_read = profile_read;
    add_recurrent_layers(t);
    add_states(t);
    add_image_kernels(t);
    return t;
}

} // namespace
} // namespace engine

const mpsnn_backend_table *mpsnn_engine_table(void) {
    static const mpsnn_backend_table table = engine::make_table();
    return &table;
}
