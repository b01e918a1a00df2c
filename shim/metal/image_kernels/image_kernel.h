// Apple's stand-alone image kernels. image_kernel.m has the table's entries, image_kernel_settings.m and
// image_kernel_encode.m what all classes share, and the other files what is particular to each family.
#import "parameters.h"
#import "weights.h"

// What the core holds.
@interface PMNImageKernel : PMNKeeper {
@public
    id kernel; // an MPSCNNKernel or an MPSCNNBinaryKernel
    id layer;  // the data source of a convolution or a normalization
    mpsnn_family family;
    MPSKernelOptions ownOptions; // what Apple's kernel chose for itself, as is the next
    MTLRegion noClip;
}
@end

// One encode, or a question about one.
typedef struct {
    PMNImageKernel *made;
    id kernel; // that of `made`, unless another does the work
    const mpsnn_op *op;
    const mpsnn_kernel_encoding *encoding;
    id<MTLCommandBuffer> commands;
    MPSImageBatch *primaries, *destinations;
    MPSStateBatch *sourceStates, *destinationStates;
} PMNCall;

typedef struct {
    id<MTLDevice> device;
    const mpsnn_op *op;
    PMNImageKernel *made; // with its layer, but without a kernel yet
} PMNKernelParts;

typedef struct {
    id (*make)(PMNKernelParts in); // returns what init gave, in the pool
    void (*set)(PMNCall call);     // the properties of its own; may be null
    void (*encode)(PMNCall call);  // null for PMNEncode()
} PMNKernelFamily;

// ---- image_kernel.m ----

PMNCall PMNCallOf(PMNImageKernel *made, id<MTLCommandBuffer> commands, const mpsnn_kernel_encoding *encoding);
// The batch of that source, or nil if the operation has fewer.
MPSImageBatch *PMNSources(PMNCall call, uint32_t index);
// For the classes whose only argument is the device.
id PMNPlainKernel(PMNKernelParts in);

static inline bool PMNIsBinary(PMNCall call) {
    return [call.kernel isKindOfClass:[MPSCNNBinaryKernel class]];
}

// ---- image_kernel_settings.m ----

// Sets every property, since Apple's own calls change them and the last encode has left its own.
void PMNConfigure(PMNCall call);
// Whether the call is made of Apple's forms for single images.
bool PMNGoesByImage(PMNCall call);

// ---- image_kernel_encode.m ----

// Configures the kernel, and sends the encode of its base class.
void PMNEncode(PMNCall call);
mpsnn_status PMNKernelStates(void *kernel, void *commands, const mpsnn_kernel_encoding *encoding,
                             void **states);
mpsnn_status PMNKernelStorageSize(void *kernel, const mpsnn_kernel_encoding *encoding, uint64_t *length);
mpsnn_status PMNKernelEncode(void *kernel, void *commands, const mpsnn_kernel_encoding *encoding);

// ---- image_kernel_layers.m ----

mpsnn_status PMNKernelReload(void *kernel, uint32_t what, const mpsnn_layer_weights *layer);
mpsnn_status PMNKernelImport(void *kernel, void *commands, uint32_t what, const mpsnn_weight_buffers *values);
mpsnn_status PMNKernelExport(void *kernel, void *commands, mpsnn_state_parts *parts);

#import "image_kernels/dispatch.h"
