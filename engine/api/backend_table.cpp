// The engine's entry points: the table of functions through which the core calls this back end.
#include "api/backend_table.h"

#include "api/blit.h"
#include "api/graph.h"
#include "api/recurrent.h"
#include "api/weight_updates.h"
#include "class_names.h"
#include "plan/costs.h"

#include <cstring>

namespace engine {
namespace {

// The engine ignores debug labels and hints to prefetch a heap.
template <class... Arguments>
mpsnn_status nothing_to_do(Arguments...) {
    return MPSNN_OK;
}

mpsnn_status list_devices(mpsnn_device_properties *devices, size_t capacity, size_t *count) {
    return guarded([&] {
        const DeviceList choice = choose_devices();
        std::vector<std::unique_ptr<Object>> objects;
        for (size_t i = 0; i < std::min(capacity, choice.devices.size()); i++) {
            devices[i] = choice.devices[i]->properties();
            devices[i].has_full_srgb = devices[i].has_byte_blits = devices[i].is_headless = true;
            devices[i].registry_id = i + 1;
            objects.emplace_back(std::make_unique<Object>())->device = choice.devices[i];
        }
        std::snprintf(devices[0].default_reason, sizeof devices[0].default_reason, "%s",
                      choice.reason.c_str());
        for (*count = 0; *count < objects.size(); ++*count)
            devices[*count].device = to_handle(std::move(objects[*count]));
    });
}

void encode(void *command_buffer, Command command) {
    as<CommandBuffer>(command_buffer).commands.push_back(std::move(command));
}

void synchronize(void *command_buffer, const std::shared_ptr<Memory> &memory) {
    if (memory && memory->has_two_copies())
        encode(command_buffer, {{"synchronize", {memory->length()}},
                                cost_of_copy(memory->float_count()),
                                [memory] { memory->synchronize(); }});
}

mpsnn_status synchronize_all(void *command_buffer, mpsnn_storage_kind kind, void *const *objects,
                             size_t count) {
    return guarded(command_buffer, [&] {
        for (void *const *object = objects; object < objects + count; object++)
            if (kind == MPSNN_STORAGE_BUFFER)
                synchronize(command_buffer, as<Buffer>(*object).memory);
            else if (kind == MPSNN_STORAGE_STATE) {
                for (const auto &memory : as<State>(*object).parts)
                    synchronize(command_buffer, memory);
                synchronize(command_buffer, as<State>(*object).mask);
            } else if (const auto &memory = as<Image>(*object).memory) {
                synchronize(command_buffer, memory);
                synchronize(command_buffer, memory->padding);
            }
    });
}

mpsnn_status commands_commit(void *command_buffer, mpsnn_completion completion, void *context, void **next) {
    return guarded(command_buffer, [&] {
        auto following = next ? std::make_unique<CommandBuffer>() : nullptr;
        commit(as<CommandBuffer>(command_buffer), completion, context, false);
        if (next)
            *next = to_handle(std::move(following));
    });
}

mpsnn_status buffer_create(void *device, uint64_t length, uint64_t options, void **out, void **contents) {
    return guarded(device, [&] {
        const uint64_t mode = options & MPSNN_RESOURCE_STORAGE_MODE_MEMORYLESS;
        auto buffer = std::make_unique<Buffer>(
            std::make_shared<Memory>(length, Memory::When::Now, mode == MPSNN_RESOURCE_STORAGE_MODE_SHARED));
        *contents = mode == MPSNN_RESOURCE_STORAGE_MODE_PRIVATE ? nullptr : buffer->memory->host_bytes();
        *out = to_handle(std::move(buffer));
    });
}

mpsnn_status buffer_create_temporary(void *command_buffer, uint64_t length, void **out, void **temporary) {
    return guarded(command_buffer, [&] {
        auto buffer = std::make_unique<Buffer>(std::make_shared<Memory>(length, Memory::When::Deferred));
        *temporary = to_handle(std::make_unique<TemporaryBuffer>(buffer.get()));
        *out = to_handle(std::move(buffer));
    });
}

bool is_shared(const mpsnn_image_descriptor &d) { return d.storage_mode == MPSNN_STORAGE_MODE_SHARED; }

mpsnn_status destinations_create(void *device, void *command_buffer, const mpsnn_image_descriptor *d,
                                 size_t count, void **out) {
    return guarded(device, [&] {
        const size_t images = checked_product({count, d->number_of_images});
        to_handles(
            Image::batch(d->size, images, d->format, when_for(command_buffer), is_shared(*d)).split(count),
            out);
    });
}

void add_batches(mpsnn_backend_table &t) {
    t.batch_create = [](void *device, const mpsnn_image_descriptor *d, mpsnn_batch_fill fill,
                        const void *context, void **out) {
        return guarded(device, [&] {
            auto batch = std::make_unique<Image>(
                Image::batch(d->size, d->number_of_images, d->format, Memory::When::Now, is_shared(*d)));
            if (fill)
                batch->memory->fill(d->number_of_images, fill, context);
            *out = to_handle(std::move(batch));
        });
    };
    t.batch_contents = [](void *batch, const void **bytes) {
        return guarded(batch, [&] { *bytes = as<Image>(batch).memory->host_bytes(); });
    };
    t.batch_split = [](void *batch, size_t count, void **out) {
        return guarded(batch, [&] { to_handles(as<Image>(batch).split(count), out); });
    };
}

mpsnn_status texture_create(void *device, void *command_buffer, const mpsnn_texture_descriptor *d,
                            uint64_t channels, void **out) {
    return guarded(device, [&] {
        const mpsnn_pixel_info &info = *mpsnn_pixel_info_of(d->pixel_format);
        const Image slices({d->width, d->height, info.channels}, d->array_length, info.format,
                           when_for(command_buffer), d->storage_mode == MPSNN_STORAGE_MODE_SHARED);
        *out = to_handle(std::make_unique<Image>(
            slices.view({d->pixel_format, d->texture_type, 0, d->array_length, channels})));
    });
}

mpsnn_status labels_create(void *device, const mpsnn_labels_source *source, mpsnn_labels_objects *objects) {
    return guarded(device, [&] {
        // Sets `image` to the given one, or else to a new one, which it also returns.
        const auto take = [&](Image &image, void *given, const mpsnn_size &size,
                              const float *values) -> std::unique_ptr<Object> {
            image = given ? as<Image>(given) : Image::batch(size, 1, MPSNN_FORMAT_FLOAT32, Memory::When::Now);
            if (values)
                image.store(values);
            return given ? nullptr : std::make_unique<Image>(image);
        };
        auto state = std::make_unique<Labels>();
        auto loss = take(state->loss, source->loss_image, source->loss_size, nullptr),
             labels = take(state->labels, source->labels_image, source->size, source->labels),
             weights = source->weights || source->weights_image
                           ? take(state->weights, source->weights_image, source->size, source->weights)
                           : nullptr;
        *objects = {to_handle(std::move(state)), to_handle(std::move(loss)), to_handle(std::move(labels)),
                    to_handle(std::move(weights))};
    });
}

mpsnn_status random_encode(void *, void *command_buffer, const mpsnn_random *parameters,
                           const mpsnn_rows *rows) {
    return guarded(command_buffer, [&] {
        const bool is_philox = parameters->kind == MPSNN_RANDOM_PHILOX;
        encode(command_buffer,
               {{is_philox ? "MPSMatrixRandomPhilox" : "MPSMatrixRandomMTGP32", {rows->rows, rows->columns}},
                cost_of_copy(rows->rows * rows->columns),
                [settings = *parameters, destination = MatrixView::of(*rows)] {
                    Device::current().fill_random(settings, destination);
                }});
    });
}

mpsnn_status optimizer_encode(void *, void *command_buffer, const mpsnn_optimizer *parameters,
                              const mpsnn_optimizer_operands *o) {
    return guarded(command_buffer, [&] {
        encode(command_buffer,
               {{mpsnn_optimizer_class(parameters->kind), {o->result.rows, o->result.columns}},
                cost_of(*parameters, o->result.rows * o->result.columns),
                OptimizerCommand(*parameters, *o)});
    });
}

mpsnn_status buffer_clear(void *buffer, void *command_buffer) {
    return guarded(command_buffer, [&] {
        const auto memory = as<Buffer>(buffer).memory;
        encode(command_buffer, {{"clear a buffer", {memory->length()}},
                                cost_of_copy(memory->float_count()),
                                [memory] { Device::current().clear(*memory); }});
    });
}

struct MatrixKernel final : Object {
    std::function<void(const MatrixWork &)> run = device->make_matrix_kernel();
};

std::array<uint64_t, 4> shape_of(const MatrixWork &w) {
    if (w.kernel.kind == MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT)
        return {w.for_weights ? w.depth : w.rows, w.for_weights ? w.columns : w.depth};
    if (w.matrices > 1)
        return {w.matrices, w.rows, w.columns};
    return {w.rows, w.columns};
}

mpsnn_status matrix_kernel_encode(void *kernel, void *command_buffer, const mpsnn_matrix_kernel *parameters,
                                  const mpsnn_matrix_encoding *given) {
    return guarded(command_buffer, [&] {
        const auto work = std::make_shared<const MatrixWork>(*parameters, *given);
        encode(command_buffer, {{mpsnn_matrix_kernel_class(parameters->kind), shape_of(*work)},
                                cost_of(*work),
                                [work, run = as<MatrixKernel>(kernel).run] { run(*work); }});
    });
}

void add_recurrent_layers(mpsnn_backend_table &t) {
    t.rnn_create = [](void *owner, const mpsnn_rnn_cell *cells, size_t count, mpsnn_backend_matrix *weights,
                      size_t *weight_count, void **out) {
        return create<RecurrentLayer>(owner, out, cells, count, weights, weight_count);
    };
    t.rnn_copy_weights = [](void *layer, void *command_buffer, const mpsnn_matrix_view *weights, size_t,
                            uint32_t matrix_id, const mpsnn_matrix_view *matrix, bool to_matrix) {
        return guarded(layer, [&] {
            as<RecurrentLayer>(layer).copy_weights(as<CommandBuffer>(command_buffer), weights, matrix_id,
                                                   *matrix, to_matrix);
        });
    };
    t.rnn_encode = [](void *layer, void *command_buffer, const mpsnn_rnn_encoding *encoding) {
        return guarded(
            layer, [&] { as<RecurrentLayer>(layer).encode(as<CommandBuffer>(command_buffer), *encoding); });
    };
    t.rnn_state_matrices = [](void *state, size_t layer, mpsnn_backend_matrix *output,
                              mpsnn_backend_matrix *cell) {
        return guarded(state, [&] {
            const HiddenState &carried = as<RecurrentState>(state).layers[layer];
            *output = to_backend_matrix(carried.output);
            *cell = to_backend_matrix(carried.cell);
        });
    };
}

void add_states(mpsnn_backend_table &t) {
    t.state_size = [](void *state, uint64_t *length) {
        return guarded(state, [&] { *length = as<Object>(state).state_bytes(); });
    };
    t.state_parts = [](void *state, const mpsnn_op *, mpsnn_state_parts *parts) {
        return guarded(state, [&] { *parts = to_state_parts(std::vector{as<State>(state).parts})[0]; });
    };
    t.dropout_mask = [](void *state, void *bytes, size_t capacity, size_t *length) {
        return guarded(state, [&] {
            const auto &mask = as<State>(state).mask;
            *length = mask ? mask->length() : 0;
            if (mask && mask->length() <= capacity)
                std::memcpy(bytes, mask->host_bytes(), mask->length());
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
    t.release = [](void *object) { static_cast<Object *>(object)->release(); };
    t.list_devices = list_devices;
    t.allocated_size = [](void *device, uint64_t *length) {
        return guarded([&] { *length = as<Object>(device).device->allocated; });
    };
    // The engine does everything that this library needs from any Mac, and nothing specific to Apple's GPUs.
    t.supports_family = [](void *, uint32_t family, bool *is_supported) {
        return guarded([&] {
            *is_supported = family == MPSNN_GPU_FAMILY_MAC1 || family == MPSNN_GPU_FAMILY_MAC2 ||
                            (family >= MPSNN_GPU_FAMILY_COMMON1 && family <= MPSNN_GPU_FAMILY_COMMON3);
        });
    };
    t.set_label = nothing_to_do;
    t.queue_create = [](void *owner, uint32_t, void **out) { return create<Object>(owner, out); };
    t.commands_create = [](void *owner, void **out) { return create<CommandBuffer>(owner, out); };
    t.commands_prefetch = nothing_to_do;
    t.commands_commit = commands_commit;
    t.commands_commit_awaited = [](void *command_buffer, mpsnn_completion completion, void *context) {
        return guarded(command_buffer,
                       [&] { commit(as<CommandBuffer>(command_buffer), completion, context, true); });
    };
    t.commands_run_on_caller = run_on_caller;
    t.buffer_create = buffer_create;
    t.buffer_create_temporary = buffer_create_temporary;
    t.buffer_clear = buffer_clear;
    t.buffer_did_modify = [](void *buffer, uint64_t offset, uint64_t length) {
        return guarded(buffer, [&] { as<Buffer>(buffer).memory->did_modify(offset, length); });
    };
    t.synchronize = synchronize_all;
    t.image_create = [](void *owner, void *command_buffer, const mpsnn_image_descriptor *d, void **out) {
        return create<Image>(owner, out, d->size, d->number_of_images, d->format, when_for(command_buffer),
                             is_shared(*d));
    };
    t.destinations_create = destinations_create;
    t.image_view = [](void *parent, uint64_t first_slice, uint64_t slice_count, uint64_t channels,
                      void **out) {
        return guarded(parent, [&] {
            *out = to_handle(
                std::make_unique<Image>(as<Image>(parent).view(first_slice, slice_count, channels)));
        });
    };
    t.image_shape = [](void *image, mpsnn_image_shape *shape) {
        return guarded([&] { *shape = {as<Image>(image).size, as<Image>(image).format}; });
    };
    t.image_read = [](void *image, const mpsnn_box *box, void *bytes) {
        return guarded(image, [&] { as<Image>(image).read(*box, bytes); });
    };
    t.image_write = [](void *image, const mpsnn_box *box, const void *bytes) {
        return guarded(image, [&] { as<Image>(image).write(*box, bytes); });
    };
    t.texture_create = texture_create;
    t.texture_view = [](void *root, const mpsnn_texture_slices *slices, void **out) {
        return guarded(root,
                       [&] { *out = to_handle(std::make_unique<Image>(as<Image>(root).view(*slices))); });
    };
    t.texture_read = t.image_read;
    t.texture_write = t.image_write;
    t.blit = [](void *command_buffer, const mpsnn_blit *blit) {
        return guarded(command_buffer, [&] { encode(command_buffer, blit_command(*blit)); });
    };
    t.release_temporary = [](void *temporary) {
        return guarded([&] { as<Object>(temporary).release_temporary(); });
    };
    t.labels_create = labels_create;
    t.random_create = [](void *owner, const mpsnn_random *, void **out) {
        return create<Object>(owner, out);
    };
    t.random_encode = random_encode;
    t.optimizer_create = [](void *owner, const mpsnn_optimizer *, void **out) {
        return create<Object>(owner, out);
    };
    t.optimizer_encode = optimizer_encode;
    t.graph_create = [](void *owner, const mpsnn_graph_description *d, void **out) {
        return create<Graph>(owner, out, *d);
    };
    t.graph_reload = [](void *graph, const mpsnn_layer_weights *layers) {
        return guarded(graph, [&] { as<Graph>(graph).reload(layers); });
    };
    t.graph_encode = [](void *graph, void *command_buffer, const mpsnn_graph_encoding *encoding) {
        return guarded(graph, [&] { as<Graph>(graph).encode(as<CommandBuffer>(command_buffer), *encoding); });
    };
    t.matrix_kernel_create = [](void *owner, const mpsnn_matrix_kernel *, void **out) {
        return create<MatrixKernel>(owner, out);
    };
    t.matrix_kernel_encode = matrix_kernel_encode;
    t.profile_record = [](bool is_on, bool *was_on) {
        return guarded([&] { *was_on = record_profile(is_on); });
    };
    t.profile_read = profile_read;
    add_batches(t);
    add_recurrent_layers(t);
    add_recurrent_image_layers(t);
    add_states(t);
    add_foreign_memory(t);
    add_image_kernels(t);
    add_scale_kernels(t);
    return t;
}

} // namespace
} // namespace engine

const mpsnn_backend_table *mpsnn_engine_table(void) {
    static const mpsnn_backend_table table = engine::make_table();
    return &table;
}
