#import "imports.h"
#import "scratch.h"

// Stands before a node's padding policy, and a gradient's allocator too, changes nothing that they do, and
// notes the kernel that they are shown (shim/graph-kernels). The place is the layer's.
@interface PMNWatcher : PMNPlace <MPSNNPadding, MPSImageAllocator> {
@public
    id<MPSNNPadding> policy;
    id<MPSImageAllocator> allocator;
    NSString *nodeClass;
    Class kernelClass;
    id kernel; // PMNImports keeps it, since a kernel keeps its policy
    bool isNew, hasImported;
    bool isNeeded; // else the graph may leave the kernel out
}
@end

@implementation PMNWatcher

- (void)see:(MPSKernel *)shown {
    if (shown == kernel || !run->encoding || ![shown isKindOfClass:kernelClass])
        return;
    kernel = [run hold:shown];
    isNew = true;
}

- (NSString *)label {
    return @"pympsnn";
}

// The Custom bit also keeps the graph from folding a normalization into a convolution's weights.
- (MPSNNPaddingMethod)paddingMethod {
    return [policy paddingMethod] | MPSNNPaddingMethodCustom;
}

- (MPSImageDescriptor *)destinationImageDescriptorForSourceImages:(NSArray<MPSImage *> *)sourceImages
                                                     sourceStates:(NSArray<MPSState *> *)sourceStates
                                                        forKernel:(MPSKernel *)shown
                                              suggestedDescriptor:(MPSImageDescriptor *)descriptor {
    [self see:shown];
    if (!([policy paddingMethod] & MPSNNPaddingMethodCustom))
        return descriptor;
    return [policy destinationImageDescriptorForSourceImages:sourceImages sourceStates:sourceStates
                                                   forKernel:shown
                                         suggestedDescriptor:descriptor];
}

- (MPSImage *)imageForCommandBuffer:(id<MTLCommandBuffer>)commands
                    imageDescriptor:(MPSImageDescriptor *)descriptor
                             kernel:(MPSKernel *)shown {
    [self see:shown];
    return [allocator imageForCommandBuffer:commands imageDescriptor:descriptor kernel:shown];
}

- (MPSImageBatch *)imageBatchForCommandBuffer:(id<MTLCommandBuffer>)commands
                              imageDescriptor:(MPSImageDescriptor *)descriptor
                                       kernel:(MPSKernel *)shown
                                        count:(NSUInteger)count {
    [self see:shown];
    if ([allocator respondsToSelector:_cmd])
        return [allocator imageBatchForCommandBuffer:commands imageDescriptor:descriptor kernel:shown
                                               count:count];
    return PMNImagesOneByOne(allocator, commands, descriptor, shown, count);
}

@end

// A normalization's gradient has no values of its own: it reads them from the state.
bool PMNTakesImports(const mpsnn_graph_description *d, const mpsnn_op *op) {
    return op->layer != MPSNN_NO_INDEX && d->layers[op->layer].takes_imports && !d->layers[op->layer].bits &&
           (!op->is_gradient || op->family == MPSNN_FAMILY_CONVOLUTION);
}

// The fully connected classes descend from the plain ones.
static Class kernelClassOf(const mpsnn_op *op) {
    if (op->family == MPSNN_FAMILY_NORMALIZATION)
        return op->kind == MPSNN_NORMALIZATION_BATCH      ? [MPSCNNBatchNormalization class]
               : op->kind == MPSNN_NORMALIZATION_INSTANCE ? [MPSCNNInstanceNormalization class]
                                                          : [MPSCNNGroupNormalization class];
    if (op->kind == MPSNN_CONVOLUTION_TRANSPOSE)
        return op->is_gradient ? [MPSCNNConvolutionTransposeGradient class]
                               : [MPSCNNConvolutionTranspose class];
    return op->is_gradient ? [MPSCNNConvolutionGradient class] : [MPSCNNConvolution class];
}

// For each operation, whether its layer's values can show in what an encode does. A gradient uses them only
// for its image.
static const bool *findNeeded(const mpsnn_graph_description *d) {
    bool *isRead = PMNZeros(d->image_count, sizeof(bool)), *isNeeded = PMNZeros(d->op_count, sizeof(bool));
    for (uint32_t i = 0; i < d->output_count; i++)
        isRead[d->outputs[i]] = true;
    for (uint32_t index = d->op_count; index-- > 0;) {
        const mpsnn_op *op = &d->ops[index];
        isNeeded[index] =
            isNeeded[index] || isRead[op->result] || op->exports_state || op->labels != MPSNN_NO_INDEX;
        if (!isNeeded[index] && !op->updates)
            continue;
        for (uint32_t i = 0; i < op->source_count; i++)
            isRead[op->sources[i]] = true;
        if (op->forward != MPSNN_NO_INDEX)
            isNeeded[op->forward] = true;
    }
    return isNeeded;
}

@implementation PMNImports

+ (instancetype)importsFor:(const mpsnn_graph_description *)d
                     nodes:(NSArray<MPSNNFilterNode *> *)nodes
                    layers:(NSArray *)layers
                       run:(PMNRun *)run {
    PMNImports *imports = PMNPooled([PMNImports new]);
    imports->_layers = [imports keep:layers as:@"layers"];
    imports->_watchers = [imports keep:[NSMutableArray array] as:@"watchers"];
    const bool *isNeeded = findNeeded(d);
    for (uint32_t index = 0; index < d->op_count; index++) {
        const mpsnn_op *op = &d->ops[index];
        if (!PMNTakesImports(d, op))
            continue;
        MPSNNFilterNode *node = [nodes objectAtIndex:index];
        PMNWatcher *watcher = [PMNWatcher place:op->layer of:run];
        watcher->nodeClass = [watcher keep:PMNString(op->class_name) as:@"node class"];
        watcher->kernelClass = kernelClassOf(op);
        watcher->isNeeded = isNeeded[index];
        watcher->policy = [watcher keep:node.paddingPolicy as:@"policy"];
        node.paddingPolicy = watcher;
        [imports->_watchers addObject:watcher];
        if (!op->is_gradient)
            continue;
        // A gradient has its geometry from the state, so its policy may never be asked.
        watcher->allocator = [watcher keep:node.resultImage.imageAllocator as:@"allocator"];
        node.resultImage.imageAllocator = watcher;
        if (op->result == d->results[0] && d->results_needed[0])
            imports->_ofResult = watcher;
    }
    return imports;
}

- (id<MPSImageAllocator>)resultAllocator:(id<MPSImageAllocator>)own {
    if (!_ofResult)
        return own;
    _ofResult->allocator = [_ofResult keep:own as:@"allocator"];
    return _ofResult;
}

- (bool)knowsKernels {
    return _hasSeenEncode;
}

- (void)forgetKernels {
    for (PMNWatcher *watcher in _watchers) {
        watcher->kernel = nil;
        watcher->isNew = watcher->hasImported = false;
    }
    [self keep:nil as:@"kernels"];
    _hasSeenEncode = false;
}

- (void)keepKernels {
    bool hasNew = false;
    for (PMNWatcher *watcher in _watchers)
        hasNew = hasNew || watcher->isNew;
    if (!hasNew)
        return;
    NSMutableArray *kernels = [NSMutableArray array];
    for (PMNWatcher *watcher in _watchers)
        if (watcher->kernel)
            [kernels addObject:watcher->kernel];
    [self keep:kernels as:@"kernels"];
}

- (void)didEncode {
    _hasSeenEncode = true;
    for (PMNWatcher *watcher in _watchers) {
        const bool hasLostValues = watcher->isNew && watcher->hasImported;
        watcher->isNew = false;
        if (hasLostValues)
            PMNFail(
                MPSNN_ERROR_BACKEND,
                "MPSNNGraph replaced the kernel of an %s, which lost its shared weights; make a new graph "
                "whenever they change",
                watcher->nodeClass.UTF8String);
    }
}

- (void)encode:(const mpsnn_weight_import *)import to:(id<MTLCommandBuffer>)commands {
    for (PMNWatcher *watcher in _watchers) {
        if (watcher->place != import->layer || (!watcher->kernel && !watcher->isNeeded))
            continue;
        if (!watcher->kernel)
            PMNFail(
                MPSNN_ERROR_BACKEND,
                "MPSNNGraph on '%s' showed no %s for an %s, so its shared weights cannot reach it; make a "
                "new graph whenever they change",
                commands.device.name.UTF8String, NSStringFromClass(watcher->kernelClass).UTF8String,
                watcher->nodeClass.UTF8String);
        PMNImport(watcher->kernel, [_layers objectAtIndex:import->layer], commands, import -> update_kind,
                  &import -> values);
        watcher->hasImported = true;
    }
}

@end
