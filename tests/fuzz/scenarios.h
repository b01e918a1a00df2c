// The scenarios that an input can run, and the helpers that they share.
#pragma once

#include "harness.h"

namespace fuzz {

void use_graph();
void use_image_kernel();
void use_matrix_kernel();
void use_matrix_copies();
void use_optimizer();
void use_recurrent_layer();
void use_images();
void use_textures();
void use_buffers();
void use_library();

// ---- resources.cpp ----

struct Shape {
    mpsnn_size size;
    uint32_t format = MPSNN_FORMAT_FLOAT32;
    uint64_t images = 1;
};

uint32_t some_format();
Shape shape_of(mpsnn_image image);
mpsnn_image_descriptor descriptor_of(const Shape &shape, mpsnn_handle owner);
Handles make_images(const Shape &shape, size_t count, bool may_be_blank = false);
Handles make_labels(const mpsnn_size &size, bool is_reduced, size_t count);
mpsnn_array make_array(const mpsnn_image_shape &shape, size_t count);
mpsnn_batch make_image_batch(const Shape &shape, size_t count);
mpsnn_batch make_labels_batch(const mpsnn_size &size, bool is_reduced, size_t count);
mpsnn_buffer make_buffer(size_t length, const void *bytes = nullptr);
mpsnn_matrix make_matrix(uint64_t rows, uint64_t columns, uint32_t type = MPSNN_DATA_TYPE_FLOAT32,
                         uint64_t count = 1);
mpsnn_vector make_vector(uint64_t length, uint32_t type = MPSNN_DATA_TYPE_FLOAT32);
mpsnn_vector make_indices(uint64_t length, uint32_t end);
// Waits for resources, and reads them.
void inspect(const Handles &resources);

// ---- dlpack.cpp ----

void exchange_tensor(const Handles &resources);

// ---- textures.cpp ----

mpsnn_texture_descriptor texture_descriptor_of(const Shape &shape);
mpsnn_image make_texture_image(const Shape &shape, bool is_temporary);

// ---- image_kernels.cpp ----

// Changes the weights of the first state's kernel, and gives the states to a gradient kernel.
void use_exported_states(const Handles &states, const Handles &sources, const Handles &results);

// ---- properties.cpp ----

// Changes one property that the object is likely to have.
void mutate_property(mpsnn_handle handle);
void read_properties(mpsnn_handle handle);

// ---- sources.cpp ----

mpsnn_neuron some_neuron(uint64_t channels);
mpsnn_window some_window(bool may_dilate);
mpsnn_data_source make_weights(mpsnn_convolution convolution, bool is_binary, bool is_plain);
mpsnn_data_source make_normalization(uint64_t channels, bool has_groups);
// A state for an update to return, or for a kernel to import. `pair` matters only for a normalization.
mpsnn_state make_layer_state(mpsnn_data_source source, uint32_t pair);
// Encodes one step of a random optimizer on a layer's states.
void optimize_layer(mpsnn_data_source source, mpsnn_state gradient, mpsnn_state values, mpsnn_state result);
void forget_sources();

// ---- operations.cpp ----

// With `is_trained`, the operation has a gradient.
mpsnn_node some_operation(mpsnn_family family, const mpsnn_size &source, bool is_trained);
uint64_t some_padding();
bool reduces(const mpsnn_node &loss);

// ---- callbacks.cpp ----

// The result for one of the fuzzer's callbacks. It may first make a disruptive call.
int32_t end_callback();
void give_callbacks(mpsnn_handle node_or_kernel, mpsnn_family family);
void give_allocator(mpsnn_handle handle);

// ---- optimizers.cpp ----

// Creates an optimizer and encodes one step. `counts` has the lengths of the moment vectors, or 0 for none.
void optimize(mpsnn_handle gradient, mpsnn_handle values, mpsnn_handle result, const uint64_t (&counts)[2]);
// A trainer of a random optimizer, which may be collecting. `counts` has the lengths of its tensors.
mpsnn_kernel make_trainer(const uint64_t (&counts)[2]);

} // namespace fuzz
