// Finds the neurons that can move into a convolution's descriptor.
#import "neuron_fusion.h"
#import "scratch.h"
#import "weight_imports.h"

static bool isPlain(const mpsnn_op *op, mpsnn_family family) {
    return op->family == family && !op->is_gradient && !op->exports_state &&
           !(op->padding & MPSNN_PADDING_CUSTOM);
}

static bool takesNeuron(const mpsnn_graph_description *d, const mpsnn_op *op) {
    if (!isPlain(op, MPSNN_FAMILY_CONVOLUTION) || !PMNTakesImports(d, op))
        return false;
    const mpsnn_convolution *c = &d->layers[op->layer].convolution;
    const uint32_t format = d->images[op->result].format;
    const bool clamps =
        format == MPSImageFeatureChannelFormatUnorm8 || format == MPSImageFeatureChannelFormatUnorm16;
    return !clamps && c->neuron.type == MPSNN_NEURON_NONE && c->sub_pixel_scale_factor == 1;
}

// Apple's headers do not promise that a reload keeps a PReLU's slopes. GeLU is left out because a bug in
// Apple's framework can turn a GeLU descriptor into a logarithm.
static bool fitsDescriptor(const mpsnn_op *op) {
    return isPlain(op, MPSNN_FAMILY_NEURON) && op->parameters.neuron.type != MPSNN_NEURON_PRELU &&
           op->parameters.neuron.type != MPSNN_NEURON_GELU;
}

const uint32_t *PMNFusedNeurons(const mpsnn_graph_description *d) {
    uint32_t *readerCounts = PMNScratchMemory(d->image_count, sizeof *readerCounts);
    bool *isStateRead = PMNScratchMemory(d->op_count, sizeof *isStateRead);
    for (uint32_t i = 0; i < d->output_count; i++)
        readerCounts[d->outputs[i]]++;
    for (uint32_t i = 0; i < d->result_count; i++)
        readerCounts[d->results[i]]++;
    for (const mpsnn_op *op = d->ops; op < d->ops + d->op_count; op++) {
        for (uint32_t i = 0; i < op->source_count; i++)
            readerCounts[op->sources[i]]++;
        if (op->forward != MPSNN_NO_INDEX)
            isStateRead[op->forward] = true;
    }
    const mpsnn_op **fusibleProducers = PMNScratchMemory(d->image_count, sizeof(void *));
    uint32_t *fused = PMNScratchMemory(d->op_count, sizeof *fused);
    for (uint32_t index = 0; index < d->op_count; index++) {
        const mpsnn_op *op = &d->ops[index];
        fused[index] = MPSNN_NO_INDEX;
        if (isStateRead[index])
            continue;
        if (takesNeuron(d, op) && readerCounts[op->result] == 1)
            fusibleProducers[op->result] = op;
        else if (fitsDescriptor(op) && fusibleProducers[op->sources[0]])
            fused[index] = (uint32_t)(fusibleProducers[op->sources[0]] - d->ops);
    }
    return fused;
}
