/* The table of functions that each back end (Metal or the engine) implements for the core. It is not part of
 * the ABI, because libmpsnn and the engine ship together.
 *
 * The core has already checked every argument, inferred every shape and counted every read, so a back end
 * only does the work. Its objects are opaque pointers. The core owns each one that a function returns, and
 * frees it with release(). No function throws: it returns a status, and last_error() has the message. */
#ifndef MPSNN_BACKEND_H
#define MPSNN_BACKEND_H

#include "mpsnn.h"
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MPSNN_BACKEND_VERSION 11
#define MPSNN_NO_INDEX UINT32_MAX

typedef struct {
    void *device;
    char name[128];
    uint64_t working_set_size, max_buffer_length, registry_id;
    bool has_unified_memory, allows_shared_images, is_low_power, is_removable, is_headless;
    bool has_separate_copies;  /* managed storage has separate host and device copies */
    bool is_supported;         /* the back end reports that MPS can use the device */
    bool looks_virtual;        /* only for messages, since the trial decides what is used */
    bool is_lost_at_fork;      /* a forked child can use neither the device nor its resources */
    bool has_full_srgb;        /* kernels can write sRGB textures, which may also have one or two channels */
    bool has_byte_blits;       /* otherwise a buffer is copied and filled in multiples of 4 bytes */
    bool writes_need_download; /* the CPU may replace an image only after a download of the device's writes */
    bool is_cuda;              /* memory that is not shared lies on the GPU with CUDA's number `cuda_index` */
    int32_t cuda_index;
    char default_reason[256]; /* in the first device: why the back end made it the default, or empty */
} mpsnn_device_properties;

#define MPSNN_GPU_LOST_AT_FORK                                                                               \
    "this process was forked from one that had found a CUDA GPU, and CUDA does not survive that; spawn it "  \
    "instead, or use the CPU device"

/* Reports a finished command buffer. `error` is null on success. Times are seconds of a monotonic clock. */
typedef void (*mpsnn_completion)(void *context, mpsnn_status outcome, const char *error, double start,
                                 double end);

typedef enum { MPSNN_STORAGE_BUFFER, MPSNN_STORAGE_IMAGE, MPSNN_STORAGE_STATE } mpsnn_storage_kind;

/* A box within one image. Its elements in host memory are dense, in HWC order. */
typedef struct {
    uint64_t image, x, y, first_channel;
    mpsnn_size size;
} mpsnn_box;

/* Slices of an image's texture, as an image of `channels` channels. */
typedef struct {
    uint32_t pixel_format, texture_type;
    uint64_t first_slice, slice_count, channels;
} mpsnn_texture_slices;

/* Where one channel of an image's first pixel is stored. `channels` stored channels lie side by side there.
 */
typedef struct {
    void *buffer;      /* a new object over the whole block of memory */
    const void *block; /* the same for every run in that block */
    uint64_t offset, pixel_bytes, channels;
} mpsnn_channel_run;

/* Rows and columns of runs of bytes in a buffer. The strides may be negative or 0. */
typedef struct {
    void *buffer;
    int64_t offset, row_bytes, column_bytes;
} mpsnn_plane;

typedef struct {
    mpsnn_plane from, to;
    uint64_t rows, columns, run_bytes;
    uint64_t word_bytes; /* 1, 2 or 4; it divides every address and `run_bytes` */
} mpsnn_plane_copy;

/* An object that a program's own Metal code passes in. The pointers are borrowed from that object. */
typedef struct {
    uint32_t kind; /* MPSNN_KIND_; ANY if it is none of the five, and then only `class_name` is set */
    char class_name[64], device_name[128], label[512];
    uint64_t registry_id; /* of its device */
    void *object;         /* itself, or the root of an MPSCommandBuffer */
    void *parent;         /* a command buffer's queue, or a texture from which texture_view() could make it */
    uint64_t first_slice; /* in that texture */
    uint32_t storage_mode;
    uint64_t length; /* this field and the next are a buffer's */
    void *contents;
    mpsnn_texture_descriptor texture;
    bool is_framebuffer_only, is_committed, retains_references;
} mpsnn_native_info;

/* One side of a blit: bytes of a buffer, or a box in a texture's image, as texture_read() takes it. */
typedef struct {
    void *buffer, *image;
    uint64_t offset, row_bytes; /* `row_bytes` matters only if the other side is a texture */
    mpsnn_box box;
} mpsnn_blit_operand;

/* A copy of raw bytes. With neither a buffer nor an image in `from`, it fills a buffer with `value`. */
typedef struct {
    mpsnn_blit_operand from, to;
    uint64_t length; /* unless a side is a texture; it is above 0 */
    uint32_t value;
    const char *label; /* of the program's encoder, or null */
} mpsnn_blit;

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
    const float *labels, *weights;      /* dense, in HWC order; null if images are given */
    void *labels_image, *weights_image; /* weights are optional in both forms */
    void *loss_image; /* null, unless the back end has batch_create(); all three images may then be batches */
} mpsnn_labels_source;

typedef struct {
    void *state;
    void *loss_image, *labels_image, *weights_image; /* set only if they were created */
} mpsnn_labels_objects;

/* Writes `count` dense images of a batch, from the image `first` on, to `destination`. Any thread may call
 * it. */
typedef void (*mpsnn_batch_fill)(const void *context, void *destination, size_t first, size_t count);

/* A loss or a YOLO loss in one encode, with the labels of its batch. */
typedef struct {
    mpsnn_loss loss; /* for a YOLO loss, a squared error with its reduction */
    mpsnn_size prediction;
    const mpsnn_labels_objects *labels; /* each has all its images, which may be temporary */
    size_t count;
    bool normalizes; /* a softmax cross-entropy's labels may not sum to 1, or may not share one weight */
} mpsnn_labelled_loss;

/* Bits of a loss's `given`, with which the Metal stand-in makes the engine use what MPSCNNLoss.h prints: the
 * gradient weight * (softmax - label) for softmax cross-entropy, and the formulas of the other losses. */
enum { MPSNN_ASSUMES_NORMALIZED_LABELS = 1 << 30, MPSNN_HAS_PRINTED_FORMULAS = 1 << 29 };

/* ---- Graphs: flat lists of operations over numbered images, with producers first ---- */

/* The kinds of update for which an operation calls the update hook. */
enum { MPSNN_UPDATES_WEIGHTS = 1, MPSNN_UPDATES_STATISTICS = 2 };

/* The settings that only a stand-alone kernel has. */
typedef struct {
    bool is_standalone;                   /* false for a node, whose other attributes are all zero */
    mpsnn_neuron fused_neuron;            /* for a batch normalization and its two gradient kernels */
    float epsilon;                        /* for a forward normalization; overrides the layer's */
    float threshold;                      /* for a comparison */
    uint64_t zero_pad_x, zero_pad_y;      /* for an average pooling and its gradient */
    uint64_t source_width, source_height; /* a pooling gradient reads zeros beyond this size */
    uint32_t gradient_option;             /* for a convolution's gradient */
} mpsnn_kernel_attributes;

/* One operation. A gradient computes with its own `parameters`, even if its forward operation's differ. */
typedef struct {
    mpsnn_family family;
    uint32_t kind;
    /* A loss has its defaults filled in, and a batch normalization's flags are never AUTOMATIC. */
    mpsnn_node_parameters parameters;
    mpsnn_floats arrays[4];
    /* Indices of images. A gradient reads the incoming gradient and then a forward image. That image is the
     * result for a softmax, the other factor for a multiplication, and otherwise the source that is being
     * differentiated. A loss gradient reads all the forward sources. */
    const uint32_t *sources;
    uint32_t source_count;
    uint32_t result;
    bool is_gradient;
    uint32_t operand;   /* which forward source a gradient differentiates */
    uint32_t forward;   /* the operation whose state it reads (see mpsnn_node), or MPSNN_NO_INDEX */
    bool is_derived;    /* the gradient is exactly the one that its forward node would create */
    uint32_t layer;     /* the index of its weights in `layers`, or MPSNN_NO_INDEX */
    uint32_t labels;    /* the source state that a loss or a YOLO loss reads, or MPSNN_NO_INDEX */
    uint32_t updates;   /* a gradient's MPSNN_UPDATES_ bits; only a layer's last gradient has any */
    bool exports_state; /* if so, any gradient of this forward operation has MPSNN_UPDATES_WEIGHTS */
    bool has_callback;  /* its factor or its transforms may change with each encode */
    uint32_t accumulator_precision;
    uint64_t padding;
    bool has_custom_padding; /* if so, only each encode's geometry and shape give the real padding */
    const char *class_name;
    const char *label; /* may be null */
    mpsnn_kernel_attributes attributes;
} mpsnn_op;

typedef struct {
    uint32_t format;   /* NONE means the format of each encode */
    bool is_exported;  /* returned in addition to the first result, as every other needed result is */
    bool is_temporary; /* applies if it is exported */
    bool synchronize;
    bool has_allocator; /* if it is exported, the core supplies its images to each encode */
} mpsnn_graph_image;

/* The weights of one convolution or normalization. They are always float32, because the core has already
 * dequantized them and folded in any fused normalization. */
typedef struct {
    mpsnn_convolution convolution; /* its sub_pixel_scale_factor is at least 1 */
    bool keeps_float32; /* if false, the kernel rounds the weights, but not the biases, to float16 */
    const float *weights;
    size_t weight_count;
    const float *biases;    /* null, or one for each output channel */
    const uint16_t *halves; /* the original weights, if the data source gave float16 */
    const uint32_t *bits;   /* the original bits of a binary convolution, whose `weights` are 0 and 1 */
    size_t word_count;
    /* A normalization uses only this field, with all four arrays set. In a convolution it has 0 channels. */
    mpsnn_normalization normalization;
    bool takes_imports; /* a graph's encodes may reload this layer's kernels on the device */
} mpsnn_layer_weights;

typedef struct {
    const mpsnn_op *ops;
    const mpsnn_graph_image *images;
    const mpsnn_layer_weights *layers;
    const uint32_t *sources; /* the input images, in the order in which an encode passes them */
    const uint32_t *results;
    const uint8_t *results_needed;
    /* The distinct images that an encode returns: any needed first result, then the exports. */
    const uint32_t *outputs;
    uint32_t op_count, image_count, layer_count, source_count, result_count, output_count, state_count;
} mpsnn_graph_description;

/* The position of a window. Output pixel i, tap j reads source position i * stride - before + j * dilation.
 * A transposed convolution reads position i - before + j * dilation of a source that has stride - 1 zeros
 * between its pixels. A sub-pixel convolution counts its output before the pixel shuffle. The edge mode is
 * ZERO or CLAMP, and always ZERO in a transposed convolution. */
typedef struct {
    mpsnn_window window;
    int64_t before_x, before_y;
    uint32_t edge_mode;
    /* For arithmetic: each operand's strides, which are 0 on the axes that it broadcasts. */
    mpsnn_size strides[2];
} mpsnn_geometry;

/* The values that may change with each encode without needing a new plan. */
typedef struct {
    float factor; /* the weight of a forward loss or the alpha of a Gram matrix, also in their gradients */
    const mpsnn_transform *transforms; /* one for each image if a scale node has a callback, or null */
} mpsnn_op_inputs;

/* The parts of a gradient state. In a normalization, the weights and biases are gamma and beta. */
enum {
    MPSNN_PART_WEIGHTS,
    MPSNN_PART_BIASES,
    MPSNN_PART_MEAN,
    MPSNN_PART_VARIANCE,
    MPSNN_PART_WEIGHT_GRADIENT,
    MPSNN_PART_BIAS_GRADIENT,
    MPSNN_STATE_PART_COUNT
};

/* Float32 values. The core owns the buffer, which is null if the state lacks the part. */
typedef struct {
    void *buffer;
    uint64_t offset;       /* 0, except in a convolution's weights and biases */
    uint32_t storage_mode; /* this field and the next matter only in a permanent exported state */
    void *contents;
} mpsnn_state_part;

/* A convolution's state has the two gradients, and during an update also the weights and any biases. An
 * instance or a group normalization's state has those four parts, for one image. A batch normalization's has
 * all six, though the gradients need a gradient operation. Its mean and variance are the ones that it
 * normalized with. Other states have no parts. */
typedef struct {
    mpsnn_state_part parts[MPSNN_STATE_PART_COUNT];
} mpsnn_state_parts;

/* Buffers of float32 weights and biases, or of a mean and a variance. A convolution's biases may be null. */
typedef struct {
    void *weights, *biases;
    uint64_t weights_offset, biases_offset;
} mpsnn_weight_buffers;

/* The back end calls this hook during an encode, right after operation `op`, once for each bit of the
 * operation's `updates`. `update_kind` is that bit. Any work that the hook encodes runs at that point. There
 * is one state, or one for each image in an instance or a group normalization. The states' contents are valid
 * only for that work, which never writes them, except for a convolution's weights that it also returns. The
 * core keeps ownership of the buffers in `result`. Null weights there mean no change. */
typedef void (*mpsnn_update_hook)(void *context, uint32_t op, uint32_t update_kind,
                                  const mpsnn_state_parts *states, size_t count,
                                  mpsnn_weight_buffers *result);

/* New values for a layer. Its forward and gradient operations adopt them before running, and keep them. */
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
    const mpsnn_image_shape *shapes;  /* one for each image of the graph */
    const mpsnn_geometry *geometries; /* one for each operation; a gradient has its forward operation's */
    const mpsnn_op_inputs *inputs;    /* one for each operation */
    void *const *sources;             /* one whole batch after another, as in the next three arrays */
    void *const *states;
    /* Out. An entry with an allocator, and maybe others, already has an image, which the back end fills. */
    void **outputs;
    /* Out, in the order of the operations that export a state. Where one state serves the whole batch, only
     * the first entry is set. A temporary state is itself the object to pass to release_temporary(). */
    void **output_states;
    mpsnn_update_hook update;
    void *context;
    const mpsnn_weight_import *imports;
    size_t import_count;
    /* A batch's dropout masks depend only on their seed, their operation, their sizes and this position. */
    uint64_t random_position;
    /* If so, each batch of `sources`, `states` and `outputs` is one object; see batch_create(). */
    bool has_whole_batches;
} mpsnn_graph_encoding;

/* ---- Image kernels, in Apple's terms. docs/kernels.md says what each setting does ---- */

#define MPSNN_MAX_KERNEL_SOURCES 4

/* The region of one source that a kernel reads. */
typedef struct {
    mpsnn_image_shape shape;          /* of the whole image */
    int64_t x, y;                     /* Apple's `offset`; 0 if the kernel ignores it */
    uint64_t first_image;             /* 0 unless one MPSImage holds several */
    uint64_t first_channel, channels; /* exactly the channels that are read */
    uint32_t edge_mode;
} mpsnn_source_region;

/* A kernel's settings, resolved for one encode. */
typedef struct {
    /* Of the operation's indices, only source_count and operand are valid. A reshape's size is the clip's, a
     * pad's edge mode is that of its source region, and a forward loss uses its weight as the factor. */
    mpsnn_op op;
    mpsnn_source_region source_regions[MPSNN_MAX_KERNEL_SOURCES];
    int64_t kernel_offset_x, kernel_offset_y; /* for a transposed convolution */
    mpsnn_image_shape destination;
    /* Exactly the region that is written. It is never empty, and lies inside the destination. A statistics
     * kernel has no destination, and its clip has the size of the region that it reads. */
    mpsnn_box clip;
} mpsnn_kernel_invocation;

typedef struct {
    const mpsnn_kernel_invocation *invocation;
    /* For a gradient that is given states, the forward invocation that wrote them; otherwise null. The
     * incoming gradient has the size of the forward clip, and is read from (0, 0). The forward image is read
     * as in the forward encode, except that a softmax reads it from the origin of the forward clip. The
     * gradient of the forward source's pixel (0, 0) is written at the origin of this encode's clip. */
    const mpsnn_kernel_invocation *forward;
    uint32_t batch_size;
    /* How many images within each MPSImage are processed. If it is above 1, either the batch size is 1 and
     * there are no states, or the images are the regions of a crop-and-resize, which all read one image. */
    uint64_t images;
    uint64_t options;
    void *const *sources;      /* one batch after another */
    void *const *destinations; /* null for statistics */
    /* Each array is null or has an entry for each image, and a state that serves the whole batch is repeated.
     * A transposed convolution never gets the reversed convolution's state, because its offsets suffice. */
    void *const *source_states, *const *destination_states;
    bool continues;           /* a statistics kernel, or its gradient, accumulates onto the previous encode */
    uint64_t random_position; /* as in a graph */
} mpsnn_kernel_encoding;

/* One encode of MPSImageLanczosScale or MPSImageBilinearScale. */
typedef struct {
    uint32_t kind;              /* MPSNN_SCALE_ */
    uint32_t edge_mode;         /* ZERO or CLAMP */
    mpsnn_transform transform;  /* from the source to the clip's own coordinates; it includes the offset */
    bool fits_whole;            /* the transform only stretches the whole source over the whole destination */
    void *source, *destination; /* 2D textures, as images with the channels of their pixel formats */
    uint64_t x, y, width, height; /* the clip, which is not empty and lies inside the destination */
    uint64_t options;
} mpsnn_scale_encoding;

/* ---- Matrix kernels ---- */

/* A matrix, or a vector as one row, and the origin at which a kernel starts. A null buffer means absent. */
typedef struct {
    void *buffer;
    uint64_t offset;
    mpsnn_matrix_descriptor shape; /* has several matrices only in a multiplication, which does them all */
    uint64_t row, column;
} mpsnn_matrix_view;

/* One encode of a matrix kernel. The sizes describe the regions that start at the views' origins:
 *
 *   multiplication            the result is rows x columns, and `depth` is the inner dimension
 *   vector multiplication     as a multiplication with one column; the vectors are still views of one row
 *   fully connected, both     each row has `depth` inputs and `columns` outputs
 *   top-k                     likewise, so `columns` is k
 *   sum, copy                 rows x columns, before any transposition
 *   image copies              `rows` images of `columns` elements
 *   the others                every matrix is rows x columns */
typedef struct {
    uint64_t rows, columns, depth;
    double alpha;
    mpsnn_neuron neuron;
    bool for_weights;
    const mpsnn_matrix_view *sources; /* the primary and any secondary, or all of a sum or a copy */
    size_t source_count;
    /* One, except that a copy has one for each source, and a copy to images has none. */
    const mpsnn_matrix_view *results;
    mpsnn_matrix_view bias, bias_gradient;
    /* These vectors are read when the work runs, from their `column` on. `offsets` replaces the origins. */
    mpsnn_matrix_view scales, offsets, row_order, column_order;
    void *const *images; /* each holds one image, unless it is the only entry */
    size_t image_count;
    /* A batch normalization's. Its beta is `bias`, and beta's gradient is `bias_gradient`. */
    mpsnn_matrix_view mean, variance, gamma, gamma_gradient;
    float epsilon;
    bool computes_statistics;
    mpsnn_matrix_view indices; /* a top-k's second result */
    uint32_t index_offset;
} mpsnn_matrix_encoding;

/* ---- Recurrent layers ---- */

enum { MPSNN_INPUT_WEIGHTS, MPSNN_RECURRENT_WEIGHTS, MPSNN_MEMORY_WEIGHTS, MPSNN_GATE_SOURCE_COUNT };

typedef struct {
    /* Has no handles, a p-norm above 0, and zeros for the settings of other cell types. */
    mpsnn_rnn_descriptor settings;
    /* Indexed by gate. An absent source has null weights, and a diagonal one has one input channel. */
    mpsnn_layer_weights sources[4][MPSNN_GATE_SOURCE_COUNT];
} mpsnn_rnn_cell;

/* A matrix that the back end created. The core owns the buffer of `view`, which is null for no matrix. */
typedef struct {
    mpsnn_matrix_view view;
    uint64_t length; /* these three fields describe the buffer */
    uint32_t storage_mode;
    void *contents;
} mpsnn_backend_matrix;

/* Each array of views is null or has one view for each step. The origins are 0, and the caller's byte offsets
 * are already included. */
typedef struct {
    uint32_t pass;
    size_t steps; /* at least 1 */
    const mpsnn_matrix_view *sources, *source_gradients, *destinations, *backward_destinations;
    /* Each has `weight_count` views; the gradients are optional. */
    const mpsnn_matrix_view *weights, *weight_gradients;
    size_t weight_count;
    void **training_states; /* written by a training layer's forward pass, and read by its gradient pass */
    void *input_state;
    void **output_states;      /* out; a single state is that of the step that runs last */
    size_t output_state_count; /* 0, 1 or `steps` */
    /* A temporary state is itself the object to pass to release_temporary(). */
    bool training_states_are_temporary, output_states_are_temporary;
    bool accumulates;
    uint32_t combine_mode;
    /* The result of rnn_find_omitted_terms(), if the pass gives weight gradients and has steps before or
     * after it. Unless this is 0, the gradients are float32, and so are a GRU's weights. */
    uint32_t omitted_terms;
} mpsnn_rnn_encoding;

/* Each array of images is null or has one image for each step. The hidden images have the size of the clip.
 */
typedef struct {
    uint32_t pass, combine_mode;
    size_t steps;    /* at least 1 */
    uint64_t images; /* how many images within each MPSImage are processed */
    /* The first layer of each direction reads this region. The edge mode applies to every convolution. */
    mpsnn_source_region source_region;
    mpsnn_box clip; /* its channels are those of `destinations` */
    void *const *sources, *const *destinations, *const *backward_destinations;
    void *input_state;
    void **output_states;      /* out; a single state is that of the last step */
    size_t output_state_count; /* 0, 1 or `steps` */
    /* If so, the core passes each state and each of its images to release_temporary(). */
    bool output_states_are_temporary;
} mpsnn_rnn_image_encoding;

typedef struct {
    uint32_t version;
    const char *(*last_error)(void); /* the calling thread's */
    void (*release)(void *object);   /* any thread may call it */

    /* The system's default device comes first. */
    mpsnn_status (*list_devices)(mpsnn_device_properties *devices, size_t capacity, size_t *count);
    mpsnn_status (*allocated_size)(void *device, uint64_t *length);
    mpsnn_status (*supports_family)(void *device, uint32_t family, bool *is_supported);
    mpsnn_status (*set_label)(void *object, const char *label);

    /* The core never has more than `capacity` unfinished command buffers on a queue. */
    mpsnn_status (*queue_create)(void *device, uint32_t capacity, void **queue);
    mpsnn_status (*commands_create)(void *queue, void **commands);
    mpsnn_status (*commands_prefetch)(void *commands, uint64_t length);
    /* After a success, `completion` runs once, on another thread or in commands_run_on_caller(). If `next` is
     * not null, it receives a new command buffer that inherits the temporaries. */
    mpsnn_status (*commands_commit)(void *commands, mpsnn_completion completion, void *context, void **next);
    /* Optional. The calling thread is about to wait for the buffer that was committed with `context`. Unless
     * `seconds` is 0, the back end may run and complete that buffer on this thread for about that long. */
    void (*commands_run_on_caller)(const void *context, double seconds);
    /* Optional. commands_commit() for a thread that calls the function above next, so no other need wake. */
    mpsnn_status (*commands_commit_awaited)(void *commands, mpsnn_completion completion, void *context);
    /* Optional. Returns a command buffer that replaces `commands`. A graph's encode may commit its work so
     * far each time that `begin_part` returns true, and `completion` then runs once for that part. */
    mpsnn_status (*commands_split)(void *commands, bool (*begin_part)(void *context),
                                   mpsnn_completion completion, void *context, void **replacement);
    /* Encodes downloads of distinct managed objects. A state is downloaded with all its parts. */
    mpsnn_status (*synchronize)(void *commands, mpsnn_storage_kind kind, void *const *objects, size_t count);

    /* The buffer is filled with zeros. `contents` is null for private storage. */
    mpsnn_status (*buffer_create)(void *device, uint64_t length, uint64_t options, void **buffer,
                                  void **contents);
    mpsnn_status (*buffer_create_temporary)(void *commands, uint64_t length, void **buffer, void **temporary);
    mpsnn_status (*buffer_clear)(void *buffer, void *commands);
    mpsnn_status (*buffer_did_modify)(void *buffer, uint64_t offset, uint64_t length); /* managed only */

    /* The image is temporary unless `commands` is null, and is then itself passed to release_temporary(). */
    mpsnn_status (*image_create)(void *device, void *commands, const mpsnn_image_descriptor *descriptor,
                                 void **image);
    mpsnn_status (*image_view)(void *parent, uint64_t first_slice, uint64_t slice_count, uint64_t channels,
                               void **image);
    /* The actual shape of an image that the back end created during one of its own calls. */
    mpsnn_status (*image_shape)(void *image, mpsnn_image_shape *shape);
    mpsnn_status (*image_read)(void *image, const mpsnn_box *box, void *bytes);
    mpsnn_status (*image_write)(void *image, const mpsnn_box *box, const void *bytes);

    /* A back end knows a texture as an image. texture_create() is image_create() for a given pixel format,
     * and stores only level 0. texture_view() takes an image that is not a view, and never returns a
     * temporary. */
    mpsnn_status (*texture_create)(void *device, void *commands, const mpsnn_texture_descriptor *descriptor,
                                   uint64_t channels, void **image);
    mpsnn_status (*texture_view)(void *root, const mpsnn_texture_slices *slices, void **image);
    /* The image has its pixel format's channels, so each of its images is a slice. The box has all of them.
     */
    mpsnn_status (*texture_read)(void *image, const mpsnn_box *box, void *bytes);
    mpsnn_status (*texture_write)(void *image, const mpsnn_box *box, const void *bytes);
    mpsnn_status (*blit)(void *commands, const mpsnn_blit *blit);

    /* A temporary stays valid, however often it is read, until this call frees its memory. The core calls it
     * once, before the last command buffer that can use it is committed, and for a view before its parent. */
    mpsnn_status (*release_temporary)(void *temporary);

    mpsnn_status (*labels_create)(void *device, const mpsnn_labels_source *source,
                                  mpsnn_labels_objects *objects);

    /* The distribution of a float32 kernel is never DEFAULT. */
    mpsnn_status (*random_create)(void *device, const mpsnn_random *parameters, void **kernel);
    /* `parameters` has the current seed and the stream position. The values depend on no earlier draw. */
    mpsnn_status (*random_encode)(void *kernel, void *commands, const mpsnn_random *parameters,
                                  const mpsnn_rows *destination);

    mpsnn_status (*optimizer_create)(void *device, const mpsnn_optimizer *parameters, void **optimizer);
    /* `parameters` has the current settings, and a time step that counts the earlier steps. The back end may
     * write only the operands' own elements. */
    mpsnn_status (*optimizer_encode)(void *optimizer, void *commands, const mpsnn_optimizer *parameters,
                                     const mpsnn_optimizer_operands *operands);

    /* The back end copies whatever it needs from the description. */
    mpsnn_status (*graph_create)(void *device, const mpsnn_graph_description *description, void **graph);
    /* Gives the same layers new values. The graph has no pending work. */
    mpsnn_status (*graph_reload)(void *graph, const mpsnn_layer_weights *layers);
    mpsnn_status (*graph_encode)(void *graph, void *commands, const mpsnn_graph_encoding *encoding);

    mpsnn_status (*scale_create)(void *device, uint32_t kind, void **kernel);
    mpsnn_status (*scale_encode)(void *kernel, void *commands, const mpsnn_scale_encoding *encoding);

    mpsnn_status (*matrix_kernel_create)(void *device, const mpsnn_matrix_kernel *parameters, void **kernel);
    mpsnn_status (*matrix_kernel_encode)(void *kernel, void *commands, const mpsnn_matrix_kernel *parameters,
                                         const mpsnn_matrix_encoding *encoding);

    /* Creates an inference layer if `weights` is null. Otherwise it creates a training layer of one cell, and
     * writes up to MPSNN_RNN_MOST_WEIGHTS matrices, its weight list, to `weights`. An encode may pass any
     * matrices of those shapes. The core also owns the matrices that were written before a failure. */
    mpsnn_status (*rnn_create)(void *device, const mpsnn_rnn_cell *cells, size_t count,
                               mpsnn_backend_matrix *weights, size_t *weight_count, void **layer);
    /* Writes a new, permanent weight list of zeros. A `data_type` of 0 means the weights' own types. The core
     * owns what was written before a failure. Null if the core may allocate such lists itself. */
    mpsnn_status (*rnn_create_weights)(void *layer, uint32_t data_type, mpsnn_backend_matrix *matrices);
    /* Finds the matrix ids, as bits, whose gradients the back end must complete when a sequence is split into
     * chunks. It waits for the device, so the core calls it without its lock. Null if there are never any. */
    mpsnn_status (*rnn_find_omitted_terms)(void *device, const mpsnn_rnn_cell *cell, uint32_t *matrix_ids);
    /* `matrix` has unpadded rows, starts at the start of its buffer, and has exactly the shape for the id. */
    mpsnn_status (*rnn_copy_weights)(void *layer, void *commands, const mpsnn_matrix_view *weights,
                                     size_t count, uint32_t matrix_id, const mpsnn_matrix_view *matrix,
                                     bool to_matrix);
    mpsnn_status (*rnn_encode)(void *layer, void *commands, const mpsnn_rnn_encoding *encoding);
    /* The matrices of one layer in a recurrent state: the output, and any memory cell. */
    mpsnn_status (*rnn_state_matrices)(void *state, size_t layer, mpsnn_backend_matrix *output,
                                       mpsnn_backend_matrix *cell);
    /* The same three functions for an inference layer on images. */
    mpsnn_status (*rnn_image_create)(void *device, const mpsnn_rnn_cell *cells, size_t count, void **layer);
    mpsnn_status (*rnn_image_encode)(void *layer, void *commands, const mpsnn_rnn_image_encoding *encoding);
    mpsnn_status (*rnn_state_images)(void *state, size_t layer, void **output, void **cell);
    mpsnn_status (*state_size)(void *state, uint64_t *length);

    /* These two functions take a state that a graph exported or an image kernel created. `op` is the
     * operation that made the state. A kernel's state may lack a part until an encode writes it, so the core
     * may ask again. It then releases the new references to parts that it has already. */
    mpsnn_status (*state_parts)(void *state, const mpsnn_op *op, mpsnn_state_parts *parts);
    mpsnn_status (*dropout_mask)(void *state, void *bytes, size_t capacity, size_t *length);

    /* These eight are null unless the back end's devices, queues, command buffers and buffers are Metal's
     * own. */
    mpsnn_status (*native_describe)(void *pointer, mpsnn_native_info *info);
    mpsnn_status (*native_retain)(void *pointer, void **object);
    mpsnn_status (*texture_object)(void *image, void **texture);
    mpsnn_status (*texture_wrap)(void *texture, uint64_t channels, void **image);
    /* `completion` runs whoever commits the buffer. It may also run if the buffer is released uncommitted. */
    mpsnn_status (*commands_watch)(void *commands, mpsnn_completion completion, void *context);
    /* `has_other_owners` is false if the buffer has just one reference. */
    mpsnn_status (*commands_poll)(void *commands, bool *is_committed, bool *has_other_owners);
    mpsnn_status (*capture_begin)(void *device_or_queue, const char *path);
    mpsnn_status (*capture_end)(void);

    /* Null if the back end cannot time its work. Turning the recording on drops the previous profile. The
     * core calls both functions without its lock, because a fork takes that lock after the back end's. */
    mpsnn_status (*profile_record)(bool is_on, bool *was_on);
    mpsnn_status (*profile_read)(mpsnn_profile_entry *entries, size_t capacity, size_t *count);

    /* Optional fast path for a batch. Creates one or more permanent single images, filled from `bytes`. */
    mpsnn_status (*images_create)(void *device, const mpsnn_image_descriptor *descriptor, const void *bytes,
                                  size_t count, void **images);
    /* Optional. The same for images that an encode will fill. A non-null `commands` makes them temporary. */
    mpsnn_status (*destinations_create)(void *device, void *commands,
                                        const mpsnn_image_descriptor *descriptor, size_t count,
                                        void **images);

    /* These three are null if a batch can only be a list of separate images, as on Metal. Otherwise a whole
     * batch is one permanent image, whose number_of_images has no limit. `fill` may be null. */
    mpsnn_status (*batch_create)(void *device, const mpsnn_image_descriptor *descriptor,
                                 mpsnn_batch_fill fill, const void *context, void **batch);
    /* The host copy: one dense image after another. */
    mpsnn_status (*batch_contents)(void *batch, const void **bytes);
    /* Creates the batch's single images, which share its memory. */
    mpsnn_status (*batch_split)(void *batch, size_t count, void **images);

    /* Null if the back end's losses are exact for any labels; see core/resources/loss_states.h. Otherwise a
     * loss only sums its terms. labels_substitute() creates a substitute for each state, and encodes work
     * that fills it. labels_finish() encodes the final values of the loss images. Its `substitutes` may be
     * null. */
    mpsnn_status (*labels_substitute)(void *commands, const mpsnn_labelled_loss *loss, void **substitutes);
    mpsnn_status (*labels_finish)(void *commands, const mpsnn_labelled_loss *loss, void *const *substitutes);

    /* The family is never BASE. `layer` is null if the kernel has no weights. The back end copies both. In
     * each encode's operation, only the properties that Apple makes writable can differ from `op`. */
    mpsnn_status (*kernel_create)(void *device, const mpsnn_op *op, const mpsnn_layer_weights *layer,
                                  void **kernel);
    mpsnn_status (*kernel_encode)(void *kernel, void *commands, const mpsnn_kernel_encoding *encoding);
    /* Creates the states for an encode of a forward kernel: one for each image, or only the first if one
     * serves the batch. They are temporary unless `commands` is null, and then each is itself passed to
     * release_temporary(). A state may serve any number of encodes with sources of the same sizes. */
    mpsnn_status (*kernel_states)(void *kernel, void *commands, const mpsnn_kernel_encoding *encoding,
                                  void **states);
    /* The destinations and the states of the encoding may be null. */
    mpsnn_status (*kernel_storage_size)(void *kernel, const mpsnn_kernel_encoding *encoding,
                                        uint64_t *length);
    /* In both functions `update_kind` is one MPSNN_UPDATES_ bit. At a reload no work is pending. */
    mpsnn_status (*kernel_reload)(void *kernel, uint32_t update_kind, const mpsnn_layer_weights *layer);
    mpsnn_status (*kernel_import)(void *kernel, void *commands, uint32_t update_kind,
                                  const mpsnn_weight_buffers *values);
    /* Encodes a copy of a forward convolution's weights and any biases into new permanent buffers. */
    mpsnn_status (*kernel_export)(void *kernel, void *commands, mpsnn_state_parts *parts);
    /* The same two for a layer whose kernel a graph has handed out. Only an export may come from the update
     * hook. Both may return MPSNN_ERROR_STATE until the graph has been encoded. If graph_import is null, the
     * values go with the graph's next encode. */
    mpsnn_status (*graph_import)(void *graph, void *commands, const mpsnn_weight_import *import);
    mpsnn_status (*graph_export)(void *graph, void *commands, uint32_t layer, mpsnn_state_parts *parts);

    /* These five are null unless the back end can share its devices' memory with other libraries. Work on
     * wrapped or lent memory follows all the work that those libraries have started on the device.
     * buffer_wrap() calls release(context) once, on any thread and also if it fails. `release` and `contents`
     * may be null.
     */
    mpsnn_status (*buffer_wrap)(void *device, void *address, uint64_t length, void (*release)(void *),
                                void *context, void **buffer, void **contents);
    /* Creates a whole batch that is the buffer's memory. */
    mpsnn_status (*batch_wrap)(void *buffer, const mpsnn_image_descriptor *descriptor, void **batch);
    /* Gives the address that kernels use. A GPU's own memory may be handed on once `commands` have run. */
    mpsnn_status (*buffer_lend)(void *buffer, void *commands, void **address);
    mpsnn_status (*image_locate)(void *image, uint64_t index, uint64_t channel, mpsnn_channel_run *run);
    mpsnn_status (*copy_plane)(void *commands, const mpsnn_plane_copy *copy);
} mpsnn_backend_table;

/* The only function that the engine library exports. */
__attribute__((visibility("default"))) const mpsnn_backend_table *mpsnn_engine_table(void);
/* Defined in libmpsnn if it is built with shim/metal. */
const mpsnn_backend_table *mpsnn_metal_table(void);

#ifdef __cplusplus
}
#endif

#endif
