/* libmpsnn: a flat C interface to the training API of Metal Performance Shaders.
 *
 * The same calls run on Apple's framework or on the portable engine; see mpsnn_backend().
 *
 * Handles   A handle is a checked 64-bit id, and 0 is the null handle. Every handle that a call writes to an
 *           out-parameter is yours, to be given to mpsnn_release() once. An object has one id for as long as
 *           anybody holds it, so handles can be compared. Objects keep what they depend on alive, and so
 *           does encoded work: release in any order.
 * Errors    A call returns MPSNN_OK or another status, and then leaves a message in mpsnn_last_error().
 *           A refused call changes nothing. A null, stale or wrong-kind handle is refused.
 * Pointers  A length counts bytes and a count counts elements. Nothing is kept after a call returns unless
 *           its comment says so.
 * Structs   Start every struct from zero: `mpsnn_neuron neuron = {0};`. Where a 0 would leave nothing to
 *           compute or to train, it stands for the default that the field's comment gives, or it is refused.
 *           Write MPSNN_ZERO there if you do mean 0.
 * Callbacks A callback may call this library. It returns 0, or any other value to fail the call that caused
 *           it, which then returns that same value. The library's own statuses are never negative.
 * Threads   Any thread may make any call. One graph, and one command buffer, encodes on one thread at a
 *           time; a second thread is refused, not blocked.
 */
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

/* Rises when something is added. A library serves every program built for its version or a lower one. */
#define MPSNN_ABI_VERSION 6

/* A real 0 that takes no default. It is told by its sign, which -ffast-math may drop. */
#define MPSNN_ZERO (-0.0f)

typedef int32_t mpsnn_status;
enum {
    MPSNN_OK = 0,
    MPSNN_ERROR_VALUE = 1,       /* an argument is out of range, or does not fit another */
    MPSNN_ERROR_TYPE = 2,        /* a live handle, or a property, of the wrong kind */
    MPSNN_ERROR_HANDLE = 3,      /* a null or stale handle */
    MPSNN_ERROR_STATE = 4,       /* the call is right, but not now */
    MPSNN_ERROR_MEMORY = 5,      /* an allocation failed */
    MPSNN_ERROR_BACKEND = 6,     /* the back end is missing, or failed */
    MPSNN_ERROR_UNSUPPORTED = 7, /* Apple allows it and this library does not */
    MPSNN_ERROR_TIMEOUT = 8      /* a wait ran out of time */
};

uint32_t mpsnn_abi_version(void);

/* The message of this thread's latest failure, valid until its next one. Never null. */
const char *mpsnn_last_error(void);

typedef struct {
    const char *name;     /* "metal" or "portable"; both strings live as long as the process */
    const char *reason;   /* why it was chosen */
    uint32_t is_fallback; /* this build has Metal, nobody named a back end, and Metal was unusable */
} mpsnn_backend_info;

/* The process's back end, chosen once: the one named by PYMPSNN_BACKEND, else Metal where it has a usable
 * device, else the engine. A fallback is reported once on stderr, unless this call came first. */
mpsnn_status mpsnn_backend(mpsnn_backend_info *info);

/* ---- Handles and properties ------------------------------------------------------------------------- */

typedef uint64_t mpsnn_handle;
typedef mpsnn_handle mpsnn_device, mpsnn_queue, mpsnn_command_buffer, mpsnn_inbox, mpsnn_buffer, mpsnn_image,
    mpsnn_matrix, mpsnn_vector, mpsnn_state, mpsnn_kernel, mpsnn_data_source, mpsnn_image_node,
    mpsnn_state_node, mpsnn_filter_node;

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
    MPSNN_KIND_KERNEL = 10, /* every MPSKernel: graphs, optimizers and recurrent layers too */
    MPSNN_KIND_DATA_SOURCE = 11,
    MPSNN_KIND_IMAGE_NODE = 12,
    MPSNN_KIND_STATE_NODE = 13,
    MPSNN_KIND_FILTER_NODE = 14
};

/* Makes the handle need one more release. */
mpsnn_status mpsnn_retain(mpsnn_handle handle);
/* Releasing the null handle does nothing. */
mpsnn_status mpsnn_release(mpsnn_handle handle);
/* Releases every good handle of the array, and reports the first bad one. */
mpsnn_status mpsnn_release_all(const mpsnn_handle *handles, size_t count);
/* How many objects of a kind exist, with or without a handle. For finding leaks. */
mpsnn_status mpsnn_live_objects(uint32_t kind, uint64_t *count);

/* A property has Apple's name and meaning, on each class where Apple has it. The letter is its type: u for
 * mpsnn_get_uint() (sizes, enums and booleans), r real, t tuple, s string, o object, l list. A w marks it
 * writable. */
typedef uint32_t mpsnn_property;
enum {
    /* every object */
    MPSNN_PROPERTY_KIND = 1,       /* u */
    MPSNN_PROPERTY_CLASS_NAME = 2, /* s  the name of Apple's class */
    MPSNN_PROPERTY_LABEL = 3,      /* sw */
    MPSNN_PROPERTY_DEVICE = 4,     /* o  all but nodes, data sources and inboxes */
    /* devices */
    MPSNN_PROPERTY_NAME = 100,                             /* s */
    MPSNN_PROPERTY_HAS_UNIFIED_MEMORY = 101,               /* u */
    MPSNN_PROPERTY_RECOMMENDED_MAX_WORKING_SET_SIZE = 102, /* u */
    MPSNN_PROPERTY_CURRENT_ALLOCATED_SIZE = 103,           /* u */
    MPSNN_PROPERTY_MAX_BUFFER_LENGTH = 104,                /* u */
    MPSNN_PROPERTY_IS_SUPPORTED = 105,                     /* u  whether MPS can use it */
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
    MPSNN_PROPERTY_GAMMA = 413,                       /* o  null where Apple has nil, as for the next five */
    MPSNN_PROPERTY_BETA = 414,               /* o  r on a local normalization's node, where it is writable */
    MPSNN_PROPERTY_MEAN = 415,               /* o */
    MPSNN_PROPERTY_VARIANCE = 416,           /* o */
    MPSNN_PROPERTY_GRADIENT_FOR_GAMMA = 417, /* o */
    MPSNN_PROPERTY_GRADIENT_FOR_BETA = 418,  /* o */
    MPSNN_PROPERTY_KERNEL = 419,             /* o  of a convolution's or a normalization's gradient state */
    MPSNN_PROPERTY_SAMPLE_COUNT =
        450, /* u  how many values of a channel a batch normalization's statistics cover */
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
    /* graphs */
    MPSNN_PROPERTY_FORMAT = 700,                    /* uw image nodes too */
    MPSNN_PROPERTY_IMAGE_IS_TEMPORARY = 701,        /* uw which allocator makes the result; image nodes too */
    MPSNN_PROPERTY_RESULT_IMAGE_IS_NEEDED = 702,    /* u */
    MPSNN_PROPERTY_SOURCE_IMAGE_NODES = 703,        /* l  in the order of an encode; filter nodes too */
    MPSNN_PROPERTY_SOURCE_STATE_NODES = 704,        /* l  likewise */
    MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES = 705,  /* l  in the order that an encode returns them */
    MPSNN_PROPERTY_RESULT_STATE_NODES = 706,        /* l  the exported ones, likewise */
    MPSNN_PROPERTY_OUTPUT_STATE_IS_TEMPORARY = 707, /* uw */
    MPSNN_PROPERTY_RESULTS_ARE_NEEDED = 708,        /* t  with a field for each result */
    MPSNN_PROPERTY_ALLOCATOR_CONTEXT = 709,         /* u  0 without mpsnn_set_allocator(); image nodes too */
    /* Where its random numbers stand; dropout and random kernels have both too. A graph has a seed for each
     * forward dropout node, and loads its data sources again when one changes. */
    MPSNN_PROPERTY_RANDOM_POSITION = 710, /* uw */
    MPSNN_PROPERTY_RANDOM_SEEDS = 711,    /* tw */
    /* image and state nodes */
    MPSNN_PROPERTY_PRODUCER = 800,             /* o  the filter node that it belongs to, or null */
    MPSNN_PROPERTY_EXPORT_FROM_GRAPH = 801,    /* uw */
    MPSNN_PROPERTY_SYNCHRONIZE_RESOURCE = 802, /* uw */
    MPSNN_PROPERTY_STOP_GRADIENT = 803,        /* uw */
    /* filter nodes */
    MPSNN_PROPERTY_RESULT_IMAGE = 900, /* o  graphs too */
    MPSNN_PROPERTY_RESULT_STATE = 901, /* o */
    MPSNN_PROPERTY_INPUT_LABELS = 902, /* o */
    MPSNN_PROPERTY_PADDING =
        903, /* uw a padding method, or a MPSNN_PADDING_TENSORFLOW_ preset; setting it drops a callback */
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
    MPSNN_PROPERTY_PADDING_CONTEXT = 921,       /* u  that of its callback, or 0 */
    MPSNN_PROPERTY_CALLBACK_CONTEXT = 922,      /* u  that of its factor or transform callback, or 0 */
    MPSNN_PROPERTY_FLAGS = 923,                 /* uw batch normalization */
    /* local normalizations, which also have ALPHA, BETA, KERNEL_WIDTH and KERNEL_HEIGHT, all writable */
    MPSNN_PROPERTY_DELTA = 924, /* rw r on a loss */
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
    MPSNN_PROPERTY_OPERAND = 940,                              /* u  of any gradient node; see mpsnn_node */
    /* pads, upsampling and reductions. A Gram matrix has ALPHA */
    MPSNN_PROPERTY_FILL_VALUE = 941,       /* rw */
    MPSNN_PROPERTY_SCALE_FACTOR_X = 942,   /* u */
    MPSNN_PROPERTY_SCALE_FACTOR_Y = 943,   /* u */
    MPSNN_PROPERTY_ALIGN_CORNERS = 944,    /* u */
    MPSNN_PROPERTY_CLIP_RECT_SOURCE = 945, /* tw x, y, z, width, height, depth */
    MPSNN_PROPERTY_WEIGHT = 946,           /* rw r on a loss */
    /* forward losses, which also have EPSILON */
    MPSNN_PROPERTY_LOSS_TYPE = 947,           /* u */
    MPSNN_PROPERTY_REDUCTION_TYPE = 948,      /* u */
    MPSNN_PROPERTY_NUMBER_OF_CLASSES = 949,   /* u */
    MPSNN_PROPERTY_REDUCE_ACROSS_BATCH = 950, /* u */
    MPSNN_PROPERTY_LABEL_SMOOTHING = 951,     /* r */
    /* matrix kernels, which also have BATCH_START, BATCH_SIZE, ROWS, COLUMNS, NEURON_TYPE, A, B and C */
    MPSNN_PROPERTY_SOURCE_MATRIX_ORIGIN = 1000,             /* tw every origin is a row, a column, and 0 */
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
    MPSNN_PROPERTY_MEMORY_CELL_MATRICES = 1109 /* l  likewise, and null for a layer that is no LSTM */,
    /* Image kernels. They also have the properties of their nodes, and PADDING, PADDING_CONTEXT,
     * IMAGE_IS_TEMPORARY, ALLOCATOR_CONTEXT, the window's properties, the channel counts and EPSILON, each
     * where Apple's has it, and writable where Apple's is. Signed values are two's complement. Only a padding
     * callback may change a kernel of a graph, and only an offset or an edge mode: any other write must leave
     * the value as it is. */
    MPSNN_PROPERTY_KERNEL_OFFSET = 1200,                      /* tw Apple's `offset`: x, y, z */
    MPSNN_PROPERTY_EDGE_MODE = 1201,                          /* uw */
    MPSNN_PROPERTY_KERNEL_OFFSET_X = 1202,                    /* uw a transposed convolution, or a gradient */
    MPSNN_PROPERTY_KERNEL_OFFSET_Y = 1203,                    /* uw */
    MPSNN_PROPERTY_CLIP_RECT = 1204,                          /* tw */
    MPSNN_PROPERTY_DESTINATION_FEATURE_CHANNEL_OFFSET = 1205, /* uw */
    MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET = 1206,      /* uw */
    MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT = 1207,   /* uw */
    MPSNN_PROPERTY_IS_BACKWARDS = 1208,                       /* u */
    MPSNN_PROPERTY_IS_STATE_MODIFIED = 1209,                  /* u */
    MPSNN_PROPERTY_DATA_SOURCE = 1210,                        /* o */
    MPSNN_PROPERTY_GROUPS = 1211,                             /* u */
    MPSNN_PROPERTY_SUB_PIXEL_SCALE_FACTOR = 1212,             /* u */
    MPSNN_PROPERTY_CHANNEL_MULTIPLIER = 1213,                 /* u */
    MPSNN_PROPERTY_NUMBER_OF_FEATURE_CHANNELS = 1214,         /* u */
    MPSNN_PROPERTY_SOURCE_COUNT = 1215,                       /* u */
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
    /* A binary kernel's strides have ids of their own, as in its node. For its other pairs, CLIP_RECT_SOURCE
     * among them, the plain id is the primary's, and this plus the plain id is the secondary's. Source i of a
     * multiary kernel adds i times this. Whatever else is fixed is in mpsnn_image_kernel_describe(). */
    MPSNN_PROPERTY_SECONDARY = 10000
};

mpsnn_status mpsnn_get_uint(mpsnn_handle handle, mpsnn_property property, uint64_t *value);
mpsnn_status mpsnn_set_uint(mpsnn_handle handle, mpsnn_property property, uint64_t value);
mpsnn_status mpsnn_get_real(mpsnn_handle handle, mpsnn_property property, double *value);
mpsnn_status mpsnn_set_real(mpsnn_handle handle, mpsnn_property property, double value);
/* A struct of integers, such as an MTLOrigin. `count` must be its number of fields. */
mpsnn_status mpsnn_get_tuple(mpsnn_handle handle, mpsnn_property property, uint64_t *values, size_t count);
mpsnn_status mpsnn_set_tuple(mpsnn_handle handle, mpsnn_property property, const uint64_t *values,
                             size_t count);
/* Sets `needed` to the length of the UTF-8 text with its terminator, or to 0 where Apple has nil. The text is
 * written only if it fits in `capacity`. */
mpsnn_status mpsnn_get_string(mpsnn_handle handle, mpsnn_property property, char *text, size_t capacity,
                              size_t *needed);
/* `length` leaves out any terminator. A null `text` sets nil. */
mpsnn_status mpsnn_set_string(mpsnn_handle handle, mpsnn_property property, const char *text, size_t length);
/* Gives the null handle where Apple has nil. */
mpsnn_status mpsnn_get_object(mpsnn_handle handle, mpsnn_property property, mpsnn_handle *value);
/* mpsnn_get_object() for a whole batch: `values` has `count` entries too. */
mpsnn_status mpsnn_get_object_of_each(const mpsnn_handle *handles, size_t count, mpsnn_property property,
                                      mpsnn_handle *values);
/* Sets `count`. The handles are written, and become yours, only if they all fit in `capacity`. */
mpsnn_status mpsnn_get_list(mpsnn_handle handle, mpsnn_property property, mpsnn_handle *values,
                            size_t capacity, size_t *count);

/* ---- Devices, queues and command buffers ------------------------------------------------------------ */

/* The best usable device. `options` are MPSNN_DEVICE_OPTIONS_ bits; 0 gives the system's default. */
mpsnn_status mpsnn_device_preferred(uint64_t options, mpsnn_device *device);
/* Every device of the back end, in the manner of mpsnn_get_list(). */
mpsnn_status mpsnn_device_list(mpsnn_device *devices, size_t capacity, size_t *count);

mpsnn_status mpsnn_queue_create(mpsnn_device device, mpsnn_queue *queue);

/* Like Metal's, it waits while 64 buffers of the queue are committed and unfinished. */
mpsnn_status mpsnn_command_buffer_create(mpsnn_queue queue, mpsnn_command_buffer *commands);
/* An MPSCommandBuffer: it stands for `inner`, and for each buffer that follows by commit-and-continue. */
mpsnn_status mpsnn_command_buffer_wrap(mpsnn_command_buffer inner, mpsnn_command_buffer *commands);
/* Starts the work. Buffers of one queue complete in the order of their commits. */
mpsnn_status mpsnn_command_buffer_commit(mpsnn_command_buffer commands);
/* Drops the work of an uncommitted buffer, as releasing its last handle does. It cannot be used again. */
mpsnn_status mpsnn_command_buffer_discard(mpsnn_command_buffer commands);
/* For a wrapper: commits its root and goes on with a new one, in which its temporaries remain valid. It waits
 * where mpsnn_command_buffer_create() would. */
mpsnn_status mpsnn_command_buffer_commit_and_continue(mpsnn_command_buffer commands);
/* Waits for a committed buffer and its handlers; a negative time has no limit. MPSNN_OK says that the buffer
 * has finished, and its STATUS and ERROR say how. On the engine, a thread that waits here or in
 * mpsnn_wait_readable() may do the buffer's work itself, unless the buffer has a handler or the time is 0. */
mpsnn_status mpsnn_command_buffer_wait(mpsnn_command_buffer commands, double seconds);
/* Calls `body` while other threads' commits wait, so that it can read or replace the state of one training
 * step. On this thread, mpsnn_wait_readable(), TIME_STEP and RANDOM_POSITION then go by committed work alone.
 */
typedef int32_t (*mpsnn_pause_handler)(void *context);
mpsnn_status mpsnn_with_commits_paused(mpsnn_pause_handler body, void *context);
/* A hint that the temporaries to come need this many bytes. */
mpsnn_status mpsnn_command_buffer_prefetch(mpsnn_command_buffer commands, uint64_t length);

/* Runs once, on a thread of the library, with MPSNN_OK or the reason of the buffer's failure. Calls that
 * would have to wait are refused there. If the buffer is released uncommitted, it never runs. */
typedef void (*mpsnn_completed_handler)(void *context, mpsnn_status outcome);
mpsnn_status mpsnn_command_buffer_add_handler(mpsnn_command_buffer commands, mpsnn_completed_handler handler,
                                              void *context);

/* An inbox is a queue of tokens. It brings completions to a thread of your own, where you may wait. */
mpsnn_status mpsnn_inbox_create(mpsnn_inbox *inbox);
mpsnn_status mpsnn_inbox_post(mpsnn_inbox inbox, uint64_t token);
mpsnn_status mpsnn_inbox_post_on_completion(mpsnn_inbox inbox, mpsnn_command_buffer commands, uint64_t token);
mpsnn_status mpsnn_inbox_take(mpsnn_inbox inbox, double seconds, uint64_t *token);

/* ---- Profiles --------------------------------------------------------------------------------------- */

/* All the runs of one operation at one shape. Both texts are terminated, and cut to fit. */
typedef struct {
    char name[64];   /* the class of a node or a kernel, or words such as "load images" */
    char label[128]; /* of a node, or of the gradient node whose update the work belongs to; may be empty */
    uint64_t
        shape[4]; /* of the result, up to the first 0. A node has its batch size, height, width, channels */
    uint64_t calls;
    double seconds, flops; /* of all calls. Operations count by the textbook, whatever the kernel saves */
    uint64_t reserved[4];
} mpsnn_profile_entry;

/* Starts a new profile, which times the work of every buffer that is committed until mpsnn_profile_end(). A
 * process records one at a time. On Metal these three give MPSNN_ERROR_UNSUPPORTED. */
mpsnn_status mpsnn_profile_begin(mpsnn_device device);
mpsnn_status mpsnn_profile_end(mpsnn_device device);
/* What the latest profile has so far, in the order of first runs and in the manner of mpsnn_get_list(). It
 * does not wait. */
mpsnn_status mpsnn_profile_read(mpsnn_device device, mpsnn_profile_entry *entries, size_t capacity,
                                size_t *count);

/* ---- Resources -------------------------------------------------------------------------------------- */

/* An `owner` is a device, for a permanent resource, or a command buffer, for a temporary one. A temporary
 * serves that buffer alone and the CPU cannot reach it. Its READ_COUNT starts at 1 and drops with each encode
 * that reads it; at 0 it is gone. Releasing it unread is fine. */

/* Ends the buffer's work with a download of managed resources, which spares a later read its own. */
mpsnn_status mpsnn_synchronize(mpsnn_command_buffer commands, const mpsnn_handle *resources, size_t count);
/* Waits for all committed work that writes the resources, and synchronizes those that need it, so that the
 * CPU sees the results. Refused if a writer has failed, or is uncommitted and not just an optimizer's step on
 * values or moments that exist already. A negative time has no limit. */
mpsnn_status mpsnn_wait_readable(const mpsnn_handle *resources, size_t count, double seconds);
/* Changes the read count of each distinct live temporary, and counts the distinct resources. Refused if a
 * count would fall below 0. */
mpsnn_status mpsnn_add_read_count(const mpsnn_handle *resources, size_t count, int64_t amount,
                                  size_t *distinct);

/* Copies `length` bytes, or starts from zeros if `bytes` is null. `options` are MPSNN_RESOURCE_ bits. */
mpsnn_status mpsnn_buffer_create(mpsnn_device device, const void *bytes, size_t length, uint64_t options,
                                 mpsnn_buffer *buffer);
/* The CPU's side of the buffer, valid while you hold the handle. Work sees what you wrote before its commit,
 * and you see the results of finished work. Where managed storage has two copies, each later commit that uses
 * the buffer therefore compares it, and downloads it if it writes it. The next four calls avoid that. */
mpsnn_status mpsnn_buffer_contents(mpsnn_buffer buffer, void **bytes, size_t *length);
/* The same, until a matching unmap. A mapping holds a reference to the handle. */
mpsnn_status mpsnn_buffer_map(mpsnn_buffer buffer, void **bytes, size_t *length);
mpsnn_status mpsnn_buffer_unmap(mpsnn_buffer buffer);
/* The results of finished work and your own writes, to be read before the buffer is next used. */
mpsnn_status mpsnn_buffer_peek(mpsnn_buffer buffer, const void **bytes, size_t *length);
/* Copies bytes in, and announces them. */
mpsnn_status mpsnn_buffer_write(mpsnn_buffer buffer, uint64_t offset, const void *bytes, size_t length);
/* Announces a write to the contents, so that its upload need not wait for a commit. */
mpsnn_status mpsnn_buffer_did_modify(mpsnn_buffer buffer, uint64_t offset, uint64_t length);

typedef struct {
    uint64_t width, height, channels;
} mpsnn_size;

typedef struct {
    mpsnn_size size;
    uint64_t number_of_images; /* 1, unless you batch in the old way */
    uint32_t format;           /* MPSNN_FORMAT_ */
    uint32_t storage_mode;     /* Apple's default, MPSNN_STORAGE_MODE_MANAGED, is not 0 */
    uint32_t cpu_cache_mode;
    uint32_t usage; /* MPSNN_TEXTURE_USAGE_ bits; 0 allows everything */
} mpsnn_image_descriptor;

/* Makes `count` images. Unless `bytes` is null it fills them: dense, channels last, one after another. */
mpsnn_status mpsnn_images_create(mpsnn_handle owner, const mpsnn_image_descriptor *descriptor,
                                 const void *bytes, size_t length, mpsnn_image *images, size_t count);
/* Copies out images of one size and format, in that same order. It shows finished work. */
mpsnn_status mpsnn_images_read(const mpsnn_image *images, size_t count, void *bytes, size_t length);
/* An image that shares slices of its parent. A slice is four channels, and an image starts on a new one. */
mpsnn_status mpsnn_image_view(mpsnn_image parent, uint64_t first_slice, uint64_t slice_count,
                              uint64_t channels, mpsnn_image *image);

/* A part of an image and its arrangement in your memory. All zeros mean the whole first image, dense. */
typedef struct {
    uint32_t layout; /* MPSNN_DATA_LAYOUT_ */
    uint64_t x, y, first_channel, first_image;
    uint64_t width, height, channels; /* 0 takes the rest */
    uint64_t images;                  /* 0 takes one */
    uint64_t bytes_per_column, bytes_per_row, bytes_per_image;
} mpsnn_image_part;

/* Elements have the image's own type. A read shows finished work, synchronized or not. */
mpsnn_status mpsnn_image_read(mpsnn_image image, const mpsnn_image_part *part, void *bytes, size_t length);
mpsnn_status mpsnn_image_write(mpsnn_image image, const mpsnn_image_part *part, const void *bytes,
                               size_t length);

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

/* Here the owner may also be a buffer, whose bytes from `offset` on are used. A device gives managed storage,
 * filled with zeros. */
mpsnn_status mpsnn_matrix_create(mpsnn_handle owner, uint64_t offset,
                                 const mpsnn_matrix_descriptor *descriptor, mpsnn_matrix *matrix);
mpsnn_status mpsnn_vector_create(mpsnn_handle owner, uint64_t offset,
                                 const mpsnn_vector_descriptor *descriptor, mpsnn_vector *vector);
/* The size of one element, and the row stride that Apple recommends for `columns` of them. */
mpsnn_status mpsnn_row_bytes(uint64_t columns, uint32_t data_type, uint64_t *element_bytes,
                             uint64_t *row_bytes);

/* A plain MPSState with one buffer. A temporary one may have a length of 0, and then has no buffer. */
mpsnn_status mpsnn_state_create(mpsnn_handle owner, uint64_t length, mpsnn_state *state);
/* The length of the state's resource at `index`, or 0 if that is no buffer. */
mpsnn_status mpsnn_state_buffer_size(mpsnn_state state, uint64_t index, uint64_t *length);

/* ---- Kernels ---------------------------------------------------------------------------------------- */

/* A plain MPSKernel, which has properties and nothing to encode. */
mpsnn_status mpsnn_kernel_create(mpsnn_device device, mpsnn_kernel *kernel);

enum { MPSNN_RANDOM_PHILOX = 0, MPSNN_RANDOM_MTGP32 = 1 };

typedef struct {
    uint32_t kind;                  /* MPSNN_RANDOM_ */
    uint32_t data_type;             /* UINT32 or FLOAT32 */
    uint32_t distribution;          /* MPSNN_DISTRIBUTION_ */
    float minimum, maximum;         /* both 0 are 0 and 1 if uniform, and leave a normal distribution uncut */
    float mean, standard_deviation; /* a deviation of 0 is 1 */
    uint64_t seed;
    uint64_t position; /* how many blocks of four values have been drawn already */
} mpsnn_random;

mpsnn_status mpsnn_random_create(mpsnn_device device, const mpsnn_random *parameters, mpsnn_kernel *kernel);
/* The parameters from which a new kernel would carry on where this one stands. */
mpsnn_status mpsnn_random_describe(mpsnn_kernel kernel, mpsnn_random *parameters);
/* Fills a matrix or a vector. */
mpsnn_status mpsnn_random_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                 mpsnn_handle destination);

enum { MPSNN_OPTIMIZER_GRADIENT_DESCENT = 0, MPSNN_OPTIMIZER_RMS_PROP = 1, MPSNN_OPTIMIZER_ADAM = 2 };

typedef struct {
    uint32_t kind;          /* MPSNN_OPTIMIZER_ */
    float learning_rate;    /* 0 is refused */
    float gradient_rescale; /* 0 is 1 */
    uint32_t apply_gradient_clipping;
    float gradient_clip_max, gradient_clip_min; /* with clipping, both 0 are refused */
    uint32_t regularization_type;               /* MPSNN_REGULARIZATION_ */
    float regularization_scale;
    float momentum_scale;           /* gradient descent */
    uint32_t use_nesterov_momentum; /* gradient descent */
    float epsilon;                  /* RMSProp and Adam; 0 is 1e-8 */
    double decay;                   /* RMSProp; 0 is 0.9 */
    double beta1, beta2;            /* Adam; 0 is 0.9, and 0.999 */
    uint64_t time_step;             /* Adam */
} mpsnn_optimizer;

/* The running sums that you own and the optimizer updates in place; null where there is none. Entry 0 belongs
 * to the values or weights, and entry 1 to the biases. RMSProp keeps its sum of squares in `velocity`. */
typedef struct {
    mpsnn_handle momentum[2], velocity[2], maximum_velocity[2];
} mpsnn_moments;

mpsnn_status mpsnn_optimizer_create(mpsnn_device device, const mpsnn_optimizer *parameters,
                                    mpsnn_kernel *optimizer);
/* One step, in float32. The operands are all vectors, or all matrices, or a convolution's gradient state and
 * two weights states with vectors for moments, or likewise two batch normalization states, which may be
 * one, and a state for gamma and beta. `result` may be `values`, and `moments` may be null. Where the
 * weights have moments and the biases have none, the biases are left out. */
mpsnn_status mpsnn_optimizer_encode(mpsnn_kernel optimizer, mpsnn_command_buffer commands,
                                    mpsnn_handle gradient, mpsnn_handle values, const mpsnn_moments *moments,
                                    mpsnn_handle result);

/* ---- Weights and labels ----------------------------------------------------------------------------- */

typedef struct {
    uint32_t type;       /* MPSNN_NEURON_ */
    float a, b, c;       /* all 0 are refused where they make it a constant, as for TANH */
    const float *slopes; /* PReLU alone: one for each channel */
    size_t slope_count;
} mpsnn_neuron;

typedef struct {
    uint64_t kernel_width, kernel_height;
    uint64_t stride_x, stride_y;
    uint64_t dilation_x, dilation_y; /* 1 for none */
} mpsnn_window;

typedef struct {
    mpsnn_window window;
    uint64_t input_channels, output_channels;
    uint64_t groups;                 /* 1 for none */
    mpsnn_neuron neuron;             /* fused; a convolution that has one cannot be trained */
    uint64_t is_depthwise;           /* each channel by itself: one group, and as many outputs as inputs */
    uint64_t sub_pixel_scale_factor; /* 0 or 1 for none */
    uint64_t reserved[14];
} mpsnn_convolution;

/* A null pointer is an absent array. */
typedef struct {
    const float *values;
    size_t count;
} mpsnn_floats;

/* Each array has a value for each channel. An absent gamma or variance is 1, and beta or mean 0. */
typedef struct {
    uint64_t channels;
    uint64_t groups; /* of a group normalization; else 0 */
    float epsilon;   /* Apple's default is FLT_MIN */
    mpsnn_floats gamma, beta, mean, variance;
    uint64_t reserved[4];
} mpsnn_normalization;

typedef struct {
    mpsnn_convolution convolution;
    uint32_t data_type; /* of `weights`: FLOAT32, FLOAT16, UINT8, or UINT32 for a binary convolution's bits */
    uint32_t kernel_data_type; /* what the kernel keeps: 0 is Apple's default, FLOAT16 */
    const void *weights;       /* [output channel][row][column][input channel of the group] */
    size_t weights_length;
    const float *biases; /* one for each output channel, or null */
    size_t bias_count;
    uint64_t quantization; /* MPSNN_QUANTIZATION_, for UINT8 */
    mpsnn_floats table;    /* the lowest and highest weight of each output channel, or 256 weights */
    const mpsnn_normalization
        *fused_normalization; /* optional; a layer with it, or with UINT8, cannot be trained */
    uint64_t reserved[4];
} mpsnn_weights;

typedef struct {
    void *context;
    /* Fills `weights`, whose pointers must hold until purge. It runs on the thread that creates or reloads a
     * graph, once for each node, or that creates a recurrent layer. */
    int32_t (*load)(void *context, mpsnn_weights *weights);
    /* Follows each load that succeeded. Optional. */
    int32_t (*purge)(void *context);
    /* Runs during an encode, before anything is computed, so it can only encode more work: usually an
     * optimizer. The three handles are lent, and the two states are gone when it returns. It may set `result`
     * to a weights state, which stays yours, to give the graph new weights. Optional. */
    int32_t (*update)(void *context, mpsnn_command_buffer commands, mpsnn_state gradient, mpsnn_state source,
                      mpsnn_state *result);
    /* Runs once, on any thread, when no node or graph needs the source any more. Optional. */
    void (*release)(void *context);
    /* For UPDATE_DEVICE_CPU. It runs like a completed handler, with permanent states that can be read at
     * once. Unless it clears `succeeded`, the graph loads the source again before its next encode. If it
     * fails, so does the first wait for the command buffer, or else that encode. Optional. */
    int32_t (*update_on_cpu)(void *context, mpsnn_state gradient, mpsnn_state source, uint32_t *succeeded);
    uint64_t reserved[3];
} mpsnn_data_source_callbacks;

/* Give `weights`, which are copied, or a `load` callback. Either pointer may be null. */
mpsnn_status mpsnn_data_source_create(const mpsnn_weights *weights,
                                      const mpsnn_data_source_callbacks *callbacks,
                                      mpsnn_data_source *source);

/* The weights of a source that has no load callback. The pointers hold while you hold the handle. */
mpsnn_status mpsnn_data_source_describe(mpsnn_data_source source, mpsnn_weights *weights);

enum { MPSNN_GAMMA_AND_BETA = 0, MPSNN_MEAN_AND_VARIANCE = 1 };

/* As for a convolution. A batch normalization has one state, and the others one for each image. Both arrays
 * of updates are indexed by MPSNN_GAMMA_AND_BETA and MPSNN_MEAN_AND_VARIANCE, and the second is for batches
 * only. */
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

/* A data source for any of the three normalizations, in the manner of the two functions above. */
mpsnn_status mpsnn_normalization_source_create(const mpsnn_normalization *values,
                                               const mpsnn_normalization_callbacks *callbacks,
                                               mpsnn_data_source *source);
mpsnn_status mpsnn_normalization_source_describe(mpsnn_data_source source, mpsnn_normalization *values);

/* Gives a source one set of values, where Apple's graphs and kernels each keep their own. Call it before you
 * make nodes or kernels from the source, and again whenever you replace its values. From then on:
 *
 * - Every graph, image kernel and recurrent inference layer takes changed values at its next encode.
 * - If a graph trains the source in several nodes, it calls `update` once, with the sum of their gradients.
 * It updates the statistics once for each node, in the order in which the nodes were made.
 * - Without an `update_on_cpu`, the style UPDATE_DEVICE_CPU calls `update`.
 * - A batch normalization with default flags uses the batch's statistics only in a graph that updates it.
 *
 * `values` is a permanent state with the weights and biases, or gamma and beta, and `statistics` one with the
 * mean and the variance. Work that writes them counts as a change. Where one is null, the values come from
 * `load`. */
mpsnn_status mpsnn_data_source_share(mpsnn_data_source source, mpsnn_state values, mpsnn_state statistics);

/* A new source, without callbacks, that has what `source` gives now. Quantized weights and a fused
 * normalization come out as plain float32. */
mpsnn_status mpsnn_data_source_snapshot(mpsnn_data_source source, mpsnn_data_source *snapshot);

/* What a normalization's update returns: with new buffers of zeros, or over whole buffers of yours. `pair` is
 * MPSNN_GAMMA_AND_BETA or MPSNN_MEAN_AND_VARIANCE. */
mpsnn_status mpsnn_normalization_state_create(uint32_t pair, mpsnn_handle owner, uint64_t channels,
                                              mpsnn_state *state);
mpsnn_status mpsnn_normalization_state_wrap(uint32_t pair, mpsnn_buffer first, mpsnn_buffer second,
                                            mpsnn_state *state);
/* Makes a batch normalization's state as it was before any batch: no statistics, and no gradients. */
mpsnn_status mpsnn_normalization_state_reset(mpsnn_state state);
/* Sets `length`, and copies a dropout state's mask if it fits in `capacity`. It neither waits nor
 * synchronizes. The engine's is float32, channels last, with 1 for a kept value and without the axes that
 * share the mask. */
mpsnn_status mpsnn_dropout_state_mask(mpsnn_state state, void *bytes, size_t capacity, size_t *length);

/* An MPSCNNConvolutionWeightsAndBiasesState with new float32 buffers. */
mpsnn_status mpsnn_weights_state_create(mpsnn_handle owner, const mpsnn_convolution *convolution,
                                        mpsnn_state *state);
/* The same over your buffers. `biases` may be null. Without `convolution`, the buffers are used whole. */
mpsnn_status mpsnn_weights_state_wrap(mpsnn_buffer weights, uint64_t weights_offset, mpsnn_buffer biases,
                                      uint64_t biases_offset, const mpsnn_convolution *convolution,
                                      mpsnn_state *state);

typedef struct {
    mpsnn_size size; /* of one image's worth */
    uint32_t layout; /* MPSNN_DATA_LAYOUT_ */
    const float *values;
    size_t value_count;
} mpsnn_loss_data;

/* Makes `count` MPSCNNLossLabels from dense values, one after another. `weights` may be null. A null
 * `loss_size` is 1 x 1 x 1. */
mpsnn_status mpsnn_labels_create(mpsnn_device device, const mpsnn_size *loss_size,
                                 const mpsnn_loss_data *labels, const mpsnn_loss_data *weights,
                                 mpsnn_state *states, size_t count);
/* The same over permanent images, which are read when the loss runs. */
mpsnn_status mpsnn_labels_wrap(mpsnn_device device, const mpsnn_size *loss_size, mpsnn_image labels,
                               mpsnn_image weights, mpsnn_state *state);

/* ---- Nodes ------------------------------------------------------------------------------------------ */

/* An input of a graph. */
mpsnn_status mpsnn_image_node_create(mpsnn_image_node *node);

/* Each constructor below makes a family's forward node if `gradient` is null, and else its gradient node. */
typedef struct {
    mpsnn_image_node source_gradient;
    mpsnn_state_node state; /* the forward node's RESULT_STATE */
} mpsnn_gradient_inputs;

enum {
    MPSNN_CONVOLUTION_PLAIN = 0,
    MPSNN_CONVOLUTION_FULLY_CONNECTED = 1,
    MPSNN_CONVOLUTION_TRANSPOSE = 2,
    MPSNN_CONVOLUTION_BINARY = 3, /* the last two need mpsnn_node_create() */
    MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED = 4
};

/* A gradient node with null `weights` uses the forward node's. */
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

/* Values of the PADDING property for MPSNNDefaultPadding's two presets, which also repeat edge pixels. */
enum { MPSNN_PADDING_TENSORFLOW_SAME = 0x401C, MPSNN_PADDING_TENSORFLOW_VALID_ONLY = 0x400D };

mpsnn_status mpsnn_pooling_node_create(uint32_t kind, mpsnn_image_node source, const mpsnn_window *window,
                                       const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node);

typedef struct {
    float keep_probability;
    uint64_t seed;
    mpsnn_size mask_stride; /* on each axis 1, or 0 to share the mask along it; all 0 are refused */
} mpsnn_dropout;

mpsnn_status mpsnn_dropout_node_create(mpsnn_image_node source, const mpsnn_dropout *dropout,
                                       const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node);

enum { MPSNN_SOFT_MAX_PLAIN = 0, MPSNN_SOFT_MAX_LOG = 1 };

/* The `source` of a gradient node is the forward node's result. */
mpsnn_status mpsnn_soft_max_node_create(uint32_t kind, mpsnn_image_node source,
                                        const mpsnn_gradient_inputs *gradient, mpsnn_filter_node *node);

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
    float weight;   /* 0 is 1 */
    uint32_t given; /* MPSNN_GIVEN_ bits for the fields below; the others take Apple's defaults */
    float label_smoothing, epsilon, delta;
    uint64_t number_of_classes;
} mpsnn_loss;

/* Its result image is the gradient. The loss goes to the LOSS_IMAGE of the labels that an encode is given. */
mpsnn_status mpsnn_loss_node_create(mpsnn_image_node source, const mpsnn_loss *loss, mpsnn_filter_node *node);

/* Every family, for mpsnn_node_create(). Beside each are its kinds, and its member of mpsnn_node_parameters.
 */
typedef uint32_t mpsnn_family;
enum {
    MPSNN_FAMILY_CONVOLUTION = 0,          /* MPSNN_CONVOLUTION_; binary, for those kinds */
    MPSNN_FAMILY_NEURON = 1,               /* MPSNN_NEURON_; neuron */
    MPSNN_FAMILY_POOLING = 2,              /* MPSNN_POOLING_; pooling */
    MPSNN_FAMILY_DROPOUT = 3,              /* dropout */
    MPSNN_FAMILY_SOFT_MAX = 4,             /* MPSNN_SOFT_MAX_ */
    MPSNN_FAMILY_LOSS = 5,                 /* loss */
    MPSNN_FAMILY_YOLO_LOSS = 6,            /* yolo */
    MPSNN_FAMILY_FORWARD_LOSS = 7,         /* loss */
    MPSNN_FAMILY_INITIAL_GRADIENT = 8,     /* none */
    MPSNN_FAMILY_NORMALIZATION = 9,        /* MPSNN_NORMALIZATION_; flags, for a batch */
    MPSNN_FAMILY_LOCAL_NORMALIZATION = 10, /* MPSNN_LOCAL_; local */
    MPSNN_FAMILY_ARITHMETIC = 11,          /* MPSNN_ARITHMETIC_; arithmetic */
    MPSNN_FAMILY_CONCATENATION = 12,       /* none */
    MPSNN_FAMILY_RESHAPE = 13,             /* size */
    MPSNN_FAMILY_PAD = 14,                 /* pad */
    MPSNN_FAMILY_UPSAMPLING = 15,          /* MPSNN_UPSAMPLING_; upsampling */
    MPSNN_FAMILY_SCALE = 16,               /* MPSNN_SCALE_; size, whose channels are ignored */
    MPSNN_FAMILY_REDUCTION = 17,           /* an MPSNN_REDUCE_ operation plus an axis; reduction */
    MPSNN_FAMILY_GRAM_MATRIX = 18,         /* alpha */
    /* These have no nodes: see mpsnn_image_kernel_create(). */
    MPSNN_FAMILY_BASE = 19,        /* MPSNN_BASE_; source_count if multiary, and pooling for a pooling */
    MPSNN_FAMILY_SLICE = 20,       /* none */
    MPSNN_FAMILY_RESIZE = 21,      /* MPSNN_RESIZE_; resize */
    MPSNN_FAMILY_GRID_SAMPLE = 22, /* flags, which are MPSNN_GRID_ */
    MPSNN_FAMILY_WEIGHTED_REDUCTION = 23, /* MPSNN_WEIGHTED_; pair, whose windows are ignored */
    MPSNN_FAMILY_CORRELATION = 24,        /* pair */
    MPSNN_FAMILY_STATISTICS = 25          /* none; of a batch normalization */
};

/* Apple's base classes, which have properties and nothing to encode. As gradients, the first is
 * MPSCNNGradientKernel and the last MPSCNNPoolingGradient. */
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
    MPSNN_REDUCE_ROW = 0, /* to a width of 1 */
    MPSNN_REDUCE_COLUMN = 1,
    MPSNN_REDUCE_CHANNELS = 2,
    MPSNN_REDUCE_SPATIAL = 3, /* the mean only */
    MPSNN_REDUCE_AXIS_MASK = 3,
    MPSNN_REDUCE_MIN = 0,
    MPSNN_REDUCE_MAX = 4,
    MPSNN_REDUCE_MEAN = 8,
    MPSNN_REDUCE_SUM = 12,
    MPSNN_REDUCE_ARGUMENT_MIN = 16, /* over channels only, as is the next */
    MPSNN_REDUCE_ARGUMENT_MAX = 20
};

typedef struct {
    uint32_t type, flags; /* MPSNN_BINARY_CONVOLUTION_TYPE_ and _FLAGS_ */
    uint32_t has_terms;   /* the node's arrays replace `scale` and the data source's biases */
    float scale;          /* 0 is 1 */
} mpsnn_binary_convolution;

/* The places of its terms in the node's arrays. */
enum { MPSNN_OUTPUT_BIASES = 0, MPSNN_OUTPUT_SCALES = 1, MPSNN_INPUT_BIASES = 2, MPSNN_INPUT_SCALES = 3 };

/* The node's first array has the width and the height of each anchor. */
typedef struct {
    mpsnn_loss xy, wh, confidence, classes; /* their reductions are ignored */
    uint32_t reduction, reduce_across_batch, rescore;
    float scale_xy, scale_wh, scale_no_object, scale_object, scale_class; /* 0 is 10, 10, 5, 100 and 2 */
    float min_iou_for_object_presence, max_iou_for_object_absence;        /* 0 is 0.7, and 0.3 */
} mpsnn_yolo;

typedef struct {
    uint64_t kernel_width, kernel_height; /* square; across channels, the width alone */
    float alpha, beta, delta;             /* 0 is 1, 5 and 1, or in a local contrast 1, 0.5 and 1 / 1024 */
    float p0, pm, ps;                     /* local contrast; a p0 or a ps of 0 is 1 */
} mpsnn_local_normalization;

typedef struct {
    float primary_scale, secondary_scale, bias; /* a scale of 0 is 1; a comparison ignores them */
    float minimum_value, maximum_value;         /* both 0 are infinite */
    /* On each axis 1, or 0 to repeat the first element. If all six are 0, they are 1. */
    mpsnn_size primary_stride, secondary_stride;
    uint32_t comparison_type;
} mpsnn_arithmetic;

/* A kernel's first array may have a fill value for each channel. */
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
    uint64_t clip_rect_source[6]; /* as the property; sizes of UINT64_MAX take the rest */
    float weight;                 /* of a sum over channels; 0 is 1 */
} mpsnn_reduction;

/* With regions, the first array has x, y, width and height for each, as fractions of the source. */
typedef struct {
    uint64_t width, height;
    uint32_t align_corners; /* without regions */
} mpsnn_resize;

typedef struct {
    uint64_t clip_rect_source[2][6]; /* of the primary and the secondary, as in mpsnn_reduction */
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
    float alpha; /* 0 is 1 */
    uint64_t source_count;
    mpsnn_resize resize;
    mpsnn_pair pair;
} mpsnn_node_parameters;

/* A gradient node takes the parameters of its forward node, except for these. Of pooling, dropout and
 * upsampling they must be given, and agree, but for the seed and align_corners. Of a neuron, arithmetic, a
 * local normalization, a Gram matrix and a forward loss they are its own, so start from the forward node's.
 * A window's size must agree, and so must a loss's type and reduction. With a state, the forward node's
 * settings win in a loss and a Gram matrix.
 */
typedef struct {
    mpsnn_family family;
    uint32_t kind;
    mpsnn_node_parameters parameters;
    mpsnn_floats arrays[4];
    mpsnn_data_source weights; /* convolutions and normalizations; a gradient node may leave it null */
    uint32_t is_gradient;
    /* For which of the forward node's sources the gradient is. In a concatenation it may be UINT32_MAX, for
     * the first one that is the node's own forward image. */
    uint32_t operand;
    /* The forward node's RESULT_STATE, which only a loss gradient may leave null. A forward transposed
     * convolution may give that of a convolution, to get the size of its source. */
    mpsnn_state_node state;
    /* No parameter takes a default for being 0. A description that the library gives has it set. */
    uint64_t keeps_zeros;
    uint64_t reserved[7];
} mpsnn_node;

/* Arithmetic has two sources, a concatenation any number, and a forward loss a prediction, labels and
 * optional weights. A gradient node has the incoming gradient and then a forward image, or all those of a
 * loss. For a product that image is the other factor, though either source of the forward node will do. */
mpsnn_status mpsnn_node_create(const mpsnn_node *description, const mpsnn_image_node *sources, size_t count,
                               mpsnn_filter_node *node);
/* What would make the node again, with its SOURCE_IMAGE_NODES. The two handles are yours, and the pointers
 * hold while you hold the node. */
mpsnn_status mpsnn_node_describe(mpsnn_filter_node node, mpsnn_node *description);

/* The next four kinds of callback run at the start of each encode, on its thread, and are lent their handles.
 * An image that the graph has yet to compute comes as a spent temporary, which has only its size and format.
 * A graph copies the function and the context, so both must last as long as it does. A null function removes
 * one. */

/* Gets the first image of each source, and the size and offset that `method` suggests. It may change the
 * descriptor's width, height and format, and in a convolution or a pooling also the kernel's offsets and edge
 * mode. */
typedef int32_t (*mpsnn_padding_callback)(void *context, const mpsnn_image *sources, size_t count,
                                          mpsnn_kernel kernel, mpsnn_image_descriptor *descriptor);
/* `method` has the CUSTOM bit. `node` may be an image kernel. */
mpsnn_status mpsnn_node_set_padding_callback(mpsnn_filter_node node, uint64_t method,
                                             mpsnn_padding_callback function, void *context);

/* Gives a forward loss or a loss gradient its weight, or a Gram matrix its alpha, for the whole batch. */
typedef int32_t (*mpsnn_factor_callback)(void *context, mpsnn_image source, mpsnn_image destination,
                                         float *value);
mpsnn_status mpsnn_node_set_factor_callback(mpsnn_filter_node node, mpsnn_factor_callback function,
                                            void *context);

/* A point of the source goes to scale * point + translation in the result. */
typedef struct {
    double scale_x, scale_y, translate_x, translate_y;
} mpsnn_transform;

/* Runs for each image of a scale node's batch. */
typedef int32_t (*mpsnn_transform_callback)(void *context, mpsnn_image source, mpsnn_transform *transform);
mpsnn_status mpsnn_node_set_transform_callback(mpsnn_filter_node node, mpsnn_transform_callback function,
                                               void *context);

/* Sets `count` distinct images of the descriptor's size and format, whose handles stay yours. */
typedef int32_t (*mpsnn_allocator)(void *context, mpsnn_command_buffer commands,
                                   const mpsnn_image_descriptor *descriptor, mpsnn_kernel kernel,
                                   mpsnn_image *images, size_t count);
/* For the result of a graph or an image kernel, or for an image node that is exported. Setting
 * IMAGE_IS_TEMPORARY removes it. */
mpsnn_status mpsnn_set_allocator(mpsnn_handle graph_or_node, mpsnn_allocator function, void *context);

/* The gradient node of `forward`, with its source, state and settings wired in. That of a forward loss is for
 * the prediction. Arithmetic and concatenations need the next function. */
mpsnn_status mpsnn_node_gradient(mpsnn_filter_node forward, mpsnn_image_node source_gradient,
                                 mpsnn_filter_node *node);
/* One for each source but a loss's weights, returned as by mpsnn_get_list(). */
mpsnn_status mpsnn_node_gradients(mpsnn_filter_node forward, mpsnn_image_node source_gradient,
                                  mpsnn_filter_node *nodes, size_t capacity, size_t *count);

/* Sees each new node before the next is made. The handles are lent. `forward` is null for an addition, which
 * joins the gradients of an image that has several readers. */
typedef int32_t (*mpsnn_gradient_handler)(void *context, mpsnn_filter_node gradient,
                                          mpsnn_filter_node forward, mpsnn_image_node forward_source,
                                          mpsnn_image_node source_gradient);

/* Builds the backward pass from `last` to the inputs. A null `source_gradient` is the node's own result, and
 * `handler` may be null. The final nodes are returned as by mpsnn_get_list(): if they do not fit, nothing is
 * built and `count` says how many there would be. */
mpsnn_status mpsnn_node_training_graph(mpsnn_filter_node last, mpsnn_image_node source_gradient,
                                       mpsnn_gradient_handler handler, void *context, mpsnn_filter_node *ends,
                                       size_t capacity, size_t *count);

/* The constructors' own checks, for bindings whose descriptors report a mistake where it is made. */
mpsnn_status mpsnn_check_padding_method(uint64_t method);
mpsnn_status mpsnn_check_neuron(const mpsnn_neuron *neuron);
mpsnn_status mpsnn_check_convolution(const mpsnn_convolution *convolution);
mpsnn_status mpsnn_check_loss(const mpsnn_loss *loss);
mpsnn_status mpsnn_check_loss_data(const mpsnn_loss_data *data);

/* ---- Graphs ----------------------------------------------------------------------------------------- */

/* Copies the settings and the weights of every node that the results depend on. `needed` has `count` entries
 * too, or is null if all are; an unneeded result is not returned, but its weights are still trained. */
mpsnn_status mpsnn_graph_create(mpsnn_device device, const mpsnn_image_node *results, const uint8_t *needed,
                                size_t count, mpsnn_kernel *graph);
/* Waits for the graph's committed work, then loads all its weights again. */
mpsnn_status mpsnn_graph_reload(mpsnn_kernel graph);

/* The results of new nodes that have the graph's own settings, data sources and callbacks, returned as by
 * mpsnn_get_list(). A graph of them takes and returns everything in the same order. */
mpsnn_status mpsnn_graph_copy_nodes(mpsnn_kernel graph, mpsnn_image_node *results, size_t capacity,
                                    size_t *count);

typedef struct {
    mpsnn_size size;
    uint32_t format; /* MPSNN_FORMAT_, and never NONE */
} mpsnn_image_shape;

/* Infers the shape of every filter node's result from the shapes of the source images, without an encode.
 * `sources` follows MPSNN_PROPERTY_SOURCE_IMAGE_NODES. The nodes are listed depth first from the graph's
 * results, left to right, each after the nodes whose images and state it reads; a sole result therefore comes
 * last. Sets `count`, and writes `shapes` only if they all fit in `capacity`. Padding callbacks run, and get
 * images that have no contents. */
mpsnn_status mpsnn_graph_shapes(mpsnn_kernel graph, const mpsnn_image_shape *sources, size_t source_count,
                                mpsnn_image_shape *shapes, size_t capacity, size_t *count);

/* Each array holds one whole batch after another, in the order of the graph's _NODES lists. */
typedef struct {
    size_t batch_size;
    const mpsnn_image *source_images;
    size_t source_image_count;
    const mpsnn_state *source_states;
    size_t source_state_count;
    mpsnn_image *results; /* out: one batch if the result is needed; a count of 0 drops it */
    size_t result_count;
    mpsnn_image *intermediate_images; /* out; a count of 0 drops them */
    size_t intermediate_image_count;
    mpsnn_state
        *destination_states; /* out, likewise. A state that serves a whole batch is listed for each image */
    size_t destination_state_count;
    uint64_t reserved[2];
} mpsnn_graph_arguments;

/* If an update callback fails, the rest is encoded without updates: discard the command buffer to
 * leave the weights as they were. A graph that updates on the CPU first waits for its last encode to
 * complete. */
mpsnn_status mpsnn_graph_encode(mpsnn_kernel graph, mpsnn_command_buffer commands,
                                const mpsnn_graph_arguments *arguments);

/* ---- Image kernels ---------------------------------------------------------------------------------- */

typedef struct {
    /* As for a node, with a null state. Concatenation, scaling and a division's gradient have no kernel. A
     * batch normalization ignores its flags. Only the gradient of a convolution has weights. A gradient whose
     * Apple constructor takes no parameters ignores them, and uses those in the forward kernel's state. */
    mpsnn_node operation;
    mpsnn_neuron fused_neuron;    /* a batch normalization, its gradient and that of its statistics */
    uint32_t is_deprecated_class; /* a neuron is then an MPSCNNNeuronReLU, or such, and not an MPSCNNNeuron */
    uint64_t reserved[8];
} mpsnn_image_kernel;

/* It loads any weights now. */
mpsnn_status mpsnn_image_kernel_create(mpsnn_device device, const mpsnn_image_kernel *description,
                                       mpsnn_kernel *kernel);
/* What would make it again as it is now, but for the properties that no parameter holds. The data source is
 * yours, and the pointers hold while you hold the kernel. */
mpsnn_status mpsnn_image_kernel_describe(mpsnn_kernel kernel, mpsnn_image_kernel *description);

enum { MPSNN_STATES_GIVEN = 0, MPSNN_STATES_PERMANENT = 1, MPSNN_STATES_TEMPORARY = 2 };

/* Apple's forms for one image are batches of 1. An array of states is empty, or has one for each image, in
 * which a state that serves a whole batch is repeated. */
typedef struct {
    size_t batch_size;
    /* One whole batch after another. A gradient has the incoming gradient and then the forward image, or all
     * those of a forward loss. */
    const mpsnn_image *sources;
    size_t source_count;
    /* The labels of a loss, the state of a batch normalization, what a forward kernel left for a gradient, or
     * for a transposed convolution the state of the convolution that it undoes. */
    const mpsnn_state *source_states;
    size_t source_state_count;
    mpsnn_image *destinations; /* none for statistics */
    size_t destination_count;
    uint32_t makes_destinations; /* they are then out, by the padding and the allocator */
    mpsnn_state *destination_states;
    size_t destination_state_count;
    uint32_t makes_states; /* MPSNN_STATES_; those that it makes are null if the kernel has none */
    mpsnn_size reshaped;   /* for a reshape that makes its destinations; zeros keep the source's size */
    uint64_t reserved[4];
} mpsnn_kernel_arguments;

mpsnn_status mpsnn_image_kernel_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                       const mpsnn_kernel_arguments *arguments);
/* The destination that an encode would make. Like that encode it sets the kernel's offsets. It looks only at
 * the sizes and formats of the sources, at their states, and at `reshaped`. Of a forward loss it needs just
 * the first batch, as do the next two functions. */
mpsnn_status mpsnn_image_kernel_destination(mpsnn_kernel kernel, const mpsnn_kernel_arguments *arguments,
                                            mpsnn_image_descriptor *descriptor);
/* Fills `destination_states` for an encode into the given destinations. `owner` says which kind, and
 * `makes_states` is ignored. */
mpsnn_status mpsnn_image_kernel_states(mpsnn_kernel kernel, mpsnn_handle owner,
                                       const mpsnn_kernel_arguments *arguments);
/* The back end's estimate of the memory that the encode needs for itself. The destinations may be absent. */
mpsnn_status mpsnn_image_kernel_storage_size(mpsnn_kernel kernel, const mpsnn_kernel_arguments *arguments,
                                             uint64_t *length);

/* Waits for the kernel's committed work, then loads its data source again. `pair` is MPSNN_GAMMA_AND_BETA,
 * which also means a convolution's weights and biases, or MPSNN_MEAN_AND_VARIANCE. */
mpsnn_status mpsnn_image_kernel_reload(mpsnn_kernel kernel, uint32_t pair);
/* Encodes the copy of a weights state, or of a normalization's pair, into the kernel. */
mpsnn_status mpsnn_image_kernel_import(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                       mpsnn_state values);
/* Waits for every import into the kernel, so that an export on any queue has the latest values. Refused if
 * one is uncommitted. A negative time has no limit. */
mpsnn_status mpsnn_image_kernel_wait(mpsnn_kernel kernel, double seconds);
/* Encodes the copy of a convolution's weights and biases into a new, permanent state. */
mpsnn_status mpsnn_image_kernel_export(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                       mpsnn_state *values);

/* ---- Matrix kernels --------------------------------------------------------------------------------- */

/* Beside each kind are the operands of its encode, in the order of mpsnn_matrix_operands. */
enum {
    MPSNN_MATRIX_MULTIPLICATION = 0,           /* left, right, result */
    MPSNN_MATRIX_SOFT_MAX = 1,                 /* input, result */
    MPSNN_MATRIX_LOG_SOFT_MAX = 2,             /* likewise */
    MPSNN_MATRIX_SOFT_MAX_GRADIENT = 3,        /* gradient, forward output, result */
    MPSNN_MATRIX_LOG_SOFT_MAX_GRADIENT = 4,    /* likewise */
    MPSNN_MATRIX_NEURON = 5,                   /* input, bias, result */
    MPSNN_MATRIX_NEURON_GRADIENT = 6,          /* gradient, forward input, bias, result, bias gradient */
    MPSNN_MATRIX_FULLY_CONNECTED = 7,          /* input, weights as [input][output], bias, result */
    MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT = 8, /* gradient, weights, result; or see `for_weights` */
    MPSNN_MATRIX_SUM = 9,                      /* mpsnn_matrix_sum_encode() */
    MPSNN_MATRIX_COPY = 10,                    /* mpsnn_matrix_copy_encode() */
    MPSNN_MATRIX_FROM_IMAGE = 11,              /* mpsnn_image_copy_encode() */
    MPSNN_MATRIX_TO_IMAGE = 12                 /* likewise */
};

/* What is fixed when a kernel is made. A kind ignores the fields that do not name it. */
typedef struct {
    uint32_t kind;             /* MPSNN_MATRIX_ */
    uint64_t rows, columns;    /* multiplication: of the result; sum: of a source; copy: of each window */
    uint64_t interior_columns; /* multiplication */
    uint64_t count;            /* sum: how many sources */
    uint32_t transposes[2];    /* multiplication: left, right; copy: sources, destinations; sum: the first */
    double alpha, beta;        /* multiplication; an alpha of 0 is 1 */
    uint32_t data_layout;      /* image copies */
    uint64_t reserved[4];
} mpsnn_matrix_kernel;

mpsnn_status mpsnn_matrix_kernel_create(mpsnn_device device, const mpsnn_matrix_kernel *parameters,
                                        mpsnn_kernel *kernel);
mpsnn_status mpsnn_matrix_kernel_describe(mpsnn_kernel kernel, mpsnn_matrix_kernel *parameters);
/* For the neuron kernels, the fully connected kernel and the sum. Only the first two take PReLU. */
mpsnn_status mpsnn_kernel_set_neuron(mpsnn_kernel kernel, const mpsnn_neuron *neuron);
/* The slopes hold until the neuron is set again. */
mpsnn_status mpsnn_kernel_get_neuron(mpsnn_kernel kernel, mpsnn_neuron *neuron);

/* Both vectors are optional, and what a kind does not take must be null. */
typedef struct {
    mpsnn_matrix primary, secondary;
    mpsnn_vector bias;
    mpsnn_matrix result;
    mpsnn_vector bias_gradient;
    uint32_t for_weights; /* fully connected gradient: gradient, forward input, result, bias gradient */
    uint64_t reserved[4];
} mpsnn_matrix_operands;

mpsnn_status mpsnn_matrix_kernel_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                        const mpsnn_matrix_operands *operands);

/* Each vector is optional. */
typedef struct {
    mpsnn_vector scales;  /* FLOAT32, one for each source */
    mpsnn_vector offsets; /* UINT32, a row and a column for each source */
    uint64_t start_index; /* how many sources' worth of both to skip */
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

/* Each vector is optional, and UINT32. */
typedef struct {
    mpsnn_vector offsets;                 /* four for each copy, which replace its own */
    uint64_t offsets_byte_offset;         /* a multiple of 16 */
    mpsnn_vector row_order, column_order; /* where in the destination's window each row or column goes */
    uint64_t row_order_start, column_order_start;
} mpsnn_copy_vectors;

/* `vectors` may be null. */
mpsnn_status mpsnn_matrix_copy_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                      const mpsnn_matrix_copy *copies, size_t count,
                                      const mpsnn_copy_vectors *vectors);

/* Copies between images and rows of a matrix, in the kernel's direction. */
mpsnn_status mpsnn_image_copy_encode(mpsnn_kernel kernel, mpsnn_command_buffer commands,
                                     const mpsnn_image *images, size_t count, mpsnn_matrix matrix);

/* ---- Recurrent layers ------------------------------------------------------------------------------- */

enum { MPSNN_CELL_SINGLE_GATE = 0, MPSNN_CELL_GRU = 1, MPSNN_CELL_LSTM = 2 };

/* Sources of 1 x 1 convolutions. A null one stands for zeros, and is never trained. */
typedef struct {
    mpsnn_data_source input_weights; /* it also gives the gate its bias and its neuron */
    mpsnn_data_source recurrent_weights;
    mpsnn_data_source
        memory_weights; /* an LSTM's peephole, or outputGateInputGateWeights in a GRU's last gate */
} mpsnn_rnn_gate;

typedef struct {
    uint32_t cell; /* MPSNN_CELL_ */
    uint64_t input_channels, output_channels;
    uint32_t use_layer_input_unit_transform_mode;
    uint32_t use_float32_weights; /* training needs it */
    uint32_t direction;           /* MPSNN_RNN_SEQUENCE_DIRECTION_ */
    mpsnn_rnn_gate gates[4];      /* GRU: input, recurrent, output. LSTM: input, forget, cell, output */
    float gate_pnorm_value;       /* GRU; 0 is 1 */
    uint32_t flip_output_gates;   /* GRU */
    uint32_t memory_weights_are_diagonal; /* LSTM */
    mpsnn_neuron cell_to_output;          /* LSTM; usually TANH with a and b of 1 */
    uint64_t reserved[4];
} mpsnn_rnn_descriptor;

/* No set of weights has more matrices than this. How many it has, and their layout, is up to the back end. */
#define MPSNN_RNN_MOST_WEIGHTS 64

/* A stack of `count` layers, which keeps its weights. */
mpsnn_status mpsnn_rnn_inference_create(mpsnn_device device, const mpsnn_rnn_descriptor *descriptors,
                                        size_t count, mpsnn_kernel *layer);
/* A layer, and a set of weights with the values of the data sources. `capacity` must be at least
 * MPSNN_RNN_MOST_WEIGHTS. */
mpsnn_status mpsnn_rnn_training_create(mpsnn_device device, const mpsnn_rnn_descriptor *descriptor,
                                       mpsnn_matrix *weights, size_t capacity, size_t *count,
                                       mpsnn_kernel *layer);
/* The descriptor that makes layer `index` again. Its data sources are new, yours, and have the values that
 * were first read. */
mpsnn_status mpsnn_rnn_describe(mpsnn_kernel layer, uint64_t index, mpsnn_rnn_descriptor *descriptor);

/* A set of zeros, returned as by mpsnn_get_list(). A `data_type` of 0 gives the types of the weights. */
mpsnn_status mpsnn_rnn_weights_create(mpsnn_kernel layer, mpsnn_handle owner, uint32_t data_type,
                                      mpsnn_matrix *matrices, size_t capacity, size_t *count);

typedef struct {
    uint32_t matrix_id; /* MPSNN_RNN_MATRIX_ID_ */
    mpsnn_matrix matrix;
    uint64_t row, column; /* where in `matrix` the values lie */
    uint32_t from_weights_to_matrix;
} mpsnn_weights_copy;

/* Copies between a set, of weights or of their gradients, and a plain float32 matrix. */
mpsnn_status mpsnn_rnn_copy_weights(mpsnn_kernel layer, mpsnn_command_buffer commands,
                                    const mpsnn_matrix *weights, size_t count,
                                    const mpsnn_weights_copy *copy);

typedef struct {
    uint32_t matrix_id;     /* MPSNN_RNN_MATRIX_ID_ */
    uint64_t rows, columns; /* biases and diagonal memory weights have one row */
} mpsnn_rnn_matrix_shape;

/* Lists the matrices that mpsnn_rnn_copy_weights() can copy for a training layer, by ascending id. Sets
 * `count`, and writes `shapes` only if they all fit in `capacity`, for which MPSNN_RNN_MOST_WEIGHTS is
 * enough. */
mpsnn_status mpsnn_rnn_matrix_shapes(mpsnn_kernel layer, mpsnn_rnn_matrix_shape *shapes, size_t capacity,
                                     size_t *count);

/* One float32 matrix for each step, in the order of time. No step has more rows than the one before. */
typedef struct {
    const mpsnn_matrix *matrices;
    size_t count;
    const uint64_t *offsets; /* bytes, one for each step; null for none */
    size_t offset_count;
} mpsnn_sequence;

enum {
    MPSNN_RNN_FORWARD = 0,      /* either kind of layer */
    MPSNN_RNN_GRADIENT = 1,     /* a training layer */
    MPSNN_RNN_BIDIRECTIONAL = 2 /* an inference layer; it takes no offsets and no states */
};

/* What a pass does not take must be empty. */
typedef struct {
    uint32_t pass;          /* MPSNN_RNN_ */
    mpsnn_sequence sources; /* of the forward pass, in a gradient pass too */
    mpsnn_sequence source_gradients;
    mpsnn_sequence destinations;          /* optional in a gradient pass */
    mpsnn_sequence backward_destinations; /* ignored unless the combine mode is NONE */
    const mpsnn_matrix *weights;
    size_t weight_count;
    const mpsnn_matrix *weight_gradients; /* optional */
    size_t weight_gradient_count;
    mpsnn_state *training_states; /* one for each step: out of a forward pass, and into a gradient pass */
    size_t training_state_count;
    mpsnn_state recurrent_input_state;    /* optional */
    mpsnn_state *recurrent_output_states; /* out: one, or one for each step if the layer stores them all */
    size_t recurrent_output_state_count;  /* 0 drops them, and is the count if there are no steps */
    uint64_t reserved[4];
} mpsnn_rnn_arguments;

mpsnn_status mpsnn_rnn_encode(mpsnn_kernel layer, mpsnn_command_buffer commands,
                              const mpsnn_rnn_arguments *arguments);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
