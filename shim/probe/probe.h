// The probe sends Apple's classes what the core would refuse, count or correct, one experiment in each run.
// pympsnn/diagnostics/experiments/ holds the question and the assumption of each.
//
// Reference counts are manual. Every function here returns autoreleased objects, and the source keeps to what
// GCC's runtime has, as shim/metal does.
#import <Foundation/Foundation.h>
#import <Metal/Metal.h>
#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#define UNUSED __attribute__((unused))

// ---- main.m ----

// Starts the definition of an experiment, and makes its name known.
#define EXPERIMENT(name)                                                                                     \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void add_##name(void) { addExperiment(#name, name); }                \
    static void name(void)
void addExperiment(const char *name, void (*body)(void));

extern id<MTLDevice> device;
extern id<MTLCommandQueue> queue;

// Prints a line. An experiment's last one is its observation, and earlier ones are notes.
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

// ---- support.m ----

// Encodes, commits and waits. Raises if the command buffer fails.
void run(void (^encode)(id<MTLCommandBuffer> commands));
// Nil, where the compiler cannot see it.
id nothing(void);
const char *joined(NSArray<NSString *> *words);

MPSImageDescriptor *imageDescriptor(NSUInteger width, NSUInteger height, NSUInteger channels);
MPSImage *unwrittenImage(NSUInteger width, NSUInteger height, NSUInteger channels);
MPSImage *onesImage(NSUInteger width, NSUInteger height, NSUInteger channels);
MPSImage *onePixel(void);
// One channel, filled with first, first + step, and so on.
MPSImage *rampImage(NSUInteger width, float first, float step);
MPSTemporaryImage *temporaryImage(id<MTLCommandBuffer> commands, NSUInteger channels);
float firstValue(MPSImage *image);
const char *allValues(MPSImage *image);

// Managed, and filled with first, first + step, and so on.
id<MTLBuffer> rampBuffer(NSUInteger count, float first, float step);
// Waits for the GPU's values.
const float *valuesOf(id<MTLBuffer> buffer);
MPSVector *vectorOver(id<MTLBuffer> buffer, NSUInteger offset, NSUInteger length, NSUInteger stride);
MPSMatrix *matrixOver(id<MTLBuffer> buffer, NSUInteger offset, NSUInteger rows, NSUInteger columns,
                      NSUInteger stride);
MPSMatrix *scalarMatrix(float value);

// Zeros for one pixel with this many channels, from data of `count` floats.
MPSCNNLossDataDescriptor *lossData(NSUInteger channels, NSUInteger count);
MPSCNNLossLabels *zeroLabel(void);
MPSCNNLossDescriptor *lossDescriptor(MPSCNNLossType type);

MPSNNImageNode *inputNode(void);
MPSNNImageNode *named(MPSNNImageNode *image, NSString *name);
MPSNNFilterNode *reluOf(MPSNNImageNode *source);
MPSCNNLossNode *squaredErrorOf(MPSNNImageNode *source);
// The last node of the backward pass from a squared error of the node's result.
MPSNNFilterNode *trainingOf(MPSNNFilterNode *node);
// A graph that computes in Float32.
MPSNNGraph *graphOf(MPSNNFilterNode *node);
// One encode, whose result is synchronized. `labels` may be nil.
MPSImageBatch *evaluate(MPSNNGraph *graph, MPSImageBatch *images, MPSStateBatch *labels);
// The same for one image of each input, by the name of its handle.
MPSImage *evaluateNamed(MPSNNGraph *graph, NSDictionary<NSString *, MPSImage *> *images);

// ---- classes.m ----

// A handle that is its own name.
@interface ProbeName : NSObject <MPSHandle> {
    NSString *_label;
}
+ (instancetype)named:(NSString *)label;
@end

// Same-size padding that allows fusion.
@interface ProbeFusingPadding : NSObject <MPSNNPadding>
@end

// What the data sources share.
@interface ProbeSource : NSObject <NSCopying> {
@public
    NSMutableArray<NSString *> *calls; // the selectors that it has been sent
}
- (void)log:(SEL)selector;
- (BOOL)load;
- (void)purge;
- (NSString *)label;
@end

// A batch normalization of one channel, with a mean of 0, a variance of 4, and NULL for gamma and beta. Each
// of its two updates counts a read, and keeps the old values.
@interface ProbeNormalization : ProbeSource <MPSCNNBatchNormalizationDataSource> {
    float _mean, _variance;
@public
    MPSState *updated; // the last state that it was given
}
@end

// A convolution of one weight and one bias, with no update method.
@interface ProbeWeights : ProbeSource <MPSCNNConvolutionDataSource> {
    MPSCNNConvolutionDescriptor *_descriptor;
    float _weight, _bias;
}
+ (instancetype)weight:(float)weight bias:(float)bias;
@end

typedef void (^ProbeUpdate)(id<MTLCommandBuffer> commands, MPSCNNConvolutionGradientState *gradient,
                            MPSCNNConvolutionWeightsAndBiasesState *source);

// The same with an update method, which calls the block and keeps the old weights. The block is not copied.
@interface ProbeTrainedWeights : ProbeWeights {
@public
    ProbeUpdate update;
}
@end

// One training step of such a layer, on a pixel of 1 with a label of 0.
void trainOnce(float weight, float bias, ProbeUpdate update);
// A weight and a bias of 9, for an optimizer to write over.
MPSCNNConvolutionWeightsAndBiasesState *prefilledState(void);
MPSNNOptimizerStochasticGradientDescent *descentAt(float rate);
// Moments for the weight, or for the weight and the bias.
NSArray<MPSVector *> *zeroMoments(NSUInteger count);
