/* libmpsnn: a flat C interface to the training API of Metal Performance Shaders (MPS).
 *
 * The same calls run on Apple's framework or on the portable engine. See mpsnn_backend().
 *
 * Work      As in Metal, a function whose name ends in "encode" only records work in a command buffer. The
 *           work runs after that buffer is committed, and the results are ready once it completes.
 * Handles   A handle is a checked 64-bit id, and 0 is the null handle. You own every handle that a call
 *           writes to an out-parameter, and must pass it to mpsnn_release() once. An object keeps one id
 *           while anyone holds it, so handles can be compared. Objects and encoded work keep their
 *           dependencies alive, so you may release handles in any order.
 * Errors    A call returns MPSNN_OK, or else another status and a message in mpsnn_last_error(). A refused
 *           call changes nothing. Null, stale and wrong-kind handles are refused.
 * Pointers  A `length` counts bytes and a `count` counts elements. The library keeps no pointer after a call
 *           returns, unless the call's comment says so.
 * Lists     A call that ends in (array, capacity, count) always sets `count`, but fills the array only if
 *           every entry fits. Call it with a capacity of 0 to learn the size.
 * Structs   Start every struct from zero: `mpsnn_neuron neuron = {0};`. If a 0 in some field would leave
 *           nothing to compute or to train, it selects the default in the field's comment, or is refused.
 *           Write MPSNN_ZERO in such a field if you really mean 0.
 * Callbacks A callback may call this library. It returns 0 for success. Any other value fails the call that
 *           ran the callback, and becomes that call's status. The library's own statuses are never negative.
 *           The handles that a callback receives are borrowed: do not release them.
 * Threads   Any thread may make any call. Only one thread at a time may encode a given graph, or encode into
 *           a given command buffer. A second thread gets an error; it is not blocked. */
#ifndef MPSNN_H
#define MPSNN_H

#include <stddef.h>
#include <stdint.h>

#include "mpsnn_enums.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Library ---------------------------------------------------------------------------------------- */

/* Increases with each addition. A library runs programs that were built for its version or a lower one. */
#define MPSNN_ABI_VERSION 10

/* A floating-point 0 that selects no default. Only its sign marks it, and -ffast-math may drop that. */
#define MPSNN_ZERO (-0.0f)

typedef int32_t mpsnn_status;
enum {
    MPSNN_OK = 0,
    MPSNN_ERROR_VALUE = 1,       /* an argument is out of range, or does not match another argument */
    MPSNN_ERROR_TYPE = 2,        /* a valid handle, or a property, is of the wrong kind */
    MPSNN_ERROR_HANDLE = 3,      /* a handle is null or has been released */
    MPSNN_ERROR_STATE = 4,       /* the arguments are valid, but the object's state forbids the call */
    MPSNN_ERROR_MEMORY = 5,      /* an allocation failed */
    MPSNN_ERROR_BACKEND = 6,     /* the back end is missing, or failed */
    MPSNN_ERROR_UNSUPPORTED = 7, /* Apple's API allows the call, but this library does not */
    MPSNN_ERROR_TIMEOUT = 8      /* a wait ran out of time */
};

uint32_t mpsnn_abi_version(void);

/* The message of this thread's latest failure. It is never null, and is valid until the next failure. */
const char *mpsnn_last_error(void);

typedef struct {
    const char *name;     /* "metal" or "portable"; both strings live as long as the process */
    const char *reason;   /* why it was chosen */
    uint32_t is_fallback; /* the build has Metal and no back end was named, but Metal was unusable */
} mpsnn_backend_info;

/* Describes the back end, which is chosen once for the process. It is the one that PYMPSNN_BACKEND names, or
 * else Metal if that has a usable device, or else the portable engine. A fallback from Metal prints one
 * warning on stderr, unless you have called this function first. */
mpsnn_status mpsnn_backend(mpsnn_backend_info *info);

/* ---- Handles and properties ------------------------------------------------------------------------- */

typedef uint64_t mpsnn_handle;
typedef mpsnn_handle mpsnn_device, mpsnn_queue, mpsnn_command_buffer, mpsnn_inbox, mpsnn_buffer, mpsnn_image,
    mpsnn_matrix, mpsnn_vector, mpsnn_state, mpsnn_kernel, mpsnn_data_source, mpsnn_image_node,
    mpsnn_state_node, mpsnn_filter_node, mpsnn_texture, mpsnn_blit_encoder, mpsnn_batch;

enum {
    MPSNN_KIND_ANY = 0,
    MPSNN_KIND_DEVICE = 1,
    MPSNN_KIND_QUEUE = 2,
    MPSNN_KIND_COMMAND_BUFFER = 3,
    MPSNN_KIND_INBOX = 4,
    MPSNN_KIND_BUFFER = 5,
    MPSNN_KIND_IMAGE = 6,
    MPSNN_KIND_MATRIX = 7,
    MPSNN_KIND_VECTOR = 8,
    MPSNN_KIND_STATE = 9,
    MPSNN_KIND_KERNEL = 10, /* every MPSKernel, including graphs, optimizers and recurrent layers */
    MPSNN_KIND_DATA_SOURCE = 11,
    MPSNN_KIND_IMAGE_NODE = 12,
    MPSNN_KIND_STATE_NODE = 13,
    MPSNN_KIND_FILTER_NODE = 14,
    MPSNN_KIND_TEXTURE = 15,
    MPSNN_KIND_BLIT_ENCODER = 16,
    MPSNN_KIND_BATCH = 17
};

/* Adds a reference, so that the handle needs one more release. */
mpsnn_status mpsnn_retain(mpsnn_handle handle);
/* Releasing the null handle does nothing. */
mpsnn_status mpsnn_release(mpsnn_handle handle);
/* Releases every valid handle in the array, and then reports the first invalid one. */
mpsnn_status mpsnn_release_all(const mpsnn_handle *handles, size_t count);
/* Counts the objects of a kind that exist, with or without a handle. Use it to find leaks. */
mpsnn_status mpsnn_live_objects(uint32_t kind, uint64_t *count);

/* Each property has Apple's name and meaning, and exists on the classes where Apple has it. The first letter
 * of its comment gives its type, and so its accessor: u for mpsnn_get_uint() (sizes, enums and booleans), r
 * for real, t for tuple, s for string, o for object and l for list. A w means that it is writable. */
typedef uint32_t mpsnn_property;
enum {
    /* every object */
    MPSNN_PROPERTY_KIND = 1,       /* u */
    MPSNN_PROPERTY_CLASS_NAME = 2, /* s  the name of Apple's class */
    MPSNN_PROPERTY_LABEL = 3,      /* sw */
    MPSNN_PROPERTY_DEVICE = 4,     /* o  every object but nodes, data sources and inboxes */
    /* devices */
    MPSNN_PROPERTY_NAME = 100,                             /* s */
    MPSNN_PROPERTY_HAS_UNIFIED_MEMORY = 101,               /* u */
    MPSNN_PROPERTY_RECOMMENDED_MAX_WORKING_SET_SIZE = 102, /* u */
    MPSNN_PROPERTY_CURRENT_ALLOCATED_SIZE = 103,           /* u */
    MPSNN_PROPERTY_MAX_BUFFER_LENGTH = 104,                /* u */
    MPSNN_PROPERTY_IS_SUPPORTED = 105,                     /* u  whether MPS can use the device */
    MPSNN_PROPERTY_LOW_POWER = 106,                        /* u */
    MPSNN_PROPERTY_REMOVABLE = 107,                        /* u */
    MPSNN_PROPERTY_HEADLESS = 108,                         /* u */
    MPSNN_PROPERTY_REGISTRY_ID = 109,                      /* u */
    /* command buffers */
    MPSNN_PROPERTY_COMMAND_QUEUE = 200,       /* o */
    MPSNN_PROPERTY_STATUS = 201,              /* u */
    MPSNN_PROPERTY_ERROR = 202,               /* s */
    MPSNN_PROPERTY_GPU_START_TIME = 203,      /* r */
    MPSNN_PROPERTY_GPU_END_TIME = 204,        /* r */
    MPSNN_PROPERTY_COMMAND_BUFFER = 205,      /* o */
    MPSNN_PROPERTY_ROOT_COMMAND_BUFFER = 206, /* o */
    MPSNN_PROPERTY_OUTCOME = 207,             /* u  the mpsnn_status that goes with ERROR */
    /* buffers, images, matrices, vectors and states */
    MPSNN_PROPERTY_READ_COUNT = 300,             /* uw */
    MPSNN_PROPERTY_IS_TEMPORARY = 301,           /* u */
    MPSNN_PROPERTY_RESOURCE_SIZE = 302,          /* u */
    MPSNN_PROPERTY_LENGTH = 303,                 /* u */
    MPSNN_PROPERTY_STORAGE_MODE = 304,           /* u */
    MPSNN_PROPERTY_WIDTH = 305,                  /* u */
    MPSNN_PROPERTY_HEIGHT = 306,                 /* u */
    MPSNN_PROPERTY_FEATURE_CHANNELS = 307,       /* u */
    MPSNN_PROPERTY_NUMBER_OF_IMAGES = 308,       /* u */
    MPSNN_PROPERTY_FEATURE_CHANNEL_FORMAT = 309, /* u */
    MPSNN_PROPERTY_PRECISION = 310,              /* u */
    MPSNN_PROPERTY_PIXEL_SIZE = 311,             /* u */
    MPSNN_PROPERTY_USAGE = 312,                  /* u */
    MPSNN_PROPERTY_PARENT = 313,                 /* o */
    MPSNN_PROPERTY_ROWS = 314,                   /* u */
    MPSNN_PROPERTY_COLUMNS = 315,                /* u */
    MPSNN_PROPERTY_MATRICES = 316,               /* u */
    MPSNN_PROPERTY_ROW_BYTES = 317,              /* u */
    MPSNN_PROPERTY_MATRIX_BYTES = 318,           /* u */
    MPSNN_PROPERTY_VECTORS = 319,                /* u */
    MPSNN_PROPERTY_VECTOR_BYTES = 320,           /* u */
    MPSNN_PROPERTY_DATA_TYPE = 321,              /* u */
    MPSNN_PROPERTY_OFFSET = 322,                 /* u */
    MPSNN_PROPERTY_DATA = 323,                   /* o */
    MPSNN_PROPERTY_TEXTURE = 324,                /* o  of an image */
    MPSNN_PROPERTY_PIXEL_FORMAT = 325,           /* u  of an image or a texture */
    MPSNN_PROPERTY_TEXTURE_TYPE = 326,           /* u  likewise */
    MPSNN_PROPERTY_ARRAY_LENGTH = 327,           /* u  of a texture */
    MPSNN_PROPERTY_MIPMAP_LEVEL_COUNT = 328,     /* u  likewise */
    MPSNN_PROPERTY_DEPTH = 329,                  /* u  likewise, as is SAMPLE_COUNT; both are always 1 */
    MPSNN_PROPERTY_PURGEABLE_STATE = 330,        /* uw only recorded; the contents are never discarded */
    MPSNN_PROPERTY_RESOURCES = 331,              /* l  the buffers and textures of a state */
    /* batches; one of labels also has LOSS_IMAGE, which is a batch of images */
    MPSNN_PROPERTY_ELEMENTS = 350, /* l  its images or labels, which are made on first use */
    MPSNN_PROPERTY_SHAPE = 351, /* t  of images: count, number_of_images, height, width, channels, format */
    /* states */
    MPSNN_PROPERTY_RESOURCE_COUNT = 400,              /* u */
    MPSNN_PROPERTY_WEIGHTS = 401,                     /* o */
    MPSNN_PROPERTY_BIASES = 402,                      /* o */
    MPSNN_PROPERTY_WEIGHTS_OFFSET = 403,              /* u */
    MPSNN_PROPERTY_BIASES_OFFSET = 404,               /* u */
    MPSNN_PROPERTY_GRADIENT_FOR_WEIGHTS = 405,        /* o */
    MPSNN_PROPERTY_GRADIENT_FOR_BIASES = 406,         /* o */
    MPSNN_PROPERTY_GRADIENT_FOR_WEIGHTS_LAYOUT = 407, /* u */
    MPSNN_PROPERTY_SOURCE_WIDTH = 408,                /* u */
    MPSNN_PROPERTY_SOURCE_HEIGHT = 409,               /* u */
    MPSNN_PROPERTY_LOSS_IMAGE = 410,                  /* o */
    MPSNN_PROPERTY_LABELS_IMAGE = 411,                /* o */
    MPSNN_PROPERTY_WEIGHTS_IMAGE = 412,               /* o */
    MPSNN_PROPERTY_GAMMA = 413,              /* o  this and the next five are null where Apple has nil */
    MPSNN_PROPERTY_BETA = 414,               /* o  on a local normalization's node it is rw instead */
    MPSNN_PROPERTY_MEAN = 415,               /* o */
    MPSNN_PROPERTY_VARIANCE = 416,           /* o */
    MPSNN_PROPERTY_GRADIENT_FOR_GAMMA = 417, /* o */
    MPSNN_PROPERTY_GRADIENT_FOR_BETA = 418,  /* o */
    MPSNN_PROPERTY_KERNEL = 419,             /* o  the kernel of a convolution's or normalization's state */
    MPSNN_PROPERTY_SAMPLE_COUNT = 450,       /* u  the number of values per channel in the batch statistics */
    /* kernels */
    MPSNN_PROPERTY_OPTIONS = 500,               /* uw */
    MPSNN_PROPERTY_DESTINATION_DATA_TYPE = 501, /* u */
    MPSNN_PROPERTY_DISTRIBUTION_TYPE = 502,     /* u */
    MPSNN_PROPERTY_BATCH_START = 503,           /* uw */
    MPSNN_PROPERTY_BATCH_SIZE = 504,            /* uw */
    /* optimizers */
    MPSNN_PROPERTY_LEARNING_RATE = 600,           /* rw */
    MPSNN_PROPERTY_GRADIENT_RESCALE = 601,        /* r */
    MPSNN_PROPERTY_APPLY_GRADIENT_CLIPPING = 602, /* uw */
    MPSNN_PROPERTY_GRADIENT_CLIP_MAX = 603,       /* r */
    MPSNN_PROPERTY_GRADIENT_CLIP_MIN = 604,       /* r */
    MPSNN_PROPERTY_REGULARIZATION_SCALE = 605,    /* r */
    MPSNN_PROPERTY_REGULARIZATION_TYPE = 606,     /* u */
    MPSNN_PROPERTY_MOMENTUM_SCALE = 607,          /* r */
    MPSNN_PROPERTY_USE_NESTEROV_MOMENTUM = 608,   /* u */
    MPSNN_PROPERTY_DECAY = 609,                   /* r */
    MPSNN_PROPERTY_BETA1 = 610,                   /* r */
    MPSNN_PROPERTY_BETA2 = 611,                   /* r */
    MPSNN_PROPERTY_EPSILON = 612,                 /* r */
    MPSNN_PROPERTY_TIME_STEP = 613,               /* uw an encode that is never committed does not count */
    /* trainers, which also have TIME_STEP if their optimizer does */
    MPSNN_PROPERTY_WEIGHT_DECAY =
        650, /* rw each step first scales by 1 - learning rate * this, as AdamW does */
    MPSNN_PROPERTY_COLLECTED =
        651, /* u  a bit for each pair that the last mpsnn_trainer_collect() received */
    /* graphs */
    MPSNN_PROPERTY_FORMAT = 700,             /* uw also on image nodes */
    MPSNN_PROPERTY_IMAGE_IS_TEMPORARY = 701, /* uw whether the result is a temporary; also on image nodes */
    MPSNN_PROPERTY_RESULT_IMAGE_IS_NEEDED = 702, /* u */
    MPSNN_PROPERTY_SOURCE_IMAGE_NODES = 703, /* l  in the order that an encode takes; also on filter nodes */
    MPSNN_PROPERTY_SOURCE_STATE_NODES = 704, /* l  likewise */
    MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES = 705,  /* l  in the order that an encode returns */
    MPSNN_PROPERTY_RESULT_STATE_NODES = 706,        /* l  the exported state nodes, in that order too */
    MPSNN_PROPERTY_OUTPUT_STATE_IS_TEMPORARY = 707, /* uw */
    MPSNN_PROPERTY_RESULTS_ARE_NEEDED = 708,        /* t  one field for each result */
    /* u  the context of mpsnn_set_allocator(), or 0; also on image nodes */
    MPSNN_PROPERTY_ALLOCATOR_CONTEXT = 709,
    /* The position in the stream of random numbers, and the seeds. Dropout kernels and random kernels also
     * have both. A graph has one seed for each forward dropout node, and changing one reloads its weights. */
    MPSNN_PROPERTY_RANDOM_POSITION = 710, /* uw */
    MPSNN_PROPERTY_RANDOM_SEEDS = 711,    /* tw */
    /* image and state nodes */
    MPSNN_PROPERTY_PRODUCER = 800,             /* o  the filter node that produces it, or null */
    MPSNN_PROPERTY_EXPORT_FROM_GRAPH = 801,    /* uw */
    MPSNN_PROPERTY_SYNCHRONIZE_RESOURCE = 802, /* uw */
    MPSNN_PROPERTY_STOP_GRADIENT = 803,        /* uw */
    /* filter nodes */
    MPSNN_PROPERTY_RESULT_IMAGE = 900, /* o  also on graphs */
    MPSNN_PROPERTY_RESULT_STATE = 901, /* o */
    MPSNN_PROPERTY_INPUT_LABELS = 902, /* o */
    /* uw a padding method or an MPSNN_PADDING_TENSORFLOW_ preset; setting it removes any padding callback */
    MPSNN_PROPERTY_PADDING = 903,
    MPSNN_PROPERTY_TRAINING_STYLE = 904,        /* uw */
    MPSNN_PROPERTY_ACCUMULATOR_PRECISION = 905, /* uw */
    MPSNN_PROPERTY_NEURON_TYPE = 906,           /* u */
    MPSNN_PROPERTY_A = 907,                     /* r */
    MPSNN_PROPERTY_B = 908,                     /* r */
    MPSNN_PROPERTY_C = 909,                     /* r */
    MPSNN_PROPERTY_KERNEL_WIDTH = 910,          /* u */
    MPSNN_PROPERTY_KERNEL_HEIGHT = 911,         /* u */
    MPSNN_PROPERTY_STRIDE_IN_PIXELS_X = 912,    /* u */
    MPSNN_PROPERTY_STRIDE_IN_PIXELS_Y = 913,    /* u */
    MPSNN_PROPERTY_DILATION_RATE_X = 914,       /* u */
    MPSNN_PROPERTY_DILATION_RATE_Y = 915,       /* u */
    MPSNN_PROPERTY_KEEP_PROBABILITY = 916,      /* r */
    MPSNN_PROPERTY_SEED = 917,                  /* u */
    MPSNN_PROPERTY_MASK_STRIDE_X = 918,         /* u */
    MPSNN_PROPERTY_MASK_STRIDE_Y = 919,         /* u */
    MPSNN_PROPERTY_MASK_STRIDE_CHANNELS = 920,  /* u */
    MPSNN_PROPERTY_PADDING_CONTEXT = 921,       /* u  the context of the padding callback, or 0 */
    MPSNN_PROPERTY_CALLBACK_CONTEXT = 922,      /* u  the context of the factor or transform callback, or 0 */
    MPSNN_PROPERTY_FLAGS = 923,                 /* uw of a batch normalization */
    /* local normalizations, which also have writable ALPHA, BETA, KERNEL_WIDTH and KERNEL_HEIGHT */
    MPSNN_PROPERTY_DELTA = 924, /* rw read-only on a loss */
    MPSNN_PROPERTY_P0 = 925,    /* rw */
    MPSNN_PROPERTY_PM = 926,    /* rw */
    MPSNN_PROPERTY_PS = 927,    /* rw */
    /* arithmetic */
    MPSNN_PROPERTY_PRIMARY_SCALE = 928,                        /* rw */
    MPSNN_PROPERTY_SECONDARY_SCALE = 929,                      /* rw */
    MPSNN_PROPERTY_BIAS = 930,                                 /* rw */
    MPSNN_PROPERTY_MINIMUM_VALUE = 931,                        /* rw */
    MPSNN_PROPERTY_MAXIMUM_VALUE = 932,                        /* rw */
    MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_X = 933,           /* uw */
    MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_Y = 934,           /* uw */
    MPSNN_PROPERTY_PRIMARY_STRIDE_IN_FEATURE_CHANNELS = 935,   /* uw */
    MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_X = 936,         /* uw */
    MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_Y = 937,         /* uw */
    MPSNN_PROPERTY_SECONDARY_STRIDE_IN_FEATURE_CHANNELS = 938, /* uw */
    MPSNN_PROPERTY_COMPARISON_TYPE = 939,                      /* uw */
    MPSNN_PROPERTY_OPERAND = 940,                              /* u  on any gradient node; see mpsnn_node */
    /* pads, upsampling and reductions (a Gram matrix has ALPHA) */
    MPSNN_PROPERTY_FILL_VALUE = 941,       /* rw */
    MPSNN_PROPERTY_SCALE_FACTOR_X = 942,   /* u */
    MPSNN_PROPERTY_SCALE_FACTOR_Y = 943,   /* u */
    MPSNN_PROPERTY_ALIGN_CORNERS = 944,    /* u */
    MPSNN_PROPERTY_CLIP_RECT_SOURCE = 945, /* tw x, y, z, width, height, depth */
    MPSNN_PROPERTY_WEIGHT = 946,           /* rw read-only on a loss */
    /* forward losses, which also have EPSILON */
    MPSNN_PROPERTY_LOSS_TYPE = 947,           /* u */
    MPSNN_PROPERTY_REDUCTION_TYPE = 948,      /* u */
    MPSNN_PROPERTY_NUMBER_OF_CLASSES = 949,   /* u */
    MPSNN_PROPERTY_REDUCE_ACROSS_BATCH = 950, /* u */
    MPSNN_PROPERTY_LABEL_SMOOTHING = 951,     /* r */
    /* matrix kernels, which also have BATCH_START, BATCH_SIZE, ROWS, COLUMNS, NEURON_TYPE, A, B and C */
    MPSNN_PROPERTY_SOURCE_MATRIX_ORIGIN = 1000,             /* tw every origin is a row, a column and 0 */
    MPSNN_PROPERTY_PRIMARY_SOURCE_MATRIX_ORIGIN = 1001,     /* tw */
    MPSNN_PROPERTY_SECONDARY_SOURCE_MATRIX_ORIGIN = 1002,   /* tw */
    MPSNN_PROPERTY_LEFT_MATRIX_ORIGIN = 1003,               /* tw */
    MPSNN_PROPERTY_RIGHT_MATRIX_ORIGIN = 1004,              /* tw */
    MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN = 1005,             /* tw */
    MPSNN_PROPERTY_DESTINATION_MATRIX_ORIGIN = 1006,        /* tw */
    MPSNN_PROPERTY_SOURCE_MATRIX_BATCH_INDEX = 1007,        /* uw */
    MPSNN_PROPERTY_DESTINATION_MATRIX_BATCH_INDEX = 1008,   /* uw */
    MPSNN_PROPERTY_SOURCE_ROWS = 1009,                      /* uw */
    MPSNN_PROPERTY_SOURCE_COLUMNS = 1010,                   /* uw */
    MPSNN_PROPERTY_SOURCE_NUMBER_OF_FEATURE_VECTORS = 1011, /* uw */
    MPSNN_PROPERTY_SOURCE_INPUT_FEATURE_CHANNELS = 1012,    /* uw */
    MPSNN_PROPERTY_SOURCE_OUTPUT_FEATURE_CHANNELS = 1013,   /* uw */
    MPSNN_PROPERTY_ALPHA = 1014,                            /* rw */
    MPSNN_PROPERTY_COPY_ROWS = 1015,                        /* u */
    MPSNN_PROPERTY_COPY_COLUMNS = 1016,                     /* u */
    MPSNN_PROPERTY_SOURCES_ARE_TRANSPOSED = 1017,           /* u */
    MPSNN_PROPERTY_DESTINATIONS_ARE_TRANSPOSED = 1018,      /* u */
    MPSNN_PROPERTY_COUNT = 1019,                            /* u */
    MPSNN_PROPERTY_TRANSPOSE = 1020,                        /* u */
    MPSNN_PROPERTY_DATA_LAYOUT = 1021,                      /* u */
    MPSNN_PROPERTY_INDEX_OFFSET = 1130,                     /* uw */
    MPSNN_PROPERTY_NUMBER_OF_TOP_K_VALUES = 1131,           /* uw at most 16 */
    MPSNN_PROPERTY_COMPUTE_STATISTICS = 1132,               /* uw a batch normalization also has EPSILON */
    /* recurrent layers and their states */
    MPSNN_PROPERTY_INPUT_FEATURE_CHANNELS = 1100,        /* u */
    MPSNN_PROPERTY_OUTPUT_FEATURE_CHANNELS = 1101,       /* u */
    MPSNN_PROPERTY_NUMBER_OF_LAYERS = 1102,              /* u */
    MPSNN_PROPERTY_STORE_ALL_INTERMEDIATE_STATES = 1103, /* uw */
    MPSNN_PROPERTY_RECURRENT_OUTPUT_IS_TEMPORARY = 1104, /* uw */
    MPSNN_PROPERTY_TRAINING_STATE_IS_TEMPORARY = 1105,   /* uw */
    MPSNN_PROPERTY_ACCUMULATE_WEIGHT_GRADIENTS = 1106,   /* uw */
    MPSNN_PROPERTY_BIDIRECTIONAL_COMBINE_MODE = 1107,    /* uw */
    MPSNN_PROPERTY_RECURRENT_OUTPUT_MATRICES = 1108,     /* l  one for each layer */
    MPSNN_PROPERTY_MEMORY_CELL_MATRICES = 1109,    /* l  likewise; null for a layer that is not an LSTM */
    MPSNN_PROPERTY_RECURRENT_OUTPUT_IMAGES = 1400, /* l  the same two lists in an image layer's state */
    MPSNN_PROPERTY_MEMORY_CELL_IMAGES = 1401,      /* l */
    /* Image kernels. A kernel also has the properties of the matching node, and PADDING, PADDING_CONTEXT,
     * IMAGE_IS_TEMPORARY, ALLOCATOR_CONTEXT, the window's properties, the channel counts and EPSILON. Each
     * exists, and is writable, where Apple's is. Signed values are in two's complement. A kernel that belongs
     * to a graph is read-only: a write must repeat the current value, except that a padding callback may
     * change an offset or an edge mode. */
    MPSNN_PROPERTY_KERNEL_OFFSET = 1200,   /* tw Apple's `offset`: x, y, z */
    MPSNN_PROPERTY_EDGE_MODE = 1201,       /* uw */
    MPSNN_PROPERTY_KERNEL_OFFSET_X = 1202, /* uw on a transposed convolution or a gradient */
    MPSNN_PROPERTY_KERNEL_OFFSET_Y = 1203, /* uw */
    MPSNN_PROPERTY_CLIP_RECT = 1204,       /* tw */
    MPSNN_PROPERTY_DESTINATION_FEATURE_CHANNEL_OFFSET = 1205,  /* uw */
    MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET = 1206,       /* uw */
    MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT = 1207,    /* uw */
    MPSNN_PROPERTY_IS_BACKWARDS = 1208,                        /* u */
    MPSNN_PROPERTY_IS_STATE_MODIFIED = 1209,                   /* u */
    MPSNN_PROPERTY_DATA_SOURCE = 1210,                         /* o */
    MPSNN_PROPERTY_GROUPS = 1211,                              /* u */
    MPSNN_PROPERTY_SUB_PIXEL_SCALE_FACTOR = 1212,              /* u */
    MPSNN_PROPERTY_CHANNEL_MULTIPLIER = 1213,                  /* u */
    MPSNN_PROPERTY_NUMBER_OF_FEATURE_CHANNELS = 1214,          /* u */
    MPSNN_PROPERTY_SOURCE_COUNT = 1215,                        /* u */
    MPSNN_PROPERTY_IS_RESULT_STATE_REUSED_ACROSS_BATCH = 1216, /* u */
    MPSNN_PROPERTY_APPEND_BATCH_BARRIER = 1217,                /* u */
    MPSNN_PROPERTY_GRADIENT_OPTION = 1218,                     /* uw */
    MPSNN_PROPERTY_ZERO_PAD_SIZE_X = 1219,                     /* uw */
    MPSNN_PROPERTY_ZERO_PAD_SIZE_Y = 1220,                     /* uw */
    MPSNN_PROPERTY_SOURCE_SIZE = 1221,                         /* tw width, height, depth */
    MPSNN_PROPERTY_THRESHOLD = 1222,                           /* rw */
    MPSNN_PROPERTY_COMPUTE_LABEL_GRADIENTS = 1223,             /* uw the same as OPERAND */
    MPSNN_PROPERTY_PADDING_SIZE_BEFORE = 1224,                 /* tw x, y, channel */
    MPSNN_PROPERTY_PADDING_SIZE_AFTER = 1225,                  /* tw */
    MPSNN_PROPERTY_USE_GRID_VALUE_AS_INPUT_COORDINATE = 1226,  /* uw */
    MPSNN_PROPERTY_WINDOW_IN_X = 1227,                         /* uw */
    MPSNN_PROPERTY_WINDOW_IN_Y = 1228,                         /* uw */
    MPSNN_PROPERTY_STRIDE_IN_X = 1229,                         /* uw */
    MPSNN_PROPERTY_STRIDE_IN_Y = 1230,                         /* uw */
    MPSNN_PROPERTY_IS_IN_GRAPH = 1231,                         /* u  a callback or a state handed it out */
    /* A kernel with two sources has most per-source properties twice, including CLIP_RECT_SOURCE. The plain
     * id refers to the primary source. Add this constant for the secondary source, or i times this constant
     * for source i of a multiary kernel. Strides are the exception: they have the ids of the arithmetic
     * nodes. mpsnn_image_kernel_describe() gives the settings that have no property. */
    MPSNN_PROPERTY_SECONDARY = 10000
};

mpsnn_status mpsnn_get_uint(mpsnn_handle handle, mpsnn_property property, uint64_t *value);
mpsnn_status mpsnn_set_uint(mpsnn_handle handle, mpsnn_property property, uint64_t value);
mpsnn_status mpsnn_get_real(mpsnn_handle handle, mpsnn_property property, double *value);
mpsnn_status mpsnn_set_real(mpsnn_handle handle, mpsnn_property property, double value);
/* A tuple is a struct of integers, such as an MTLOrigin. `count` must be its number of fields. */
mpsnn_status mpsnn_get_tuple(mpsnn_handle handle, mpsnn_property property, uint64_t *values, size_t count);
mpsnn_status mpsnn_set_tuple(mpsnn_handle handle, mpsnn_property property, const uint64_t *values,
                             size_t count);
/* Sets `needed` to the length of the UTF-8 text, including its terminator, or to 0 where Apple has nil. The
 * text is written only if it fits in `capacity`. */
mpsnn_status mpsnn_get_string(mpsnn_handle handle, mpsnn_property property, char *text, size_t capacity,
                              size_t *needed);
/* `length` does not include a terminator. A null `text` sets the property to nil. */
mpsnn_status mpsnn_set_string(mpsnn_handle handle, mpsnn_property property, const char *text, size_t length);
/* Gives the null handle where Apple has nil. */
mpsnn_status mpsnn_get_object(mpsnn_handle handle, mpsnn_property property, mpsnn_handle *value);
/* mpsnn_get_object() for each handle of a batch. `values` must also have `count` entries. */
mpsnn_status mpsnn_get_object_of_each(const mpsnn_handle *handles, size_t count, mpsnn_property property,
                                      mpsnn_handle *values);
/* Always sets `count`. Writes the handles, which you then own, only if they all fit in `capacity`. */
mpsnn_status mpsnn_get_list(mpsnn_handle handle, mpsnn_property property, mpsnn_handle *values,
                            size_t capacity, size_t *count);

/* ---- Devices, queues and command buffers ------------------------------------------------------------ */

/* The best usable device. `options` are MPSNN_DEVICE_OPTIONS_ bits, and 0 gives the system's default. */
mpsnn_status mpsnn_device_preferred(uint64_t options, mpsnn_device *device);
/* Lists every device of the back end. */
mpsnn_status mpsnn_device_list(mpsnn_device *devices, size_t capacity, size_t *count);
/* Sets `is_supported` to 0 or 1 for an MPSNN_GPU_FAMILY_. The engine has the Mac and the common families. */
mpsnn_status mpsnn_device_supports_family(mpsnn_device device, uint32_t family, uint64_t *is_supported);

mpsnn_status mpsnn_queue_create(mpsnn_device device, mpsnn_queue *queue);

/* As in Metal, this call waits while the queue has 64 buffers that are committed and unfinished. */
mpsnn_status mpsnn_command_buffer_create(mpsnn_queue queue, mpsnn_command_buffer *commands);
/* Creates a wrapper (an MPSCommandBuffer), which can be used wherever `inner` can. The real buffer inside it
 * is called its root. mpsnn_command_buffer_commit_and_continue() replaces the root. If `inner` is a queue,
 * the root is a new buffer of that queue. */
mpsnn_status mpsnn_command_buffer_wrap(mpsnn_handle inner, mpsnn_command_buffer *commands);
/* Starts the encoded work. The buffers of one queue complete in the order of their commits. */
mpsnn_status mpsnn_command_buffer_commit(mpsnn_command_buffer commands);
/* Drops the work of an uncommitted buffer, as releasing its last handle would. It cannot be used again. */
mpsnn_status mpsnn_command_buffer_discard(mpsnn_command_buffer commands);
/* Commits the root of a wrapper, and gives the wrapper a new root in which its temporaries stay valid. It may
 * wait, as mpsnn_command_buffer_create() does. */
mpsnn_status mpsnn_command_buffer_commit_and_continue(mpsnn_command_buffer commands);
/* Waits for a committed buffer and its handlers. Negative `seconds` means no limit. MPSNN_OK means only that
 * the buffer has finished, so read its STATUS and ERROR to learn whether the work succeeded. On the engine, a
 * thread that waits here or in mpsnn_wait_readable() may run the buffer's work itself, unless the buffer has
 * a handler or `seconds` is 0. */
mpsnn_status mpsnn_command_buffer_wait(mpsnn_command_buffer commands, double seconds);
/* Commits if need be, and waits, which is quicker than the two calls. If the work fails, so does this call.
 */
mpsnn_status mpsnn_command_buffer_run(mpsnn_command_buffer commands, double seconds);
/* Calls `body` while other threads' commits are blocked, so that it can save or restore a consistent training
 * state. Inside `body`, mpsnn_wait_readable(), TIME_STEP and RANDOM_POSITION ignore all uncommitted work. */
typedef int32_t (*mpsnn_pause_handler)(void *context);
mpsnn_status mpsnn_with_commits_paused(mpsnn_pause_handler body, void *context);
/* A hint that the buffer's temporary resources will need `length` bytes. */
mpsnn_status mpsnn_command_buffer_prefetch(mpsnn_command_buffer commands, uint64_t length);
/* Promises that a graph's inputs and weights do not change between its encode and the commit. Metal may then
 * start the work that precedes the first weight update during the encode. A discard still changes nothing. */
mpsnn_status mpsnn_command_buffer_allow_early_start(mpsnn_command_buffer commands);

/* A completed handler runs once, on a thread of the library, with MPSNN_OK or the status of the buffer's
 * failure. Calls that would have to wait are refused there. It never runs if the buffer is not committed. */
typedef void (*mpsnn_completed_handler)(void *context, mpsnn_status outcome);
mpsnn_status mpsnn_command_buffer_add_handler(mpsnn_command_buffer commands, mpsnn_completed_handler handler,
                                              void *context);

/* An inbox is a thread-safe queue of integer tokens, whose meaning you choose. Use it in place of a completed
 * handler when you want to react on your own thread, where calls may wait. Post a token now, or have a
 * command buffer post it on completion. mpsnn_inbox_take() waits for the oldest token, and returns
 * MPSNN_ERROR_TIMEOUT after `seconds`, unless that is negative. */
mpsnn_status mpsnn_inbox_create(mpsnn_inbox *inbox);
mpsnn_status mpsnn_inbox_post(mpsnn_inbox inbox, uint64_t token);
mpsnn_status mpsnn_inbox_post_on_completion(mpsnn_inbox inbox, mpsnn_command_buffer commands, uint64_t token);
mpsnn_status mpsnn_inbox_take(mpsnn_inbox inbox, double seconds, uint64_t *token);

/* ---- Metal's own objects and GPU captures ----------------------------------------------------------- */

/* On the portable engine these four calls return MPSNN_ERROR_UNSUPPORTED. docs/interop.md says what the
 * library assumes once your own code can reach an object, and who may commit a command buffer. */

/* The id<MTLDevice>, id<MTLCommandQueue>, id<MTLCommandBuffer>, id<MTLBuffer> or id<MTLTexture> behind a
 * handle. It is not retained for you, and is valid while you hold the handle. A wrapper gives its root's. */
mpsnn_status mpsnn_native_pointer(mpsnn_handle handle, void **pointer);
/* The handle of such an object, which the library retains. A pointer that it knows gives the same handle.
 * `kind` is the MPSNN_KIND_ that the object must have, or ANY. `pointer` must be an Objective-C object. */
mpsnn_status mpsnn_from_native(uint32_t kind, void *pointer, mpsnn_handle *handle);
/* Writes a GPU trace to `path`, a new name that ends in ".gputrace". It has the command buffers of `source`,
 * a device or a queue, that are created and committed between the two calls. The process must have started
 * with MTL_CAPTURE_ENABLED=1, and takes one capture at a time. */
mpsnn_status mpsnn_capture_begin(mpsnn_handle source, const char *path, size_t length);
mpsnn_status mpsnn_capture_end(mpsnn_handle source);

/* ---- Profiles --------------------------------------------------------------------------------------- */

/* The engine's specialized code that a profile reports. All but the last are reported only on the CPU. */
enum {
    MPSNN_FAST_PATH_WINOGRAD = 1,          /* for a convolution's forward or backward data pass */
    MPSNN_FAST_PATH_WINOGRAD_WEIGHTS = 2,  /* for its backward weights pass */
    MPSNN_FAST_PATH_DEPTHWISE = 4,         /* direct loops in place of a GEMM, forward or backward data */
    MPSNN_FAST_PATH_DEPTHWISE_WEIGHTS = 8, /* the same for the backward weights pass */
    MPSNN_FAST_PATH_GEMV = 16,             /* a GEMM with a single row */
    MPSNN_FAST_PATH_FUSED_WEIGHT_COPY = 32 /* an optimizer also wrote its result into the layer's weights */
};

/* The totals for all runs of one operation at one shape. Both strings are terminated, and cut to fit. */
typedef struct {
    char name[64];   /* the class of a node or a kernel, or a phrase such as "load images" */
    char label[128]; /* the node's label, or for a weight update the gradient node's; may be empty */
    /* The result's shape, up to the first 0; for a node, the batch size, height, width and channels. */
    uint64_t shape[4];
    uint64_t calls;
    double seconds, flops; /* totals; flops are the textbook count, whatever the kernel saves */
    uint64_t fast_paths;   /* the MPSNN_FAST_PATH_ bits of any call */
    uint64_t plans;        /* the calls that ran a new plan. A graph counts them under "load images" */
    uint64_t prepacks;     /* the calls that packed frozen weights for later calls to reuse, on the CPU */
    uint64_t reserved[1];
} mpsnn_profile_entry;

/* Starts a new profile, which times the work of every buffer that is committed before mpsnn_profile_end(). A
 * process records one profile at a time. On Metal, all three calls return MPSNN_ERROR_UNSUPPORTED. */
mpsnn_status mpsnn_profile_begin(mpsnn_device device);
mpsnn_status mpsnn_profile_end(mpsnn_device device);
/* Lists the entries of the latest profile so far, in the order of their first runs. It does not wait. */
mpsnn_status mpsnn_profile_read(mpsnn_device device, mpsnn_profile_entry *entries, size_t capacity,
                                size_t *count);

/* ---- Resources -------------------------------------------------------------------------------------- */

/* A resource is a buffer, a texture, an image, a matrix, a vector or a state. An `owner` argument is a
 * device, which gives a permanent resource, or a command buffer, which gives a temporary one. A temporary is
 * valid only in that command buffer, and the CPU cannot access it. Its READ_COUNT starts at 1, and each
 * encode that reads it subtracts 1. At 0 its contents are gone. Releasing an unread temporary is allowed.
 *
 * On a discrete GPU, managed storage has a host copy and a device copy. To synchronize is to download it. */

/* Makes the buffer synchronize the resources after its other work, so that a later read need not. */
mpsnn_status mpsnn_synchronize(mpsnn_command_buffer commands, const mpsnn_handle *resources, size_t count);
/* Waits for all committed work that writes the resources, and synchronizes them if needed, so that the CPU
 * sees the results. It is refused if a command buffer that writes them has failed or is uncommitted. The
 * exception is an uncommitted optimizer step on existing values or moments, which is ignored. Negative
 * `seconds` means no limit. */
mpsnn_status mpsnn_wait_readable(const mpsnn_handle *resources, size_t count, double seconds);
/* Adds `amount` to the read count of each distinct live temporary, and sets `distinct` to the number of
 * distinct resources. It is refused if a count would fall below 0. */
mpsnn_status mpsnn_add_read_count(const mpsnn_handle *resources, size_t count, int64_t amount,
                                  size_t *distinct);

/* Copies `length` bytes, or fills with zeros if `bytes` is null. `options` are MPSNN_RESOURCE_ bits. */
mpsnn_status mpsnn_buffer_create(mpsnn_device device, const void *bytes, size_t length, uint64_t options,
                                 mpsnn_buffer *buffer);
/* A pointer to the buffer's bytes, valid while you hold the handle. Work sees what you wrote before its
 * commit, and you see the results of finished work. On a discrete GPU that has a cost: every later commit
 * that uses the buffer scans it for changes, and downloads any results. The next four calls avoid that. */
mpsnn_status mpsnn_buffer_contents(mpsnn_buffer buffer, void **bytes, size_t *length);
/* The same pointer, valid only until the matching unmap. Each mapping retains the handle. */
mpsnn_status mpsnn_buffer_map(mpsnn_buffer buffer, void **bytes, size_t *length);
mpsnn_status mpsnn_buffer_unmap(mpsnn_buffer buffer);
/* A read-only pointer to the results of finished work and your own writes, valid until the next use. */
mpsnn_status mpsnn_buffer_peek(mpsnn_buffer buffer, const void **bytes, size_t *length);
/* Copies bytes into the buffer, and marks them as modified. */
mpsnn_status mpsnn_buffer_write(mpsnn_buffer buffer, uint64_t offset, const void *bytes, size_t length);
/* Marks a range that you wrote through a pointer as modified, so that it is uploaded before a commit. */
mpsnn_status mpsnn_buffer_did_modify(mpsnn_buffer buffer, uint64_t offset, uint64_t length);

typedef struct {
    uint64_t width, height, channels;
} mpsnn_size;

typedef struct {
    mpsnn_size size;
    uint64_t number_of_images; /* usually 1; more is Apple's older form of batching */
    uint32_t format;           /* MPSNN_FORMAT_ */
    uint32_t storage_mode;     /* note that Apple's default, MPSNN_STORAGE_MODE_MANAGED, is not 0 */
    uint32_t cpu_cache_mode;
    uint32_t usage; /* MPSNN_TEXTURE_USAGE_ bits; 0 allows everything */
} mpsnn_image_descriptor;

/* Creates `count` images. `bytes` is null, or has their values: one dense HWC image after another. */
mpsnn_status mpsnn_images_create(mpsnn_handle owner, const mpsnn_image_descriptor *descriptor,
                                 const void *bytes, size_t length, mpsnn_image *images, size_t count);
/* Copies images of one size and format out in that same layout. It sees finished work, and does not wait. */
mpsnn_status mpsnn_images_read(const mpsnn_image *images, size_t count, void *bytes, size_t length);
/* A view that shares slices of its parent. A slice holds four channels, and each image starts a new slice. */
mpsnn_status mpsnn_image_view(mpsnn_image parent, uint64_t first_slice, uint64_t slice_count,
                              uint64_t channels, mpsnn_image *image);

typedef struct {
    mpsnn_size size;
    uint32_t format; /* MPSNN_FORMAT_, and never NONE */
} mpsnn_image_shape;

/* Dense images in your memory, one after another. */
typedef struct {
    uint64_t count;
    mpsnn_image_shape shape;
    uint32_t layout; /* MPSNN_DATA_LAYOUT_ */
} mpsnn_array_type;

/* A batch is one handle for many images, or for many labels, so that a step's cost does not grow with their
 * number. A graph takes and returns batches. mpsnn_synchronize(), mpsnn_wait_readable() and
 * mpsnn_add_read_count() take a batch in place of its elements. Every other call needs its ELEMENTS. */
mpsnn_status mpsnn_image_batch_create(mpsnn_device device, const mpsnn_array_type *type, const void *bytes,
                                      size_t length, mpsnn_batch *batch);
/* Waits as mpsnn_wait_readable() does, and then reads as mpsnn_images_read() does. */
mpsnn_status mpsnn_image_batch_read(mpsnn_batch batch, void *bytes, size_t length, double seconds);

/* A region of an image, and its layout in your memory. All zeros select the whole first image, dense. */
typedef struct {
    uint32_t layout; /* MPSNN_DATA_LAYOUT_ */
    uint64_t x, y, first_channel, first_image;
    uint64_t width, height, channels; /* 0 means up to the edge */
    uint64_t images;                  /* 0 means 1 */
    uint64_t bytes_per_column, bytes_per_row, bytes_per_image;
} mpsnn_image_part;

/* The elements have the image's own format. A read sees finished work, even if it was not synchronized. */
mpsnn_status mpsnn_image_read(mpsnn_image image, const mpsnn_image_part *part, void *bytes, size_t length);
mpsnn_status mpsnn_image_write(mpsnn_image image, const mpsnn_image_part *part, const void *bytes,
                               size_t length);

/* A texture has one or more slices of pixels, with one, two or four channels. An image's TEXTURE is the same
 * memory as the image. Kernels read a BGRA or an sRGB texture as linear RGBA. The functions that copy bytes,
 * here and in mpsnn_image_read(), convert nothing. */
typedef struct {
    uint64_t width, height;
    uint64_t array_length;       /* the number of slices; 0 means 1 */
    uint64_t mipmap_level_count; /* 0 means 1. Only level 0 can be used */
    uint32_t texture_type;       /* MPSNN_TEXTURE_TYPE_; 0 means 2D for one slice, and otherwise 2D_ARRAY */
    uint32_t pixel_format;       /* MPSNN_PIXEL_FORMAT_ */
    uint32_t storage_mode;       /* as for an image */
    uint32_t cpu_cache_mode;
    uint64_t usage; /* MPSNN_TEXTURE_USAGE_ bits. Kernels may read and write the texture whatever they are */
} mpsnn_texture_descriptor;

mpsnn_status mpsnn_texture_create(mpsnn_device device, const mpsnn_texture_descriptor *descriptor,
                                  mpsnn_texture *texture);
/* A texture that shares slices of `parent`. Its pixel format may differ in sRGB, and if the parent's usage
 * has PIXEL_FORMAT_VIEW, in the order of the channels. */
mpsnn_status mpsnn_texture_view(mpsnn_texture parent, uint32_t pixel_format, uint32_t texture_type,
                                uint64_t first_slice, uint64_t slice_count, mpsnn_texture *texture);
/* An image that is the same memory as the texture. Its number of images follows from the slices. */
mpsnn_status mpsnn_image_from_texture(mpsnn_texture texture, uint64_t channels, mpsnn_image *image);
/* A temporary image with such a texture. If `channels` is 0, the pixel format gives their number. */
mpsnn_status mpsnn_image_create_temporary(mpsnn_command_buffer commands,
                                          const mpsnn_texture_descriptor *descriptor, uint64_t channels,
                                          mpsnn_image *image);
/* The pixel format of the texture of an image with this MPSNN_FORMAT_ and this many channels. */
mpsnn_status mpsnn_pixel_format(uint32_t format, uint64_t channels, uint64_t *pixel_format);

/* A rectangle in one slice of a texture. All zeros select the whole first slice. */
typedef struct {
    uint64_t x, y;
    uint64_t width, height; /* 0 means up to the edge */
    uint64_t slice, level;
} mpsnn_texture_region;

/* A `bytes_per_row` of 0 means dense rows, and `length` may be more than the region needs. A read sees
 * finished work, even if it was not synchronized. */
mpsnn_status mpsnn_texture_read(mpsnn_texture texture, const mpsnn_texture_region *region,
                                uint64_t bytes_per_row, void *bytes, size_t length);
mpsnn_status mpsnn_texture_write(mpsnn_texture texture, const mpsnn_texture_region *region,
                                 uint64_t bytes_per_row, const void *bytes, size_t length);

/* A blit encoder records copies of raw bytes, which run in order with the command buffer's other work. Until
 * it is ended or released, that buffer refuses other encodes and its commit. A blit counts no reads. */
mpsnn_status mpsnn_blit_create(mpsnn_command_buffer commands, mpsnn_blit_encoder *encoder);
mpsnn_status mpsnn_blit_end(mpsnn_blit_encoder encoder);
/* mpsnn_synchronize() for a buffer or a texture. */
mpsnn_status mpsnn_blit_synchronize(mpsnn_blit_encoder encoder, mpsnn_handle resource);
/* On a Mac without an Apple GPU, these offsets and lengths must be multiples of 4. `value` is one byte. */
mpsnn_status mpsnn_blit_fill(mpsnn_blit_encoder encoder, mpsnn_buffer buffer, uint64_t offset,
                             uint64_t length, uint32_t value);
mpsnn_status mpsnn_blit_copy_buffer(mpsnn_blit_encoder encoder, mpsnn_buffer source, uint64_t source_offset,
                                    mpsnn_buffer destination, uint64_t destination_offset, uint64_t length);
/* Copies between regions of one size and pixel format, in `slice_count` consecutive slices. */
mpsnn_status mpsnn_blit_copy_texture(mpsnn_blit_encoder encoder, mpsnn_texture source,
                                     const mpsnn_texture_region *source_region, mpsnn_texture destination,
                                     const mpsnn_texture_region *destination_region, uint64_t slice_count);
/* In these two, `offset` and `bytes_per_row` are multiples of the pixel size. 0 means dense rows. */
mpsnn_status mpsnn_blit_copy_to_texture(mpsnn_blit_encoder encoder, mpsnn_buffer source, uint64_t offset,
                                        uint64_t bytes_per_row, mpsnn_texture destination,
                                        const mpsnn_texture_region *region);
mpsnn_status mpsnn_blit_copy_to_buffer(mpsnn_blit_encoder encoder, mpsnn_texture source,
                                       const mpsnn_texture_region *region, mpsnn_buffer destination,
                                       uint64_t offset, uint64_t bytes_per_row);

typedef struct {
    uint64_t rows, columns, matrices;
    uint64_t row_bytes, matrix_bytes;
    uint32_t data_type; /* MPSNN_DATA_TYPE_ */
} mpsnn_matrix_descriptor;

typedef struct {
    uint64_t length, vectors;
    uint64_t vector_bytes;
    uint32_t data_type;
} mpsnn_vector_descriptor;

/* `owner` may also be an mpsnn_buffer, and the matrix or vector is then a view of its bytes from `offset` on.
 * With a device as the owner, the storage is managed and filled with zeros. */
mpsnn_status mpsnn_matrix_create(mpsnn_handle owner, uint64_t offset,
                                 const mpsnn_matrix_descriptor *descriptor, mpsnn_matrix *matrix);
mpsnn_status mpsnn_vector_create(mpsnn_handle owner, uint64_t offset,
                                 const mpsnn_vector_descriptor *descriptor, mpsnn_vector *vector);
/* Gives the size of one element, and the row stride that Apple recommends for `columns` elements. */
mpsnn_status mpsnn_row_bytes(uint64_t columns, uint32_t data_type, uint64_t *element_bytes,
                             uint64_t *row_bytes);

/* A state holds what one kernel saves for another, such as a dropout mask or weight gradients. This call
 * creates a plain MPSState with one buffer. A temporary one may have a length of 0, and so no buffer. */
mpsnn_status mpsnn_state_create(mpsnn_handle owner, uint64_t length, mpsnn_state *state);
/* A buffer of `length` bytes, or a texture if `length` is 0. */
typedef struct {
    uint64_t length;
    mpsnn_texture_descriptor texture;
} mpsnn_state_resource;

/* A plain MPSState with new resources. A temporary one has its textures first, as MPSState.h says. */
mpsnn_status mpsnn_state_create_with_list(mpsnn_handle owner, const mpsnn_state_resource *resources,
                                          size_t count, mpsnn_state *state);
/* A permanent MPSState that holds existing buffers and textures of the device. */
mpsnn_status mpsnn_state_wrap(mpsnn_device device, const mpsnn_handle *resources, size_t count,
                              mpsnn_state *state);
/* The length of the state's resource at `index`, or 0 if that resource is not a buffer. */
mpsnn_status mpsnn_state_buffer_size(mpsnn_state state, uint64_t index, uint64_t *length);

/* ---- DLPack ----------------------------------------------------------------------------------------- */

/* A `tensor` points to a DLManagedTensorVersioned of dlpack.h. It shares its memory with the resources where
 * the layout allows, and is otherwise a copy. An image's axes are height, width and channels. A first axis
 * counts the images, matrices or vectors in a resource, if there are several. */
enum {
    MPSNN_DLPACK_LEGACY = 1,  /* the tensor is a DLManagedTensor */
    MPSNN_DLPACK_COPY = 2,    /* always copy */
    MPSNN_DLPACK_NO_COPY = 4, /* never copy, but fail with MPSNN_ERROR_UNSUPPORTED */
    MPSNN_DLPACK_HOST = 8,    /* export to host memory, also from a GPU */
    MPSNN_DLPACK_BATCH = 16   /* export any number of images, along one more axis */
};
enum {
    MPSNN_DLPACK_TO_IMAGE = 0,
    MPSNN_DLPACK_TO_BATCH = 1,
    MPSNN_DLPACK_TO_LABELS = 2, /* a batch of float32 images, whose tensor may also be (batch, classes) */
    MPSNN_DLPACK_TO_MATRIX = 3,
    MPSNN_DLPACK_TO_VECTOR = 4
};

/* The DLDevice of the tensors that a device can share, or of an image's, a matrix's or a vector's export. */
mpsnn_status mpsnn_dlpack_device(mpsnn_handle device_or_resource, uint32_t *type, uint32_t *index);
/* Exports one image, matrix or vector, or a batch. It waits as mpsnn_wait_readable() does, so the tensor is
 * ready on every stream. You must call its deleter once, on any thread. */
mpsnn_status mpsnn_dlpack_export(const mpsnn_handle *resources, size_t count, uint32_t flags, void **tensor);
/* Makes resources of the MPSNN_DLPACK_TO_ `form`. If the call fills the list, it takes the tensor over. The
 * deleter then runs once nothing uses the memory, in a later release or import on one of your threads. */
mpsnn_status mpsnn_dlpack_import(mpsnn_device device, void *tensor, uint32_t form, uint32_t flags,
                                 mpsnn_handle *resources, size_t capacity, size_t *count);

/* ---- Kernels ---------------------------------------------------------------------------------------- */

/* A plain MPSKernel, which has properties but cannot be encoded. */
mpsnn_status mpsnn_kernel_create(mpsnn_device device, mpsnn_kernel *kernel);

enum { MPSNN_RANDOM_PHILOX = 0, MPSNN_RANDOM_MTGP32 = 1 };

typedef struct {
    uint32_t kind;          /* MPSNN_RANDOM_ */
    uint32_t data_type;     /* UINT32 or FLOAT32 */
    uint32_t distribution;  /* MPSNN_DISTRIBUTION_ */
    float minimum, maximum; /* if both are 0, a uniform range is 0 to 1 and a normal is not truncated */
    float mean, standard_deviation; /* a standard deviation of 0 means 1 */
    uint64_t seed;
    uint64_t position; /* the number of blocks of four values that have been drawn already */
} mpsnn_random;

mpsnn_status mpsnn_random_create(mpsnn_device device, const mpsnn_random *parameters, mpsnn_kernel *kernel);
/* The parameters for a new kernel that would continue this kernel's stream. */
mpsnn_status mpsnn_random_describe(mpsnn_kernel kernel, mpsnn_random *parameters);
/* Fills `destination`, which is a matrix or a vector. */
mpsnn_status mpsnn_random_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                 mpsnn_handle destination);

enum { MPSNN_OPTIMIZER_GRADIENT_DESCENT = 0, MPSNN_OPTIMIZER_RMS_PROP = 1, MPSNN_OPTIMIZER_ADAM = 2 };

typedef struct {
    uint32_t kind;          /* MPSNN_OPTIMIZER_ */
    float learning_rate;    /* 0 is refused */
    float gradient_rescale; /* 0 means 1 */
    uint32_t apply_gradient_clipping;
    float gradient_clip_max, gradient_clip_min; /* with clipping on, they may not both be 0 */
    uint32_t regularization_type;               /* MPSNN_REGULARIZATION_ */
    float regularization_scale;
    float momentum_scale;           /* gradient descent */
    uint32_t use_nesterov_momentum; /* gradient descent */
    float epsilon;                  /* RMSProp and Adam; 0 means 1e-8 */
    double decay;                   /* RMSProp; 0 means 0.9 */
    double beta1, beta2;            /* Adam; 0 means 0.9 for beta1 and 0.999 for beta2 */
    uint64_t time_step;             /* Adam: the number of steps taken so far */
} mpsnn_optimizer;

/* The optimizer's running averages, which you own and each step updates in place. Leave unused ones null.
 * Entry 0 is for the values or weights, and entry 1 for the biases. RMSProp uses only `velocity`. */
typedef struct {
    mpsnn_handle momentum[2], velocity[2], maximum_velocity[2];
} mpsnn_moments;

mpsnn_status mpsnn_optimizer_create(mpsnn_device device, const mpsnn_optimizer *parameters,
                                    mpsnn_kernel *optimizer);
/* Encodes one step, in float32. The operands `gradient`, `values` and `result` are one of:
 *
 * - three vectors, or three matrices, with moments of the same kind;
 * - a convolution's gradient state and two weights states, with vectors as moments;
 * - two batch normalization states (which may be the same) and a gamma-and-beta state, likewise.
 *
 * `result` may be `values`, and `moments` may be null. If only the weights have moments, the step skips
 * the biases. */
mpsnn_status mpsnn_optimizer_encode(mpsnn_kernel optimizer, mpsnn_command_buffer commands,
                                    mpsnn_handle gradient, mpsnn_handle values, const mpsnn_moments *moments,
                                    mpsnn_handle result);

/* ---- Weights and labels ----------------------------------------------------------------------------- */

/* An activation function. */
typedef struct {
    uint32_t type;       /* MPSNN_NEURON_ */
    float a, b, c;       /* they may not all be 0 if that makes the neuron a constant, as in TANH */
    const float *slopes; /* for PReLU only: one slope for each channel; image kernels ignore any more */
    size_t slope_count;
} mpsnn_neuron;

/* The sliding window of a convolution or a pooling. */
typedef struct {
    uint64_t kernel_width, kernel_height;
    uint64_t stride_x, stride_y;
    uint64_t dilation_x, dilation_y; /* 1 for no dilation */
} mpsnn_window;

typedef struct {
    mpsnn_window window;
    uint64_t input_channels, output_channels;
    uint64_t groups;                 /* 1 for an ordinary convolution */
    mpsnn_neuron neuron;             /* a fused activation; a convolution that has one cannot be trained */
    uint64_t is_depthwise;           /* requires one group, and as many outputs as inputs */
    uint64_t sub_pixel_scale_factor; /* the pixel shuffle's factor; 0 or 1 for none */
    uint64_t reserved[14];
} mpsnn_convolution;

/* An array that is absent if `values` is null. */
typedef struct {
    const float *values;
    size_t count;
} mpsnn_floats;

/* Each array has one value for each channel. An absent gamma or variance is 1, an absent beta or mean 0. */
typedef struct {
    uint64_t channels;
    uint64_t groups; /* for a group normalization, and otherwise 0 */
    float epsilon;   /* Apple's default is FLT_MIN */
    mpsnn_floats gamma, beta, mean, variance;
    uint64_t reserved[4];
} mpsnn_normalization;

typedef struct {
    mpsnn_convolution convolution;
    uint32_t data_type; /* of `weights`: FLOAT32, FLOAT16, UINT8, or UINT32 for a binary convolution */
    /* The type in which the kernel stores the weights; 0 means Apple's default, FLOAT16. */
    uint32_t kernel_data_type;
    const void *weights; /* [output channel][row][column][input channel of the group] */
    size_t weights_length;
    const float *biases; /* one for each output channel, or null */
    size_t bias_count;
    uint64_t quantization; /* MPSNN_QUANTIZATION_, for UINT8 */
    /* Each output channel's minimum and maximum (LINEAR), or 256 weights (LOOKUP_TABLE). */
    mpsnn_floats table;
    /* Optional; a layer with a fused normalization, or with UINT8 weights, cannot be trained. */
    const mpsnn_normalization *fused_normalization;
    uint64_t reserved[4];
} mpsnn_weights;

/* A data source supplies a convolution's weights to graphs and kernels, and updates them in training. */
typedef struct {
    void *context;
    /* Fills `weights`, whose pointers must stay valid until `purge`. It runs on the calling thread, once for
     * each node when a graph is created or reloaded, and when a kernel or a recurrent layer is created. */
    int32_t (*load)(void *context, mpsnn_weights *weights);
    /* Optional. Runs after each successful load, once the library has copied the weights. */
    int32_t (*purge)(void *context);
    /* Optional. Runs during a graph's encode, before anything is computed, so it can only encode more work,
     * usually an optimizer step. `source` has the current weights. The three handles are borrowed, and both
     * states expire when it returns. To give the graph new weights, set `result` to a weights state, which
     * you still own afterwards. */
    int32_t (*update)(void *context, mpsnn_command_buffer commands, mpsnn_state gradient, mpsnn_state source,
                      mpsnn_state *result);
    /* Optional. Runs once, on any thread, when no node, graph or kernel needs the data source any more. */
    void (*release)(void *context);
    /* Optional; for the training style UPDATE_DEVICE_CPU. It runs like a completed handler, with permanent
     * states that can be read at once. Unless it sets `succeeded` to 0, the graph calls `load` again before
     * its next encode. If it fails, so does the first wait for the command buffer, or else that encode. */
    int32_t (*update_on_cpu)(void *context, mpsnn_state gradient, mpsnn_state source, uint32_t *succeeded);
    uint64_t reserved[3];
} mpsnn_data_source_callbacks;

/* Give either `weights`, which are copied, or a `load` callback. Either pointer may be null. */
mpsnn_status mpsnn_data_source_create(const mpsnn_weights *weights,
                                      const mpsnn_data_source_callbacks *callbacks,
                                      mpsnn_data_source *source);

/* The weights of a source that has no load callback. The pointers are valid while you hold the handle. */
mpsnn_status mpsnn_data_source_describe(mpsnn_data_source source, mpsnn_weights *weights);

/* A normalization has two pairs of arrays. An argument named `pair` is one of these values. */
enum { MPSNN_GAMMA_AND_BETA = 0, MPSNN_MEAN_AND_VARIANCE = 1 };

/* The same callbacks for a normalization. A batch normalization's update gets one state, and an instance or a
 * group normalization's gets one for each image. Both arrays of callbacks are indexed by pair, and only a
 * batch normalization uses MPSNN_MEAN_AND_VARIANCE. */
typedef struct {
    void *context;
    int32_t (*load)(void *context, mpsnn_normalization *values);
    int32_t (*purge)(void *context);
    int32_t (*update[2])(void *context, mpsnn_command_buffer commands, const mpsnn_state *states,
                         size_t count, mpsnn_state *result);
    int32_t (*update_on_cpu[2])(void *context, const mpsnn_state *states, size_t count, uint32_t *succeeded);
    void (*release)(void *context);
    uint64_t reserved[4];
} mpsnn_normalization_callbacks;

/* Like mpsnn_data_source_create() and _describe(), for a batch, instance or group normalization. */
mpsnn_status mpsnn_normalization_source_create(const mpsnn_normalization *values,
                                               const mpsnn_normalization_callbacks *callbacks,
                                               mpsnn_data_source *source);
mpsnn_status mpsnn_normalization_source_describe(mpsnn_data_source source, mpsnn_normalization *values);

/* In Apple's API, each graph and kernel keeps its own copy of a data source's values. This call makes them
 * all follow one shared copy. Call it before you create nodes or kernels from the source, and again whenever
 * you replace its values. From then on:
 *
 * - Every graph, image kernel and recurrent inference layer picks up changed values at its next encode.
 * - If a graph trains the source in several nodes, it calls `update` once, with the sum of their gradients.
 *   It updates the statistics once for each node, in the order in which the nodes were created.
 * - If the source has no `update_on_cpu`, the style UPDATE_DEVICE_CPU calls `update`.
 * - A batch normalization with default flags uses the batch's statistics only in a graph that updates it.
 *
 * `values` is a permanent state with the weights and biases, or gamma and beta. `statistics` is one with the
 * mean and the variance. Work that writes either counts as a change. If one is null, `load` supplies it. */
mpsnn_status mpsnn_data_source_share(mpsnn_data_source source, mpsnn_state values, mpsnn_state statistics);

/* A trainer updates one layer's values in place, with moments and a step count of its own. Many trainers may
 * follow one optimizer. */
typedef struct {
    mpsnn_kernel optimizer; /* each step has its current settings; its TIME_STEP is only the starting count */
    /* Any momentum of each tensor, and then any velocity of each. Without them, the first step makes zeros.
     */
    const mpsnn_handle *moments;
    size_t moment_count;
    /* For a batch normalization: the weight of each batch in the running averages, where 0 means 0.1, and
     * whether a batch's variance is first scaled by n / (n - 1). */
    float average_momentum;
    uint32_t unbiased_variance;
} mpsnn_trainer;

mpsnn_status mpsnn_trainer_create(const mpsnn_trainer *parameters, mpsnn_kernel *trainer);
/* Lets the trainer make a source's updates, with no callback. Call it before you create nodes from the
 * source. `pairs` has the bit 1 << pair for each pair to update, where a convolution's weights and biases are
 * pair 0. The source must share states that hold them. One that has no load callback is given such states
 * here, and mpsnn_data_source_snapshot() then has its trained values. */
mpsnn_status mpsnn_data_source_train(mpsnn_data_source source, mpsnn_kernel trainer, uint32_t pairs);
/* Encodes the update that a graph would. `states` are those that an update callback gets, and `values` is a
 * weights state, or a normalization's state of either pair. */
mpsnn_status mpsnn_trainer_update(mpsnn_kernel trainer, mpsnn_command_buffer commands,
                                  const mpsnn_state *states, size_t count, mpsnn_state values);
/* Encodes one step on `count` vectors or matrices. */
mpsnn_status mpsnn_trainer_encode(mpsnn_kernel trainer, mpsnn_command_buffer commands,
                                  const mpsnn_handle *gradients, const mpsnn_handle *values, size_t count);
/* From now on the trainer changes no values. It adds `scale` times each tensor's gradient to that tensor's
 * entry of `totals`, and writes any new running mean and variance to the two `averages`. A call with
 * two counts of 0 ends that. */
mpsnn_status mpsnn_trainer_collect(mpsnn_kernel trainer, const mpsnn_handle *totals, size_t count,
                                   const mpsnn_vector *averages, size_t average_count, float scale);

/* Creates a source without callbacks that holds the current values of `source`. Quantized weights and a fused
 * normalization are converted to plain float32 weights. */
mpsnn_status mpsnn_data_source_snapshot(mpsnn_data_source source, mpsnn_data_source *snapshot);

/* Create the state that a normalization's update returns: the first with new buffers of zeros, and the second
 * over two whole buffers of yours. */
mpsnn_status mpsnn_normalization_state_create(uint32_t pair, mpsnn_handle owner, uint64_t channels,
                                              mpsnn_state *state);
mpsnn_status mpsnn_normalization_state_wrap(uint32_t pair, mpsnn_buffer first, mpsnn_buffer second,
                                            mpsnn_state *state);
/* Returns a batch normalization's state to its initial condition, with no statistics and no gradients. */
mpsnn_status mpsnn_normalization_state_reset(mpsnn_state state);
/* Sets `length`, and copies a dropout state's mask if it fits in `capacity`. It does not wait for pending
 * work. The engine's mask is float32 in HWC order, with 1 for a kept value, and omits the shared axes. */
mpsnn_status mpsnn_dropout_state_mask(mpsnn_state state, void *bytes, size_t capacity, size_t *length);

/* Creates a weights state (MPSCNNConvolutionWeightsAndBiasesState) with new float32 buffers. */
mpsnn_status mpsnn_weights_state_create(mpsnn_handle owner, const mpsnn_convolution *convolution,
                                        mpsnn_state *state);
/* The same over your buffers. `biases` may be null. If `convolution` is null, the whole buffers are used. */
mpsnn_status mpsnn_weights_state_wrap(mpsnn_buffer weights, uint64_t weights_offset, mpsnn_buffer biases,
                                      uint64_t biases_offset, const mpsnn_convolution *convolution,
                                      mpsnn_state *state);

typedef struct {
    mpsnn_size size; /* the size for one image */
    uint32_t layout; /* MPSNN_DATA_LAYOUT_ */
    const float *values;
    size_t value_count;
} mpsnn_loss_data;

/* Creates `count` MPSCNNLossLabels from dense values, one image after another. Each holds one image's
 * targets, and receives its loss in an image of `loss_size`. Null means 1 x 1 x 1. `weights` may be null. */
mpsnn_status mpsnn_labels_create(mpsnn_device device, const mpsnn_size *loss_size,
                                 const mpsnn_loss_data *labels, const mpsnn_loss_data *weights,
                                 mpsnn_state *states, size_t count);
/* The same as one batch. */
mpsnn_status mpsnn_labels_batch_create(mpsnn_device device, const mpsnn_size *loss_size,
                                       const mpsnn_loss_data *labels, const mpsnn_loss_data *weights,
                                       size_t count, mpsnn_batch *batch);
/* Creates one MPSCNNLossLabels over images that are read when the loss runs. Their read counts stay. */
mpsnn_status mpsnn_labels_wrap(mpsnn_device device, const mpsnn_size *loss_size, mpsnn_image labels,
                               mpsnn_image weights, mpsnn_state *state);

/* ---- Nodes ------------------------------------------------------------------------------------------ */

/* Nodes describe a network, and compute nothing until mpsnn_graph_create() compiles them. A filter node is an
 * operation, an image node is a tensor, and a state node links a forward node to its gradient node.
 *
 * This call creates an image node that is an input of the graph. */
mpsnn_status mpsnn_image_node_create(mpsnn_image_node *node);

/* Each constructor below creates a forward node if `gradient` is null, and otherwise a gradient node. */
typedef struct {
    mpsnn_image_node source_gradient;
    mpsnn_state_node state; /* the forward node's RESULT_STATE */
} mpsnn_gradient_inputs;

enum {
    MPSNN_CONVOLUTION_PLAIN = 0,
    MPSNN_CONVOLUTION_FULLY_CONNECTED = 1,
    MPSNN_CONVOLUTION_TRANSPOSE = 2,
    MPSNN_CONVOLUTION_BINARY = 3, /* the two binary kinds need mpsnn_node_create() */
    MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED = 4
};

/* A gradient node with null `weights` uses the forward node's data source. */
mpsnn_status mpsnn_convolution_node_create(uint32_t kind, mpsnn_image_node source, mpsnn_data_source weights,
                                           const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node);

mpsnn_status mpsnn_neuron_node_create(mpsnn_image_node source, const mpsnn_neuron *neuron,
                                      const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node);

enum {
    MPSNN_POOLING_MAX = 0,
    MPSNN_POOLING_AVERAGE = 1,
    MPSNN_POOLING_L2_NORM = 2,
    MPSNN_POOLING_DILATED_MAX = 3
};

/* Values of the PADDING property for MPSNNDefaultPadding's two presets. They also set the edge mode CLAMP. */
enum { MPSNN_PADDING_TENSORFLOW_SAME = 0x401C, MPSNN_PADDING_TENSORFLOW_VALID_ONLY = 0x400D };

mpsnn_status mpsnn_pooling_node_create(uint32_t kind, mpsnn_image_node source, const mpsnn_window *window,
                                       const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node);

typedef struct {
    float keep_probability;
    uint64_t seed;
    /* On each axis 1, or 0 to share the mask along that axis; they may not all be 0. */
    mpsnn_size mask_stride;
} mpsnn_dropout;

mpsnn_status mpsnn_dropout_node_create(mpsnn_image_node source, const mpsnn_dropout *dropout,
                                       const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node);

enum { MPSNN_SOFT_MAX_PLAIN = 0, MPSNN_SOFT_MAX_LOG = 1 };

/* For a gradient node, `source` is the forward node's result. */
mpsnn_status mpsnn_soft_max_node_create(uint32_t kind, mpsnn_image_node source,
                                        const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node);

/* Bits that say which optional fields of an mpsnn_loss are set, and the losses that accept each. */
enum {
    MPSNN_GIVEN_LABEL_SMOOTHING = 1,   /* softmax and sigmoid cross-entropy */
    MPSNN_GIVEN_NUMBER_OF_CLASSES = 2, /* softmax cross-entropy */
    MPSNN_GIVEN_EPSILON = 4,           /* log loss */
    MPSNN_GIVEN_DELTA = 8              /* Huber loss */
};

typedef struct {
    uint32_t type;      /* MPSNN_LOSS_ */
    uint32_t reduction; /* MPSNN_REDUCTION_ */
    uint32_t reduce_across_batch;
    float weight;   /* 0 means 1 */
    uint32_t given; /* MPSNN_GIVEN_ bits; the fields below take Apple's defaults unless given */
    float label_smoothing, epsilon, delta;
    uint64_t number_of_classes;
} mpsnn_loss;

/* The node's result image is the gradient of the loss, not its value. Each encode writes the value into the
 * LOSS_IMAGE of the labels that it is given. */
mpsnn_status mpsnn_loss_node_create(mpsnn_image_node source, const mpsnn_loss *loss, mpsnn_filter_node *node);

/* A family is a group of operations that share one parameter struct, and a kind picks one operation from the
 * family. Each comment gives the prefix of the family's kinds, then its member of mpsnn_node_parameters. */
typedef uint32_t mpsnn_family;
enum {
    MPSNN_FAMILY_CONVOLUTION = 0,          /* MPSNN_CONVOLUTION_; binary, for the binary kinds */
    MPSNN_FAMILY_NEURON = 1,               /* MPSNN_NEURON_; neuron */
    MPSNN_FAMILY_POOLING = 2,              /* MPSNN_POOLING_; pooling */
    MPSNN_FAMILY_DROPOUT = 3,              /* dropout */
    MPSNN_FAMILY_SOFT_MAX = 4,             /* MPSNN_SOFT_MAX_ */
    MPSNN_FAMILY_LOSS = 5,                 /* loss */
    MPSNN_FAMILY_YOLO_LOSS = 6,            /* yolo */
    MPSNN_FAMILY_FORWARD_LOSS = 7,         /* loss */
    MPSNN_FAMILY_INITIAL_GRADIENT = 8,     /* none */
    MPSNN_FAMILY_NORMALIZATION = 9,        /* MPSNN_NORMALIZATION_; flags, for a batch normalization */
    MPSNN_FAMILY_LOCAL_NORMALIZATION = 10, /* MPSNN_LOCAL_; local */
    MPSNN_FAMILY_ARITHMETIC = 11,          /* MPSNN_ARITHMETIC_; arithmetic */
    MPSNN_FAMILY_CONCATENATION = 12,       /* none */
    MPSNN_FAMILY_RESHAPE = 13,             /* size */
    MPSNN_FAMILY_PAD = 14,                 /* pad */
    MPSNN_FAMILY_UPSAMPLING = 15,          /* MPSNN_UPSAMPLING_; upsampling */
    MPSNN_FAMILY_SCALE = 16,               /* MPSNN_SCALE_; size, whose channels are ignored */
    MPSNN_FAMILY_REDUCTION = 17,           /* an MPSNN_REDUCE_ operation plus an axis; reduction */
    MPSNN_FAMILY_GRAM_MATRIX = 18,         /* alpha */
    /* These families have kernels but no nodes. See mpsnn_image_kernel_create(). */
    MPSNN_FAMILY_BASE = 19,        /* MPSNN_BASE_; source_count if multiary, and pooling for a pooling */
    MPSNN_FAMILY_SLICE = 20,       /* none */
    MPSNN_FAMILY_RESIZE = 21,      /* MPSNN_RESIZE_; resize */
    MPSNN_FAMILY_GRID_SAMPLE = 22, /* flags, which are MPSNN_GRID_ */
    MPSNN_FAMILY_WEIGHTED_REDUCTION = 23, /* MPSNN_WEIGHTED_; pair, whose windows are ignored */
    MPSNN_FAMILY_CORRELATION = 24,        /* pair */
    MPSNN_FAMILY_STATISTICS = 25          /* none; a batch normalization's statistics */
};

/* Apple's base classes, which have properties but cannot be encoded. As gradient kernels, UNARY is
 * MPSCNNGradientKernel and POOLING is MPSCNNPoolingGradient. */
enum { MPSNN_BASE_UNARY = 0, MPSNN_BASE_BINARY = 1, MPSNN_BASE_MULTIARY = 2, MPSNN_BASE_POOLING = 3 };
enum { MPSNN_RESIZE_WHOLE = 0, MPSNN_RESIZE_REGIONS = 1 };
enum { MPSNN_GRID_DISPLACEMENTS = 0, MPSNN_GRID_COORDINATES = 1 };
enum { MPSNN_WEIGHTED_MEAN = 0, MPSNN_WEIGHTED_SUM = 1, MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS = 2 };

enum { MPSNN_NORMALIZATION_BATCH = 0, MPSNN_NORMALIZATION_INSTANCE = 1, MPSNN_NORMALIZATION_GROUP = 2 };
enum { MPSNN_LOCAL_CROSS_CHANNEL = 0, MPSNN_LOCAL_SPATIAL = 1, MPSNN_LOCAL_CONTRAST = 2 };
enum {
    MPSNN_ARITHMETIC_ADD = 0,
    MPSNN_ARITHMETIC_SUBTRACT = 1,
    MPSNN_ARITHMETIC_MULTIPLY = 2,
    MPSNN_ARITHMETIC_DIVIDE = 3,
    MPSNN_ARITHMETIC_COMPARE = 4
};
enum { MPSNN_UPSAMPLING_NEAREST = 0, MPSNN_UPSAMPLING_BILINEAR = 1 };
enum { MPSNN_SCALE_BILINEAR = 0, MPSNN_SCALE_LANCZOS = 1 };
enum {
    MPSNN_REDUCE_ROW = 0, /* the result has a width of 1 */
    MPSNN_REDUCE_COLUMN = 1,
    MPSNN_REDUCE_CHANNELS = 2,
    MPSNN_REDUCE_SPATIAL = 3, /* only with MEAN */
    MPSNN_REDUCE_AXIS_MASK = 3,
    MPSNN_REDUCE_MIN = 0,
    MPSNN_REDUCE_MAX = 4,
    MPSNN_REDUCE_MEAN = 8,
    MPSNN_REDUCE_SUM = 12,
    MPSNN_REDUCE_ARGUMENT_MIN = 16, /* ARGUMENT_MIN and ARGUMENT_MAX work only over channels */
    MPSNN_REDUCE_ARGUMENT_MAX = 20
};

typedef struct {
    uint32_t type, flags; /* MPSNN_BINARY_CONVOLUTION_TYPE_ and _FLAGS_ */
    uint32_t has_terms;   /* if set, the node's arrays replace `scale` and the data source's biases */
    float scale;          /* 0 means 1 */
} mpsnn_binary_convolution;

/* The index of each of a binary convolution's terms in mpsnn_node's `arrays`. */
enum { MPSNN_OUTPUT_BIASES = 0, MPSNN_OUTPUT_SCALES = 1, MPSNN_INPUT_BIASES = 2, MPSNN_INPUT_SCALES = 3 };

/* The node's arrays[0] holds the width and the height of each anchor box. */
typedef struct {
    mpsnn_loss xy, wh, confidence, classes; /* their reductions are ignored */
    uint32_t reduction, reduce_across_batch, rescore;
    float scale_xy, scale_wh, scale_no_object, scale_object, scale_class; /* 0 means 10, 10, 5, 100 and 2 */
    float min_iou_for_object_presence, max_iou_for_object_absence;        /* 0 means 0.7 and 0.3 */
} mpsnn_yolo;

typedef struct {
    uint64_t kernel_width, kernel_height; /* must be equal; a cross-channel window uses only the width */
    float alpha, beta, delta;             /* 0 means 1, 5 and 1, or for local contrast 1, 0.5 and 1 / 1024 */
    float p0, pm, ps;                     /* for local contrast; a p0 or a ps of 0 means 1 */
} mpsnn_local_normalization;

typedef struct {
    float primary_scale, secondary_scale, bias; /* a scale of 0 means 1; comparisons ignore all three */
    float minimum_value, maximum_value;         /* if both are 0, the result is not clamped */
    /* On each axis 1, or 0 to broadcast the first element. If all six strides are 0, they mean 1. */
    mpsnn_size primary_stride, secondary_stride;
    uint32_t comparison_type;
} mpsnn_arithmetic;

/* In a kernel, arrays[0] may hold a fill value for each channel. */
typedef struct {
    mpsnn_size before, after;
    uint32_t edge_mode; /* MPSNN_EDGE_ */
    float fill_value;
} mpsnn_pad;

typedef struct {
    uint64_t scale_factor_x, scale_factor_y;
    uint32_t align_corners;
} mpsnn_upsampling;

typedef struct {
    uint64_t clip_rect_source[6]; /* like CLIP_RECT_SOURCE; a size of UINT64_MAX means up to the edge */
    float weight;                 /* for a sum over channels; 0 means 1 */
} mpsnn_reduction;

/* For MPSNN_RESIZE_REGIONS, arrays[0] has each region's x, y, width and height, relative to the source. */
typedef struct {
    uint64_t width, height;
    uint32_t align_corners; /* for MPSNN_RESIZE_WHOLE only */
} mpsnn_resize;

/* The parameters of a weighted reduction or a correlation, which both have two sources. */
typedef struct {
    uint64_t clip_rect_source[2][6]; /* one for each source, as in mpsnn_reduction */
    uint64_t window_x, window_y, stride_x, stride_y;
} mpsnn_pair;

typedef union {
    uint64_t all[40]; /* first, so that {0} clears every member */
    mpsnn_binary_convolution binary;
    mpsnn_neuron neuron;
    mpsnn_window pooling;
    mpsnn_dropout dropout;
    mpsnn_loss loss;
    mpsnn_yolo yolo;
    uint32_t flags; /* MPSNN_BATCH_NORMALIZATION_FLAGS_ */
    mpsnn_local_normalization local;
    mpsnn_arithmetic arithmetic;
    mpsnn_size size;
    mpsnn_pad pad;
    mpsnn_upsampling upsampling;
    mpsnn_reduction reduction;
    float alpha; /* 0 means 1 */
    uint64_t source_count;
    mpsnn_resize resize;
    mpsnn_pair pair;
} mpsnn_node_parameters;

/* The description of any node. A gradient node copies its forward node's parameters, with two exceptions:
 *
 * - For pooling, dropout and upsampling, you must repeat them. Only the seed and align_corners may differ.
 * - For a neuron, arithmetic, a local normalization, a Gram matrix and a forward loss, the gradient node has
 *   its own, so start from a copy of the forward node's. A window's size must match, and so must a loss's
 *   type and reduction. A loss or a Gram matrix that is given a state uses the forward settings. */
typedef struct {
    mpsnn_family family;
    uint32_t kind;
    mpsnn_node_parameters parameters;
    mpsnn_floats arrays[4];
    mpsnn_data_source weights; /* for convolutions and normalizations; a gradient node may leave it null */
    uint32_t is_gradient;
    /* The index of the forward source that a gradient node differentiates. For a concatenation it may be
     * UINT32_MAX, which selects the first source that equals the gradient node's forward image. */
    uint32_t operand;
    /* For a gradient node, the forward node's RESULT_STATE. Only a loss gradient may leave it null. A forward
     * transposed convolution may give a convolution's state, and then has the size of its source. */
    mpsnn_state_node state;
    /* If set, a parameter of 0 means 0 and not its default. The _describe() functions always set it. */
    uint64_t keeps_zeros;
    uint64_t reserved[7];
} mpsnn_node;

/* Arithmetic has two sources, and a concatenation any number. A forward loss has a prediction, labels and
 * optional weights. A gradient node has the incoming gradient and then one forward image, or for a loss all
 * the forward sources. A multiplication's gradient reads the other factor, but you may pass either source. */
mpsnn_status mpsnn_node_create(const mpsnn_node *description, const mpsnn_image_node *sources, size_t count,
                               mpsnn_filter_node *node);
/* A description that would recreate the node from its SOURCE_IMAGE_NODES. You own the two handles in it, and
 * its pointers are valid while you hold the node. */
mpsnn_status mpsnn_node_describe(mpsnn_filter_node node, mpsnn_node *description);

/* The next four kinds of callback run at the start of each encode, on the encoding thread. An image that the
 * graph has not computed yet is passed as a placeholder, which has a size and a format but no contents. A
 * graph copies the function and the context, so both must outlive it. A null function removes a callback. */

/* A padding callback gets the first image of each source, and the result size and offset that `method` gives.
 * It may change the descriptor's width, height and format. In a convolution or a pooling it may also change
 * the kernel's offsets and edge mode. */
typedef int32_t (*mpsnn_padding_callback)(void *context, const mpsnn_image *sources, size_t count,
                                          mpsnn_kernel kernel, mpsnn_image_descriptor *descriptor);
/* `method` must include MPSNN_PADDING_CUSTOM. `node` may also be an image kernel. */
mpsnn_status mpsnn_node_set_padding_callback(mpsnn_filter_node node, uint64_t method,
                                             mpsnn_padding_callback function, void *context);

/* A factor callback sets the weight of a forward loss or a loss gradient, or the alpha of a Gram matrix, for
 * the whole batch. */
typedef int32_t (*mpsnn_factor_callback)(void *context, mpsnn_image source, mpsnn_image destination,
                                         float *value);
mpsnn_status mpsnn_node_set_factor_callback(mpsnn_filter_node node, mpsnn_factor_callback function,
                                            void *context);

/* A point of the source maps to scale * point + translation in the result. */
typedef struct {
    double scale_x, scale_y, translate_x, translate_y;
} mpsnn_transform;

/* A transform callback runs once for each image in a scale node's batch. */
typedef int32_t (*mpsnn_transform_callback)(void *context, mpsnn_image source, mpsnn_transform *transform);
mpsnn_status mpsnn_node_set_transform_callback(mpsnn_filter_node node, mpsnn_transform_callback function,
                                               void *context);

/* An allocator fills `images` with `count` distinct images of the descriptor's size and format. You still own
 * their handles afterwards. */
typedef int32_t (*mpsnn_allocator)(void *context, mpsnn_command_buffer commands,
                                   const mpsnn_image_descriptor *descriptor, mpsnn_kernel kernel,
                                   mpsnn_image *images, size_t count);
/* Sets the allocator for the result of a graph or an image kernel, or for an exported image node. Setting the
 * IMAGE_IS_TEMPORARY property removes the allocator. */
mpsnn_status mpsnn_set_allocator(mpsnn_handle graph_or_node, mpsnn_allocator function, void *context);

/* Creates the gradient node of `forward`, connected to its source and state. For a forward loss, that is the
 * gradient of the prediction. Arithmetic and concatenations need mpsnn_node_gradients(). */
mpsnn_status mpsnn_node_gradient(mpsnn_filter_node forward, mpsnn_image_node source_gradient,
                                 mpsnn_filter_node *node);
/* Creates and lists one gradient node for each source of `forward`, except for a loss's weights. */
mpsnn_status mpsnn_node_gradients(mpsnn_filter_node forward, mpsnn_image_node source_gradient,
                                  mpsnn_filter_node *nodes, size_t capacity, size_t *count);

/* A gradient handler sees each new node of a backward pass before the next is created. `forward` is null for
 * the additions that sum the gradients of an image with several readers. */
typedef int32_t (*mpsnn_gradient_handler)(void *context, mpsnn_filter_node gradient,
                                          mpsnn_filter_node forward, mpsnn_image_node forward_source,
                                          mpsnn_image_node source_gradient);

/* Builds the backward pass from `last` to the inputs, and lists its final nodes in `ends`. A null
 * `source_gradient` means the result of `last`, as for a loss node. `handler` may be null. If the final nodes
 * do not fit in `capacity`, nothing is built and only `count` is set. */
mpsnn_status mpsnn_node_training_graph(mpsnn_filter_node last, mpsnn_image_node source_gradient,
                                       mpsnn_gradient_handler handler, void *context, mpsnn_filter_node *ends,
                                       size_t capacity, size_t *count);

/* The checks that the constructors make, so that a binding can report a bad descriptor when it is created. */
mpsnn_status mpsnn_check_padding_method(uint64_t method);
mpsnn_status mpsnn_check_neuron(const mpsnn_neuron *neuron);
mpsnn_status mpsnn_check_convolution(const mpsnn_convolution *convolution);
mpsnn_status mpsnn_check_loss(const mpsnn_loss *loss);
mpsnn_status mpsnn_check_loss_data(const mpsnn_loss_data *data);

/* ---- Graphs ----------------------------------------------------------------------------------------- */

/* Compiles every node that the results depend on, and copies their settings and weights. `needed` has a flag
 * for each result, or is null if all are needed. An unneeded result is not returned, but the weights on its
 * path are still trained. */
mpsnn_status mpsnn_graph_create(mpsnn_device device, const mpsnn_image_node *results, const uint8_t *needed,
                                size_t count, mpsnn_kernel *graph);
/* Waits for the graph's committed work, and then loads all its weights from their data sources again. */
mpsnn_status mpsnn_graph_reload(mpsnn_kernel graph);

/* Recreates the graph's nodes, with its settings, data sources and callbacks, and lists their result images.
 * A graph of the new nodes takes and returns everything in the same order. */
mpsnn_status mpsnn_graph_copy_nodes(mpsnn_kernel graph, mpsnn_image_node *results, size_t capacity,
                                    size_t *count);

/* Lists the shape of every filter node's result, given the shapes of the source images, without an encode.
 * `sources` follows MPSNN_PROPERTY_SOURCE_IMAGE_NODES. The nodes are listed depth first from the graph's
 * results, left to right, each after the nodes whose images and state it reads. A sole result therefore comes
 * last. Padding callbacks run, and get placeholders. */
mpsnn_status mpsnn_graph_shapes(mpsnn_kernel graph, const mpsnn_image_shape *sources, size_t source_count,
                                mpsnn_image_shape *shapes, size_t capacity, size_t *count);

/* Each array holds one whole batch after another, in the order of the graph's _NODES properties. If sources
 * hold n images each, so do the returned images, and each batch of states has n * batch_size entries. */
typedef struct {
    size_t batch_size;
    const mpsnn_image *source_images;
    size_t source_image_count;
    /* The labels of each loss. */
    const mpsnn_state *source_states;
    size_t source_state_count;
    mpsnn_image *results; /* out: one batch if the result is needed; a count of 0 discards it */
    size_t result_count;
    mpsnn_image *intermediate_images; /* out; a count of 0 discards them */
    size_t intermediate_image_count;
    /* Out, likewise; a state that serves the whole batch is repeated for each image. */
    mpsnn_state *destination_states;
    size_t destination_state_count;
    /* If it is 1, the first four arrays hold one mpsnn_batch in place of each batch of handles. */
    uint64_t has_batches;
    uint64_t reserved[1];
} mpsnn_graph_arguments;

/* If an update callback fails, the rest of the graph is encoded without updates. Discard the command buffer
 * to leave the weights unchanged. A graph that updates on the CPU first waits for its previous encode. */
mpsnn_status mpsnn_graph_encode(mpsnn_kernel graph, mpsnn_command_buffer commands,
                                const mpsnn_graph_arguments *arguments);

typedef struct {
    const mpsnn_array_type *type;
    void *bytes;
    size_t length;
} mpsnn_array;

/* Runs a graph that takes no labels, on a queue of its own, and waits for it. `sources` has an array for each
 * source image, which is only read. `results` has one for the result, if that is needed, and then one for
 * each intermediate image. The engine's CPU works in your memory, with no copy, where the channels come last.
 */
mpsnn_status mpsnn_graph_run(mpsnn_kernel graph, const mpsnn_array *sources, size_t source_count,
                             const mpsnn_array *results, size_t result_count);
/* Like mpsnn_graph_shapes(), but lists the shapes of those `results`. */
mpsnn_status mpsnn_graph_result_shapes(mpsnn_kernel graph, const mpsnn_image_shape *sources,
                                       size_t source_count, mpsnn_image_shape *shapes, size_t capacity,
                                       size_t *count);

/* ---- Image kernels ---------------------------------------------------------------------------------- */

/* An image kernel is one operation that you encode directly, without a graph. */
typedef struct {
    /* As for a node, but `state` must be null. There is no kernel for concatenation, scaling or a division's
     * gradient. A batch normalization ignores its flags. Among gradients, only a convolution's has weights.
     * If Apple's constructor of a gradient takes no parameters, they come from the forward kernel's state. */
    mpsnn_node operation;
    mpsnn_neuron fused_neuron;    /* for a batch normalization and its two gradient kernels */
    uint32_t is_deprecated_class; /* makes a neuron an MPSCNNNeuronReLU or the like, not an MPSCNNNeuron */
    uint64_t reserved[8];
} mpsnn_image_kernel;

/* Creates the kernel, and loads its weights if it has any. */
mpsnn_status mpsnn_image_kernel_create(mpsnn_device device, const mpsnn_image_kernel *description,
                                       mpsnn_kernel *kernel);
/* A description that would recreate the kernel, apart from the properties that the struct has no field for.
 * You own the data source's handle, and the pointers are valid while you hold the kernel. */
mpsnn_status mpsnn_image_kernel_describe(mpsnn_kernel kernel, mpsnn_image_kernel *description);

enum { MPSNN_STATES_GIVEN = 0, MPSNN_STATES_PERMANENT = 1, MPSNN_STATES_TEMPORARY = 2 };

/* For Apple's single-image methods, use a batch of 1. An array of states is either empty or has an entry for
 * each image. A state that serves the whole batch is repeated. */
typedef struct {
    size_t batch_size;
    /* One whole batch after another. A gradient takes the incoming gradient and then the forward image, or
     * for a loss all the forward sources. */
    const mpsnn_image *sources;
    size_t source_count;
    /* The labels of a loss, the state of a batch normalization, or the forward states for a gradient. A
     * transposed convolution may take the state of the convolution that it reverses. */
    const mpsnn_state *source_states;
    size_t source_state_count;
    mpsnn_image *destinations; /* none for a statistics kernel */
    size_t destination_count;
    uint32_t makes_destinations; /* if set, the encode creates the destinations and writes their handles */
    mpsnn_state *destination_states;
    size_t destination_state_count;
    uint32_t makes_states; /* MPSNN_STATES_; the created states are null if the kernel has none */
    mpsnn_size reshaped;   /* for a reshape that creates its destinations; zeros keep the source's size */
    uint64_t reserved[4];
} mpsnn_kernel_arguments;

mpsnn_status mpsnn_image_kernel_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                       const mpsnn_kernel_arguments *arguments);
/* Describes the destination that an encode would create, and sets the kernel's offsets as that encode would.
 * It uses only the sources' sizes and formats, the source states, and `reshaped`. For a forward loss, this
 * function and the next two need only the first batch of sources. */
mpsnn_status mpsnn_image_kernel_destination(mpsnn_kernel kernel, const mpsnn_kernel_arguments *arguments,
                                            mpsnn_image_descriptor *descriptor);
/* Creates `destination_states` for an encode into the given destinations. `owner` decides whether they are
 * temporary, and `makes_states` is ignored. */
mpsnn_status mpsnn_image_kernel_states(mpsnn_kernel kernel, mpsnn_handle owner,
                                       const mpsnn_kernel_arguments *arguments);
/* The back end's estimate of the workspace that the encode needs. The destinations may be absent. */
mpsnn_status mpsnn_image_kernel_storage_size(mpsnn_kernel kernel, const mpsnn_kernel_arguments *arguments,
                                             uint64_t *length);

/* Waits for the kernel's committed work, and then loads one pair from its data source again. For a
 * convolution, MPSNN_GAMMA_AND_BETA means the weights and biases. This function and the next three also take
 * a kernel that belongs to a graph, and then act on that graph's copy of the layer. */
mpsnn_status mpsnn_image_kernel_reload(mpsnn_kernel kernel, uint32_t pair);
/* Encodes a copy of a weights state, or of a normalization's pair, into the kernel. */
mpsnn_status mpsnn_image_kernel_import(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                       mpsnn_state values);
/* Waits for every import into the kernel, so that an export on any queue sees the latest values. It is
 * refused if an import is uncommitted. Negative `seconds` means no limit. */
mpsnn_status mpsnn_image_kernel_wait(mpsnn_kernel kernel, double seconds);
/* Encodes a copy of a convolution's weights and biases into a new permanent state. */
mpsnn_status mpsnn_image_kernel_export(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                       mpsnn_state *values);

/* The scale kernels resize a texture or an image. `kind` is an MPSNN_SCALE_ constant. They have the writable
 * properties KERNEL_OFFSET, CLIP_RECT and EDGE_MODE. */
enum { MPSNN_SCALE_BASE = 255 }; /* a plain MPSImageScale, which cannot be encoded */
mpsnn_status mpsnn_scale_create(mpsnn_device device, uint32_t kind, mpsnn_kernel *kernel);
/* `source` and `destination` are textures or images with the same number of slices. `transform` maps the
 * source to the clip rectangle's own coordinates. If it is null, the whole source fills the clip. */
mpsnn_status mpsnn_scale_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands, mpsnn_handle source,
                                mpsnn_handle destination, const mpsnn_transform *transform);

/* ---- Matrix kernels --------------------------------------------------------------------------------- */

/* Each comment lists the operands of that kind's encode, in the order of mpsnn_matrix_operands. */
enum {
    MPSNN_MATRIX_MULTIPLICATION = 0,               /* left, right, result */
    MPSNN_MATRIX_SOFT_MAX = 1,                     /* input, result */
    MPSNN_MATRIX_LOG_SOFT_MAX = 2,                 /* likewise */
    MPSNN_MATRIX_SOFT_MAX_GRADIENT = 3,            /* gradient, forward output, result */
    MPSNN_MATRIX_LOG_SOFT_MAX_GRADIENT = 4,        /* likewise */
    MPSNN_MATRIX_NEURON = 5,                       /* input, bias, result */
    MPSNN_MATRIX_NEURON_GRADIENT = 6,              /* gradient, forward input, bias, result, bias gradient */
    MPSNN_MATRIX_FULLY_CONNECTED = 7,              /* input, weights as [input][output], bias, result */
    MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT = 8,     /* gradient, weights, result; but see `for_weights` */
    MPSNN_MATRIX_SUM = 9,                          /* mpsnn_matrix_sum_encode() */
    MPSNN_MATRIX_COPY = 10,                        /* mpsnn_matrix_copy_encode() */
    MPSNN_MATRIX_FROM_IMAGE = 11,                  /* mpsnn_image_copy_encode() */
    MPSNN_MATRIX_TO_IMAGE = 12,                    /* likewise */
    MPSNN_MATRIX_VECTOR_MULTIPLICATION = 13,       /* matrix, input vector, result vector */
    MPSNN_MATRIX_FIND_TOP_K = 14,                  /* mpsnn_matrix_top_k_encode() */
    MPSNN_MATRIX_BATCH_NORMALIZATION = 15,         /* mpsnn_matrix_normalization_encode() */
    MPSNN_MATRIX_BATCH_NORMALIZATION_GRADIENT = 16 /* likewise */
};

/* The settings that cannot change after creation. A comment names the kinds that use each field. A vector
 * multiplication uses `alpha`, `beta`, the first transposition, and the matrix's size after that. */
typedef struct {
    uint32_t kind;             /* MPSNN_MATRIX_ */
    uint64_t rows, columns;    /* multiplication: of the result; sum: of a source; copy: of each region */
    uint64_t interior_columns; /* multiplication */
    uint64_t count;            /* sum: the number of sources; top-k: the first NUMBER_OF_TOP_K_VALUES */
    uint32_t transposes[2]; /* multiplication: left, right; copy: sources, destinations; sum: entry 0 only */
    double alpha, beta;     /* multiplication; an alpha of 0 means 1 */
    uint32_t data_layout;   /* image copies */
    uint64_t reserved[4];
} mpsnn_matrix_kernel;

mpsnn_status mpsnn_matrix_kernel_create(mpsnn_device device, const mpsnn_matrix_kernel *parameters,
                                        mpsnn_kernel *kernel);
mpsnn_status mpsnn_matrix_kernel_describe(mpsnn_kernel kernel, mpsnn_matrix_kernel *parameters);
/* Sets the activation of a matrix neuron, its gradient, a batch normalization, its gradient, a fully
 * connected kernel or a sum. Only the first two accept PReLU. */
mpsnn_status mpsnn_kernel_set_neuron(mpsnn_kernel kernel, const mpsnn_neuron *neuron);
/* The pointer to the slopes is valid until the neuron is set again. */
mpsnn_status mpsnn_kernel_get_neuron(mpsnn_kernel kernel, mpsnn_neuron *neuron);

/* Both vectors are optional. An operand that the kind does not take must be null. */
typedef struct {
    mpsnn_matrix primary, secondary;
    mpsnn_vector bias;
    mpsnn_matrix result;
    mpsnn_vector bias_gradient;
    /* Makes a fully connected gradient take: gradient, forward input, result, bias gradient. */
    uint32_t for_weights;
    uint64_t reserved[4];
} mpsnn_matrix_operands;

mpsnn_status mpsnn_matrix_kernel_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                        const mpsnn_matrix_operands *operands);

/* Finds the largest values of each row, and their columns. `indices` has the type UINT32. */
mpsnn_status mpsnn_matrix_top_k_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands, mpsnn_matrix input,
                                       mpsnn_matrix indices, mpsnn_matrix values);

/* `gradient` and the last two vectors are only for the gradient kernel. The last four vectors are optional.
 */
typedef struct {
    mpsnn_matrix gradient, input, result;
    mpsnn_vector mean, variance; /* written if COMPUTE_STATISTICS is set, and otherwise read */
    mpsnn_vector gamma, beta, gamma_gradient, beta_gradient;
    uint64_t reserved[4];
} mpsnn_matrix_normalization_operands;

mpsnn_status mpsnn_matrix_normalization_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                               const mpsnn_matrix_normalization_operands *operands);

/* Each vector is optional. */
typedef struct {
    mpsnn_vector scales;  /* FLOAT32, one for each source */
    mpsnn_vector offsets; /* UINT32, a row and a column for each source */
    uint64_t start_index; /* how many sources' entries to skip in `scales` and `offsets` */
    mpsnn_vector bias;
} mpsnn_sum_vectors;

/* `vectors` may be null. */
mpsnn_status mpsnn_matrix_sum_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                     const mpsnn_matrix *sources, size_t count,
                                     const mpsnn_sum_vectors *vectors, mpsnn_matrix result);

typedef struct {
    mpsnn_matrix source, destination;
    uint32_t source_row, source_column, destination_row, destination_column;
} mpsnn_matrix_copy;

/* Each vector is optional, and has the type UINT32. */
typedef struct {
    mpsnn_vector offsets;                 /* four for each copy, which replace its own rows and columns */
    uint64_t offsets_byte_offset;         /* a multiple of 16 */
    mpsnn_vector row_order, column_order; /* where each row or column goes in the destination region */
    uint64_t row_order_start, column_order_start;
} mpsnn_copy_vectors;

/* `vectors` may be null. */
mpsnn_status mpsnn_matrix_copy_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                      const mpsnn_matrix_copy *copies, size_t count,
                                      const mpsnn_copy_vectors *vectors);

/* Copies each image to or from one row of the matrix. The kernel's kind gives the direction. */
mpsnn_status mpsnn_image_copy_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                     const mpsnn_image *images, size_t count, mpsnn_matrix matrix);

/* ---- Recurrent layers ------------------------------------------------------------------------------- */

enum { MPSNN_CELL_SINGLE_GATE = 0, MPSNN_CELL_GRU = 1, MPSNN_CELL_LSTM = 2 };

/* The weights of one gate, as data sources of convolutions. A null source means frozen zeros. */
typedef struct {
    mpsnn_data_source input_weights; /* also supplies the gate's bias and its activation */
    mpsnn_data_source recurrent_weights;
    /* An LSTM's peephole weights, or outputGateInputGateWeights in a GRU's last gate. */
    mpsnn_data_source memory_weights;
} mpsnn_rnn_gate;

typedef struct {
    uint32_t cell; /* MPSNN_CELL_ */
    uint64_t input_channels, output_channels;
    uint32_t use_layer_input_unit_transform_mode;
    uint32_t use_float32_weights; /* required for training */
    uint32_t direction;           /* MPSNN_RNN_SEQUENCE_DIRECTION_ */
    mpsnn_rnn_gate gates[4];      /* GRU: input, recurrent, output. LSTM: input, forget, cell, output */
    float gate_pnorm_value;       /* GRU; 0 means 1 */
    uint32_t flip_output_gates;   /* GRU */
    uint32_t memory_weights_are_diagonal; /* LSTM */
    mpsnn_neuron cell_to_output;          /* LSTM; usually TANH with a and b of 1 */
    uint64_t reserved[4];
} mpsnn_rnn_descriptor;

/* A training layer works on a weight list: an array of matrices that holds all its weights, or all their
 * gradients. The back end chooses the number of matrices, up to this limit, and their layout. */
#define MPSNN_RNN_MOST_WEIGHTS 64

/* Creates an inference layer from a stack of `count` descriptors. The layer keeps its own weights. */
mpsnn_status mpsnn_rnn_inference_create(mpsnn_device device, const mpsnn_rnn_descriptor *descriptors,
                                        size_t count, mpsnn_kernel *layer);
/* The same for an MPSRNNImageInferenceLayer, whose gates are convolutions. It also has the properties of an
 * image kernel with one source. */
mpsnn_status mpsnn_rnn_image_inference_create(mpsnn_device device, const mpsnn_rnn_descriptor *descriptors,
                                              size_t count, mpsnn_kernel *layer);
/* Creates a training layer, and a weight list with the values of the data sources. `capacity` must be at
 * least MPSNN_RNN_MOST_WEIGHTS. */
mpsnn_status mpsnn_rnn_training_create(mpsnn_device device, const mpsnn_rnn_descriptor *descriptor,
                                       mpsnn_matrix *weights, size_t capacity, size_t *count,
                                       mpsnn_kernel *layer);
/* A descriptor that would recreate layer `index` of the stack. You own its data sources, which are new and
 * hold the values that were loaded, not the trained ones. */
mpsnn_status mpsnn_rnn_describe(mpsnn_kernel layer, uint64_t index, mpsnn_rnn_descriptor *descriptor);

/* Creates a weight list filled with zeros. A `data_type` of 0 means the same types as the weights. */
mpsnn_status mpsnn_rnn_weights_create(mpsnn_kernel layer, mpsnn_handle owner, uint32_t data_type,
                                      mpsnn_matrix *matrices, size_t capacity, size_t *count);

typedef struct {
    uint32_t matrix_id; /* MPSNN_RNN_MATRIX_ID_ */
    mpsnn_matrix matrix;
    uint64_t row, column; /* the origin of the values in `matrix` */
    uint32_t from_weights_to_matrix;
} mpsnn_weights_copy;

/* Copies one gate's weights or biases between a weight list and a plain float32 matrix. */
mpsnn_status mpsnn_rnn_copy_weights(mpsnn_kernel layer, mpsnn_command_buffer commands,
                                    const mpsnn_matrix *weights, size_t count,
                                    const mpsnn_weights_copy *copy);

typedef struct {
    uint32_t matrix_id;     /* MPSNN_RNN_MATRIX_ID_ */
    uint64_t rows, columns; /* biases and diagonal memory weights have one row */
} mpsnn_rnn_matrix_shape;

/* Lists the matrices that mpsnn_rnn_copy_weights() can copy for a training layer, by ascending id. A capacity
 * of MPSNN_RNN_MOST_WEIGHTS is always enough. */
mpsnn_status mpsnn_rnn_matrix_shapes(mpsnn_kernel layer, mpsnn_rnn_matrix_shape *shapes, size_t capacity,
                                     size_t *count);

/* One float32 matrix for each time step, in order, with a row for each sequence of the batch. A step may not
 * have more rows than the step before it. An image layer takes images of one size instead, and no offsets. */
typedef struct {
    const mpsnn_matrix *matrices;
    size_t count;
    const uint64_t *offsets; /* in bytes, one for each step; null for none */
    size_t offset_count;
} mpsnn_sequence;

enum {
    MPSNN_RNN_FORWARD = 0,      /* either kind of layer */
    MPSNN_RNN_GRADIENT = 1,     /* a training layer */
    MPSNN_RNN_BIDIRECTIONAL = 2 /* an inference layer; it takes no offsets and no states */
};

/* An argument that the pass does not take must be empty. */
typedef struct {
    uint32_t pass;          /* MPSNN_RNN_ */
    mpsnn_sequence sources; /* the forward pass's inputs, also in a gradient pass */
    mpsnn_sequence source_gradients;
    mpsnn_sequence destinations;          /* optional in a gradient pass */
    mpsnn_sequence backward_destinations; /* ignored unless the combine mode is NONE */
    const mpsnn_matrix *weights;
    size_t weight_count;
    const mpsnn_matrix *weight_gradients; /* optional */
    size_t weight_gradient_count;
    /* One for each step; a forward pass creates them, and a gradient pass reads them. */
    mpsnn_state *training_states;
    size_t training_state_count;
    mpsnn_state recurrent_input_state; /* optional */
    /* Out: the last step's, or each step's if STORE_ALL_INTERMEDIATE_STATES is set. */
    mpsnn_state *recurrent_output_states;
    /* 0 discards them, and is the only valid count if there are no steps. */
    size_t recurrent_output_state_count;
    uint64_t reserved[4];
} mpsnn_rnn_arguments;

mpsnn_status mpsnn_rnn_encode(mpsnn_kernel layer, mpsnn_command_buffer commands,
                              const mpsnn_rnn_arguments *arguments);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
