/* The size rules that nodes and kernels share. `op->sources` are indices into `shapes`. */
#pragma once

#import "nodes/nodes.h"

#pragma GCC visibility push(hidden)

static const mpsnn_window onePixel = {1, 1, 1, 1, 1, 1};

void standin_check_slopes(mpsnn_neuron neuron, NSUInteger channels);

MPSOffset standin_offset(mpsnn_geometry geometry);
mpsnn_geometry standin_geometry_at(MPSOffset offset, mpsnn_window window, MPSImageEdgeMode mode);

/* For the forward operations that have neither a window nor strides. */
mpsnn_size standin_windowless_size(const mpsnn_op *op, const mpsnn_image_shape *shapes);
/* The result of a forward loss, whose images start at source `first`. */
mpsnn_size standin_loss_size(const mpsnn_op *op, uint32_t first, const mpsnn_image_shape *shapes);

/* An operand's strides. Apple's slip: the kernel keeps the 0 that an axis of size 1 gives it. */
mpsnn_size standin_broadcast(MPSCNNArithmetic *kernel, uint32_t operand, mpsnn_size size);
mpsnn_size standin_combined(mpsnn_size primary, mpsnn_size primaryStrides, mpsnn_size secondary,
                            mpsnn_size secondaryStrides);

/* Both set a transposed convolution's offsets: by its padding, which also gives the result's width and
 * height, or from the window and the offset of a convolution. */
mpsnn_size standin_pad_transpose(MPSCNNConvolutionTranspose *kernel, MPSNNPaddingMethod method,
                                 mpsnn_window window, mpsnn_size size);
void standin_match_convolution(MPSCNNConvolutionTranspose *kernel, mpsnn_window window, MPSOffset offset);

#pragma GCC visibility pop
