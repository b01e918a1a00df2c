// Apple's stand-alone image kernels. image_kernel.m has the table's entries, image_kernel_settings.m and
// image_kernel_encode.m what all classes share, and the other files what is particular to each family.
#import "data_source.h"

// What the core holds.
@interface PMNImageKernel : PMNOwner {
@public
    id kernel;     // an MPSCNNKernel or an MPSCNNBinaryKernel
    id dataSource; // the data source of a convolution or a normalization
    mpsnn_family family;
    MPSKernelOptions defaultOptions; // what Apple's kernel chose for itself, as is the next
    MTLRegion defaultClip;
}
@end

// One encode, or a question about one.
typedef struct {
    PMNImageKernel *wrapper;
    id kernel; // that of `made`, unless another does the work
    const mpsnn_op *op;
    const mpsnn_kernel_encoding *encoding;
    id<MTLCommandBuffer> commands;
    MPSImageBatch *primaries, *destinations;
    MPSStateBatch *sourceStates, *destinationStates;
} PMNKernelCall;

typedef struct {
    id<MTLDevice> device;
    const mpsnn_op *op;
    PMNImageKernel *wrapper; // with its layer, but without a kernel yet
} PMNKernelSpec;

typedef struct {
    id (*make)(PMNKernelSpec in);       // returns what init gave, in the pool
    void (*set)(PMNKernelCall call);    // the properties of its own; may be null
    void (*encode)(PMNKernelCall call); // null for PMNEncode()
} PMNKernelFamily;

// ---- image_kernel.m ----

PMNKernelCall PMNCallOf(PMNImageKernel *wrapper, id<MTLCommandBuffer> commands,
                        const mpsnn_kernel_encoding *encoding);
// The batch of that source, or nil if the operation has fewer.
MPSImageBatch *PMNSources(PMNKernelCall call, uint32_t index);
// For the classes whose only argument is the device.
id PMNPlainKernel(PMNKernelSpec in);

static inline bool PMNHasTwoSources(PMNKernelCall call) {
    return [call.kernel isKindOfClass:[MPSCNNBinaryKernel class]];
}

// ---- image_kernel_settings.m ----

// Sets every property, since Apple's own calls change them and the last encode has left its own.
void PMNConfigure(PMNKernelCall call);
// Whether the call is made of Apple's forms for single images.
bool PMNEncodesPerImage(PMNKernelCall call);

// ---- image_kernel_encode.m ----

// Configures the kernel, and sends the encode of its base class.
void PMNEncode(PMNKernelCall call);
mpsnn_status PMNKernelStates(void *kernel, void *commands, const mpsnn_kernel_encoding *encoding,
                             void **states);
mpsnn_status PMNKernelStorageSize(void *kernel, const mpsnn_kernel_encoding *encoding, uint64_t *length);
mpsnn_status PMNKernelEncode(void *kernel, void *commands, const mpsnn_kernel_encoding *encoding);

// ---- image_kernel_layers.m ----

mpsnn_status PMNKernelReload(void *kernel, uint32_t updateKind, const mpsnn_layer_weights *layer);
mpsnn_status PMNKernelImport(void *kernel, void *commands, uint32_t updateKind,
                             const mpsnn_weight_buffers *values);
mpsnn_status PMNKernelExport(void *kernel, void *commands, mpsnn_state_parts *parts);

#import "image_kernels/dispatch.h"
