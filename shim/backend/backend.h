/* The table that each back end fills in. It is private: libmpsnn and the engine ship together.
 *
 * The core has checked every argument, knows every shape, and counts reads, so a back end only does the work.
 * Its objects are opaque pointers. Each one written to an out-parameter is the core's, until release().
 * No exception leaves an entry: a failure is a status, with its text in last_error().
 */
#ifndef MPSNN_BACKEND_H
#define MPSNN_BACKEND_H

#include "mpsnn.h"
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MPSNN_BACKEND_VERSION 7
#define MPSNN_NO_INDEX UINT32_MAX

typedef struct {
    void *device;
    char name[128];
    uint64_t working_set_size, max_buffer_length;
    bool has_unified_memory, allows_shared_images, is_low_power, is_removable;
    bool has_separate_copies; /* managed storage must really be synchronized */
    bool is_supported;        /* by the back end's own account */
    bool looks_virtual;       /* so that account cannot be trusted either way */
    bool is_lost_at_fork;     /* a forked child can use neither it nor the memory of its resources */
    char default_reason[256]; /* of the first device, if the back end chose it */
} mpsnn_device_properties;

#define MPSNN_GPU_LOST_AT_FORK                                                                               \
    "this process was forked from one that had found a CUDA GPU, and CUDA does not survive that; spawn it "  \
    "instead, or use the CPU device"

/* `error` is null on success. Times are seconds of a monotonic clock. */
typedef void (*mpsnn_completion)(void *context, mpsnn_status outcome, const char *error, double start,
                                 double end);

/* A box of one image; in memory it is dense, channels last. */
typedef struct {
    uint64_t image, x, y, first_channel;
    mpsnn_size size;
} mpsnn_box;

/* Rows of 32-bit elements in a buffer. A null buffer is an absent operand. */
typedef struct {
    void *buffer;
    uint64_t offset, rows, columns, row_bytes;
} mpsnn_rows;

typedef struct {
    mpsnn_rows gradient, values, momentum, velocity, maximum_velocity, result;
} mpsnn_optimizer_operands;

typedef struct {
    mpsnn_size size, loss_size;
    const float *labels, *weights;      /* dense, channels last; null when images are given */
    void *labels_image, *weights_image; /* weights are optional in both forms */
} mpsnn_labels_source;

typedef struct {
    void *state, *loss_image;
    void *labels_image, *weights_image; /* only those that were made from values */
} mpsnn_labels_objects;

/* What a softmax cross-entropy compares a batch of labels with. */
typedef struct {
    mpsnn_loss loss;
    mpsnn_size prediction;
    size_t count;
} mpsnn_softmax_labels;

/* A bit of a loss's `given` by which the stand-in asks the engine for Apple's documented softmax slope. */
enum { MPSNN_ASSUMES_NORMALIZED_LABELS = 1 << 30 };

/* ---- A graph is a flat list of operations over numbered images, producers first ---- */

/* Which calls of the update hook an operation makes. */
enum { MPSNN_UPDATES_WEIGHTS = 1, MPSNN_UPDATES_STATISTICS = 2 };

/* What only a stand-alone kernel can be set to. */
typedef struct {
    bool is_standalone;                   /* else the operation is a node's, and the rest is zeros */
    mpsnn_neuron fused_neuron;            /* a batch normalization and its two gradients */
    float epsilon;                        /* a forward normalization; it replaces the layer's */
    float threshold;                      /* a comparison */
    uint64_t zero_pad_x, zero_pad_y;      /* an average pooling, and its gradient */
    uint64_t source_width, source_height; /* a pooling gradient takes the incoming one to be 0 beyond these */
    uint32_t gradient_option;             /* a convolution's gradient */
} mpsnn_kernel_attributes;

/* A gradient has the parameters that it is to use, whatever its forward operation has. */
typedef struct {
    mpsnn_family family;
    uint32_t kind;
    mpsnn_node_parameters
        parameters; /* a loss has its defaults filled in, and a batch's flags are never AUTOMATIC */
    mpsnn_floats arrays[4];
    /* Images. A gradient has the incoming gradient, then a forward image: the result for a softmax, the other
     * factor for a product, all the sources for a loss, and else the source that it is for. */
    const uint32_t *sources;
    uint32_t source_count;
    uint32_t result;
    bool is_gradient;
    uint32_t operand; /* for which of the forward sources */
    uint32_t forward; /* the operation whose state it reads, else MPSNN_NO_INDEX. See mpsnn_node's `state` */
    bool is_derived;  /* a gradient that is exactly what the forward node should make by itself */
    uint32_t layer;   /* the values of a convolution or a normalization, else MPSNN_NO_INDEX */
    uint32_t labels;  /* which source state a loss or a YOLO loss reads, else MPSNN_NO_INDEX */
    uint32_t updates; /* MPSNN_UPDATES_ bits, of a gradient. A layer that has any has no other gradient */
    bool exports_state; /* of a forward operation. Any gradient of its layer then has MPSNN_UPDATES_WEIGHTS */
    bool has_callback;  /* its factor or its transforms may change with each encode */
    uint32_t accumulator_precision;
    uint64_t padding;
    bool has_custom_padding; /* only each encode's geometry and shape say what it comes to */
    const char *class_name;
    const char *label; /* may be null */
    mpsnn_kernel_attributes attributes;
} mpsnn_op;

typedef struct {
    uint32_t format;   /* NONE takes the format of each encode */
    bool is_exported;  /* returned beside the first result; every further needed result is */
    bool is_temporary; /* how it is allocated when exported */
    bool synchronize;
    bool has_allocator; /* if it is exported, each encode is given its images */
} mpsnn_graph_image;

/* Weights are always float32 here: the core has undone any quantization, and folded in any fused
 * normalization. */
typedef struct {
    mpsnn_convolution convolution; /* its sub_pixel_scale_factor is at least 1 */
    bool keeps_float32; /* else the kernel rounds the weights, but not the biases, to half precision */
    const float *weights;
    size_t weight_count;
    const float *biases;    /* null, or one for each output channel */
    const uint16_t *halves; /* the same weights as the data source gave them, if that was in half precision */
    const uint32_t *bits;   /* likewise for a binary convolution, whose `weights` are 0 and 1 */
    size_t word_count;
    /* A normalization has only this, with all four arrays. For a convolution it has 0 channels. */
    mpsnn_normalization normalization;
    bool takes_imports; /* in a graph: its encodes may bring new values */
} mpsnn_layer_weights;

typedef struct {
    const mpsnn_op *ops;
    const mpsnn_graph_image *images;
    const mpsnn_layer_weights *layers;
    const uint32_t *sources; /* the images that an encode is given, in that order */
    const uint32_t *results;
    const uint8_t *results_needed;
    const uint32_t *outputs; /* what an encode returns, each once: a needed first result, and the exports */
    uint32_t op_count, image_count, layer_count, source_count, result_count, output_count, state_count;
} mpsnn_graph_description;

/* Output pixel i, tap j reads source position i * stride - before + j * dilation. In a transposed convolution
 * it reads position i - before + j * dilation of the source with stride - 1 zeros between its pixels. A
 * sub-pixel convolution's output is counted before it is spread. The edge mode is ZERO or CLAMP, and for a
 * transpose ZERO. */
typedef struct {
    mpsnn_window window;
    int64_t before_x, before_y;
    uint32_t edge_mode;
    mpsnn_size
        strides[2]; /* arithmetic: of each forward operand, with 0 on every axis along which it is repeated */
} mpsnn_geometry;

/* What may change with each encode, and without a new plan. */
typedef struct {
    float factor; /* always the weight of a forward loss, or the alpha of a Gram matrix, and so for their
                     gradients */
    const mpsnn_transform *transforms; /* of a scale with a callback, one for each image; else null */
} mpsnn_op_inputs;

/* A normalization's weights and biases are gamma and beta. */
enum {
    MPSNN_PART_WEIGHTS,
    MPSNN_PART_BIASES,
    MPSNN_PART_MEAN,
    MPSNN_PART_VARIANCE,
    MPSNN_PART_WEIGHT_GRADIENT,
    MPSNN_PART_BIAS_GRADIENT,
    MPSNN_STATE_PART_COUNT
};

/* Float32 values. The buffer is the core's, and is null for a part that the state lacks. */
typedef struct {
    void *buffer;
    uint64_t offset;       /* 0, except in a convolution's weights and biases */
    uint32_t storage_mode; /* these two are read for a permanent export alone */
    void *contents;
} mpsnn_state_part;

/* A convolution has the two gradients, and in an update its weights and any biases too. An instance or a
 * group normalization has those four, for one image. A batch normalization has all six, but no gradients
 * without a gradient operation; its mean and variance are those that it normalized with. Other states have
 * none. */
typedef struct {
    mpsnn_state_part parts[MPSNN_STATE_PART_COUNT];
} mpsnn_state_parts;

/* Float32 weights and biases, or a mean and a variance, in buffers. A convolution's bias buffer may be null.
 */
typedef struct {
    void *weights, *biases;
    uint64_t weights_offset, biases_offset;
} mpsnn_weight_buffers;

/* Called during an encode, right after operation `op`, once for each of its `updates`, which is
 * `update_kind`. Work that it encodes runs in that place. There is one state, or one for each image in an
 * instance or a group normalization. Their contents hold for that work alone, and are not written, unless
 * they are a convolution's weights that become the result. The hook lends `result`, and leaves its weights
 * null to keep the old values. */
typedef void (*mpsnn_update_hook)(void *context, uint32_t op, uint32_t update_kind,
                                  const mpsnn_state_parts *states, size_t count,
                                  mpsnn_weight_buffers *result);

/* New values that a layer's forward and gradient operations take before they run, and keep. */
typedef struct {
    uint32_t layer;
    uint32_t update_kind; /* one MPSNN_UPDATES_ bit */
    mpsnn_weight_buffers values;
} mpsnn_weight_import;

typedef struct {
    uint32_t batch_size;
    uint32_t format;
    uint64_t options;
    bool result_is_temporary, result_has_allocator, states_are_temporary;
    const mpsnn_image_shape *shapes;  /* of each image */
    const mpsnn_geometry *geometries; /* of each operation; a gradient has that of its forward operation */
    const mpsnn_op_inputs *inputs;    /* of each operation */
    void *const *sources;             /* one batch after another, as are the next three */
    void *const *states;
    void **outputs; /* out; but those with an allocator are the core's own images, to be written and left in
                       place */
    /* Out, for the operations that export a state, in their order. The state of a convolution or a batch
     * normalization serves the whole batch: only its first entry is set. A temporary state is its own lease.
     */
    void **output_states;
    mpsnn_update_hook update;
    void *context;
    const mpsnn_weight_import *imports;
    size_t import_count;
    /* A dropout's mask depends only on its seed, its operation, and this plus the image's index. */
    uint64_t random_position;
} mpsnn_graph_encoding;

/* ---- Image kernels, in Apple's terms. docs/kernels.md says what each setting does ---- */

#define MPSNN_MAX_KERNEL_SOURCES 4

/* How one source is read. */
typedef struct {
    mpsnn_image_shape shape;          /* of the whole image */
    int64_t x, y;                     /* Apple's offset; 0 where the kernel has no use for it */
    uint64_t first_image;             /* 0 unless one MPSImage holds several */
    uint64_t first_channel, channels; /* exactly those that are used */
    uint32_t edge_mode;
} mpsnn_source_region;

/* A kernel as it is set for one encode. */
typedef struct {
    /* Of its indices only source_count and operand mean anything. A reshape's size is that of the clip, a
     * pad's edge mode is that of its reading, and a forward loss's factor is its weight. */
    mpsnn_op op;
    mpsnn_source_region source_regions[MPSNN_MAX_KERNEL_SOURCES];
    int64_t kernel_offset_x, kernel_offset_y; /* a transposed convolution */
    mpsnn_image_shape destination;
    /* Exactly what is written: never empty, and inside the destination. Statistics have no destination, and
     * their clip is the size of what they read. */
    mpsnn_box clip;
} mpsnn_kernel_invocation;

typedef struct {
    const mpsnn_kernel_invocation *invocation;
    /* For a gradient that has states, the encode that wrote them; else null. The incoming gradient has the
     * size of that clip, and is read from (0, 0). The forward image is read as it was then, which for a
     * softmax is from the origin of that clip. The gradient of the forward source's pixel (0, 0) goes to this
     * clip's origin. */
    const mpsnn_kernel_invocation *forward;
    uint32_t batch_size;
    /* How many images of each MPSImage are done. Above 1, the batch size is 1 and there are no states, or
     * else they are a crop's regions, which all read one image. */
    uint64_t images;
    uint64_t options;
    void *const *sources;      /* one batch after another */
    void *const *destinations; /* null for statistics */
    /* Each is null, or has one for each image, in which a state that serves a whole batch is repeated. A
     * transposed convolution is given none of the convolution that it undoes, since its offsets say all. */
    void *const *source_states, *const *destination_states;
    bool continues; /* statistics, or their gradient: add to what the state has from the encode before */
    uint64_t random_position; /* as in a graph */
} mpsnn_kernel_encoding;

/* ---- Matrix kernels ---- */

/* A matrix, or a vector as one row, and the origin in it where a kernel starts. A null buffer is absent. */
typedef struct {
    void *buffer;
    uint64_t offset;
    mpsnn_matrix_descriptor shape; /* several matrices only in a multiplication, which does them all */
    uint64_t row, column;
} mpsnn_matrix_view;

/* One encode. The sizes are those of the windows that start at the views' origins:
 *
 *   multiplication            the result is rows x columns, and `depth` is the interior
 *   fully connected, both     rows of `depth` inputs and `columns` outputs
 *   sum, copy                 rows x columns, before any transposition
 *   image copies              `rows` images of `columns` elements
 *   the others                every matrix is rows x columns
 */
typedef struct {
    uint64_t rows, columns, depth;
    double alpha;
    mpsnn_neuron neuron;
    bool for_weights;
    const mpsnn_matrix_view *sources; /* the primary and any secondary, or those of a sum or a copy */
    size_t source_count;
    const mpsnn_matrix_view *results; /* one; in a copy, one for each source; none in a copy to images */
    mpsnn_matrix_view bias, bias_gradient;
    /* These are read when the work runs, from their `column` on. Offsets replace the views' origins. */
    mpsnn_matrix_view scales, offsets, row_order, column_order;
    void *const *images; /* each holds one image, unless it is the only entry */
    size_t image_count;
} mpsnn_matrix_encoding;

/* ---- Recurrent layers ---- */

enum { MPSNN_INPUT_WEIGHTS, MPSNN_RECURRENT_WEIGHTS, MPSNN_MEMORY_WEIGHTS, MPSNN_GATE_SOURCE_COUNT };

typedef struct {
    mpsnn_rnn_descriptor settings; /* no handles, a p-norm above 0, and zeros for other cells' settings */
    /* By gate. An absent source has null weights, and a diagonal one has one input channel. */
    mpsnn_layer_weights sources[4][MPSNN_GATE_SOURCE_COUNT];
} mpsnn_rnn_cell;

/* A matrix that the back end made. The buffer of `view` is the core's, and is null if there is no matrix. */
typedef struct {
    mpsnn_matrix_view view;
    uint64_t length; /* these three are the buffer's */
    uint32_t storage_mode;
    void *contents;
} mpsnn_backend_matrix;

/* Each array of views has one for each step, or is null. Their origins are 0, and offsets are added in. */
typedef struct {
    uint32_t pass;
    size_t steps; /* at least 1 */
    const mpsnn_matrix_view *sources, *source_gradients, *destinations, *backward_destinations;
    const mpsnn_matrix_view *weights,
        *weight_gradients; /* `weight_count` of each; the gradients are optional */
    size_t weight_count;
    void **training_states; /* out of a training layer's forward pass, and into its gradient pass */
    void *input_state;
    void **output_states;      /* out. A single one is that of the step that runs last */
    size_t output_state_count; /* 0, 1 or `steps` */
    bool training_states_are_temporary, output_states_are_temporary; /* such a state is its own lease */
    bool accumulates;
    uint32_t combine_mode;
} mpsnn_rnn_encoding;

typedef struct {
    uint32_t version;
    const char *(*last_error)(void); /* of this thread */
    void (*release)(void *object);   /* from any thread */

    /* The system's default device comes first. */
    mpsnn_status (*list_devices)(mpsnn_device_properties *devices, size_t capacity, size_t *count);
    mpsnn_status (*allocated_size)(void *device, uint64_t *length);
    mpsnn_status (*set_label)(void *object, const char *label);

    /* The core never has more than `capacity` unfinished command buffers on a queue. */
    mpsnn_status (*queue_create)(void *device, uint32_t capacity, void **queue);
    mpsnn_status (*commands_create)(void *queue, void **commands);
    mpsnn_status (*commands_prefetch)(void *commands, uint64_t length);
    /* On success `completion` runs once, on another thread or on a lent one. Unless `next` is null, it
     * receives a new command buffer that inherits the temporaries. */
    mpsnn_status (*commands_commit)(void *commands, mpsnn_completion completion, void *context, void **next);
    /* May be null. This thread is about to wait for the buffer that was committed with `context`, so it may
     * do that buffer's work, and complete it, for about this long. With 0 it does neither. */
    void (*commands_run_on_caller)(const void *context, double seconds);

    /* Filled with zeros. `contents` is null for private storage. */
    mpsnn_status (*buffer_create)(void *device, uint64_t length, uint64_t options, void **buffer,
                                  void **contents);
    mpsnn_status (*buffer_create_temporary)(void *commands, uint64_t length, void **buffer, void **temporary);
    mpsnn_status (*buffer_clear)(void *buffer, void *commands);
    mpsnn_status (*buffer_did_modify)(void *buffer, uint64_t offset, uint64_t length); /* managed only */
    mpsnn_status (*buffer_synchronize)(void *buffer, void *commands);                  /* managed only */

    /* Temporary unless `commands` is null. A temporary image is its own lease. */
    mpsnn_status (*image_create)(void *device, void *commands, const mpsnn_image_descriptor *descriptor,
                                 void **image);
    mpsnn_status (*image_view)(void *parent, uint64_t first_slice, uint64_t slice_count, uint64_t channels,
                               void **image);
    /* What an image that the back end made by itself really is. */
    mpsnn_status (*image_shape)(void *image, mpsnn_image_shape *shape);
    mpsnn_status (*image_read)(void *image, const mpsnn_box *box, void *bytes);
    mpsnn_status (*image_write)(void *image, const mpsnn_box *box, const void *bytes);
    mpsnn_status (*image_synchronize)(void *image, void *commands); /* managed only */

    /* A temporary lasts, however often it is read, until this gives its memory back. That happens once,
     * before its command buffer ends, and to a view before its parent. */
    mpsnn_status (*release_temporary)(void *temporary);

    mpsnn_status (*labels_create)(void *device, const mpsnn_labels_source *source,
                                  mpsnn_labels_objects *objects);

    /* The distribution of a float32 kernel is never DEFAULT. */
    mpsnn_status (*random_create)(void *device, const mpsnn_random *parameters, void **kernel);
    /* `parameters` are the kernel's, with the position before this draw. After the first draw, that is always
     * where the last one ended. */
    mpsnn_status (*random_encode)(void *kernel, void *commands, const mpsnn_random *parameters,
                                  const mpsnn_rows *destination);

    mpsnn_status (*optimizer_create)(void *device, const mpsnn_optimizer *parameters, void **optimizer);
    /* `parameters` are current, and their time step counts the steps before this one. Only the elements of
     * the operands may be written. */
    mpsnn_status (*optimizer_encode)(void *optimizer, void *commands, const mpsnn_optimizer *parameters,
                                     const mpsnn_optimizer_operands *operands);

    /* Copies what it needs of the description. */
    mpsnn_status (*graph_create)(void *device, const mpsnn_graph_description *description, void **graph);
    /* The same layers with new values. No work of the graph is pending. */
    mpsnn_status (*graph_reload)(void *graph, const mpsnn_layer_weights *layers);
    mpsnn_status (*graph_encode)(void *graph, void *commands, const mpsnn_graph_encoding *encoding);

    mpsnn_status (*matrix_kernel_create)(void *device, const mpsnn_matrix_kernel *parameters, void **kernel);
    mpsnn_status (*matrix_kernel_encode)(void *kernel, void *commands, const mpsnn_matrix_kernel *parameters,
                                         const mpsnn_matrix_encoding *work);

    /* An inference layer if `weights` is null. Else one cell is trained, and `weights`, which has room for
     * MPSNN_RNN_MOST_WEIGHTS, receives its set. Encodes are given any matrices of those shapes. Matrices that
     * are handed over before a failure are the core's too. */
    mpsnn_status (*rnn_create)(void *device, const mpsnn_rnn_cell *cells, size_t count,
                               mpsnn_backend_matrix *weights, size_t *weight_count, void **layer);
    /* `matrix` is tight, starts its buffer, and has exactly the id's shape. */
    mpsnn_status (*rnn_copy_weights)(void *layer, void *commands, const mpsnn_matrix_view *weights,
                                     size_t count, uint32_t matrix_id, const mpsnn_matrix_view *matrix,
                                     bool to_matrix);
    mpsnn_status (*rnn_encode)(void *layer, void *commands, const mpsnn_rnn_encoding *encoding);
    /* What a recurrent state holds for one layer: its output, and any memory cell. */
    mpsnn_status (*rnn_state_matrices)(void *state, size_t layer, mpsnn_backend_matrix *output,
                                       mpsnn_backend_matrix *cell);
    mpsnn_status (*state_size)(void *state, uint64_t *length);

    /* These are for what a graph exports or an image kernel makes, and `op` is the operation whose state it
     * is. In a kernel's, a part may be missing until an encode writes it. So the core may ask again, and then
     * drops the buffers that it has already, which stay the state's. */
    mpsnn_status (*state_parts)(void *state, const mpsnn_op *op, mpsnn_state_parts *parts);
    mpsnn_status (*state_synchronize)(void *state, void *commands); /* a permanent one, with all its parts */
    mpsnn_status (*dropout_mask)(void *state, void *bytes, size_t capacity, size_t *length);

    /* Null in a back end that cannot time its work. Turning the recording from off to on drops the last
     * profile. Both are called without the core's lock, which a fork takes after the back end's. */
    mpsnn_status (*profile_record)(bool is_on, bool *was_on);
    mpsnn_status (*profile_read)(mpsnn_profile_entry *entries, size_t capacity, size_t *count);

    /* Optional: at least one permanent image, each single and filled from the bytes, in the way that suits a
     * batch. */
    mpsnn_status (*images_create)(void *device, const mpsnn_image_descriptor *descriptor, const void *bytes,
                                  size_t count, void **images);
    /* Optional: likewise, but an encode is about to write all of each. Temporary unless `commands` is null.
     */
    mpsnn_status (*destinations_create)(void *device, void *commands,
                                        const mpsnn_image_descriptor *descriptor, size_t count,
                                        void **images);

    /* Optional: at least one state, all from values and of one size, in the way that suits a batch. */
    mpsnn_status (*labels_create_batch)(void *device, const mpsnn_labels_source *sources, size_t count,
                                        mpsnn_labels_objects *objects);

    /* Null where the slope of a softmax cross-entropy is its derivative for any labels. The first makes a
     * state for each of `states`, and encodes its filling: the same smoothed labels times weights, as labels
     * that sum to 1 and one weight for each pixel. The second encodes the move of their losses to `states`.
     */
    mpsnn_status (*labels_normalize)(void *commands, const mpsnn_softmax_labels *invocation,
                                     void *const *states, void **substitutes);
    mpsnn_status (*labels_take_loss)(void *commands, const mpsnn_softmax_labels *invocation,
                                     void *const *states, void *const *substitutes);

    /* Never of the BASE family. `layer` is null if it has no weights. Both are copied. Each encode's
     * operation has the same constructor's arguments, and whatever Apple lets change may differ. */
    mpsnn_status (*kernel_create)(void *device, const mpsnn_op *op, const mpsnn_layer_weights *layer,
                                  void **kernel);
    mpsnn_status (*kernel_encode)(void *kernel, void *commands, const mpsnn_kernel_encoding *encoding);
    /* For that encode of a forward kernel, which has no states yet: one for each image, or only the first for
     * a convolution or a batch normalization. Temporary unless `commands` is null, and then each is its own
     * lease. A state may serve any number of encodes with sources of these sizes. */
    mpsnn_status (*kernel_states)(void *kernel, void *commands, const mpsnn_kernel_encoding *encoding,
                                  void **states);
    /* The destinations and the states of the encoding may be null. */
    mpsnn_status (*kernel_storage_size)(void *kernel, const mpsnn_kernel_encoding *encoding,
                                        uint64_t *length);
    /* `update_kind` is one MPSNN_UPDATES_ bit, in both. No work of the kernel is pending at a reload. */
    mpsnn_status (*kernel_reload)(void *kernel, uint32_t update_kind, const mpsnn_layer_weights *layer);
    mpsnn_status (*kernel_import)(void *kernel, void *commands, uint32_t update_kind,
                                  const mpsnn_weight_buffers *values);
    /* A forward convolution's weights, and biases if it has any, in new permanent buffers. */
    mpsnn_status (*kernel_export)(void *kernel, void *commands, mpsnn_state_parts *parts);
} mpsnn_backend_table;

/* The engine's one exported function. */
__attribute__((visibility("default"))) const mpsnn_backend_table *mpsnn_engine_table(void);
/* Part of libmpsnn wherever it is built with shim/metal. */
const mpsnn_backend_table *mpsnn_metal_table(void);

#ifdef __cplusplus
}
#endif

#endif
