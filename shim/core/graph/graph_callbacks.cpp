// Calls padding policies, factor and transform callbacks and allocators, and checks what they return.
#include "graph/graph_callbacks.h"

#include "runtime/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_set>

namespace core {
namespace {

using Op = GraphIR::Op;

// An input of the graph is the caller's own image. Other images do not exist yet, and get placeholders.
Ref<Image> image_of(const EncodeContext &ctx, const Shapes &shapes, uint32_t image, size_t index = 0) {
    const std::vector<uint32_t> &sources = ctx.ir.sources;
    if (const auto found = std::find(sources.begin(), sources.end(), image); found != sources.end())
        return ctx.sources[static_cast<size_t>(found - sources.begin()) * ctx.batch + index];
    return Image::placeholder(ctx.commands->device, shapes.images[image]);
}

void require_result(const Op &op, const WeightsSpec *spec, const mpsnn_image_descriptor &given,
                    const mpsnn_size &suggested) {
    const mpsnn_size &size = given.size;
    const bool may_resize = has_sliding_window(op.flat.family, op.flat.kind);
    if (size.channels != suggested.channels || (!may_resize && !(size == suggested)))
        fail(MPSNN_ERROR_UNSUPPORTED, "its padding_policy gives a result of ", with_axes(size),
             "; it must keep ",
             may_resize ? text("the ", suggested.channels, " channels")
                        : text(suggested, ", since only a convolution or a pooling can change its size"));
    require(given.number_of_images == 1, "its padding_policy gives number_of_images ", given.number_of_images,
            "; it must be 1");
    require_format(given.format, "the channel_format that its padding_policy gives");
    const uint64_t factor = spec && may_resize ? spec->convolution.sub_pixel_scale_factor : 1;
    require(size.width % factor == 0 && size.height % factor == 0, "its padding_policy gives a result of ",
            with_axes(size), "; width and height must be multiples of the sub_pixel_scale_factor, ", factor);
}

float call_factor_callback(const EncodeContext &ctx, const Shapes &shapes, const Op &op, float own) {
    const BorrowedHandle source(image_of(ctx, shapes, op.sources[op.flat.is_gradient])),
        result(image_of(ctx, shapes, op.flat.result));
    const auto &callback = op.settings.factor;
    run_callback("its property_call_back",
                 [&] { return callback.function(callback.context, source, result, &own); });
    require_finite(own, "the value of its property_call_back");
    return own;
}

mpsnn_transform call_transform_provider(const EncodeContext &ctx, const Shapes &shapes, const Op &op,
                                        size_t index) {
    mpsnn_transform t = mpsnn_fitting_transform(shapes.size(op.sources[0]), shapes.size(op.flat.result));
    const BorrowedHandle source(image_of(ctx, shapes, op.sources[0], index));
    const auto &callback = op.settings.transform;
    run_callback("its transform_provider", [&] { return callback.function(callback.context, source, &t); });
    require_transform(t, "its transform_provider gives");
    return t;
}

} // namespace

void call_padding_policy(const EncodeContext &ctx, Shapes &shapes, uint32_t index) {
    Images sources;
    for (uint32_t source : ctx.ir.ops[index].sources)
        sources.push_back(image_of(ctx, shapes, source));
    call_padding_policy(ctx.ir, ctx.kernels, sources, shapes, index);
}

void call_padding_policy(const GraphIR &ir, NodeKernels &kernels, const Images &sources, Shapes &shapes,
                         uint32_t index) {
    const Op &op = ir.ops[index];
    const Ref<NodeKernel> kernel = kernels.of(index, shapes);
    mpsnn_image_shape &result = shapes.images[op.flat.result];
    mpsnn_image_descriptor descriptor = default_descriptor(result);
    {
        const ScopedCounter open(kernel->is_in_padding_callback);
        kernel->call_padding_policy(sources, descriptor);
    }
    require_result(op, ir.spec_of(op), descriptor, result.size);
    result = {descriptor.size, descriptor.format};
    kernel->read_geometry(shapes.geometries[index]);
}

OpInputs::OpInputs(const EncodeContext &ctx, const Shapes &shapes) {
    inputs_.reserve(ctx.ir.ops.size());
    for (const Op &op : ctx.ir.ops) {
        const ErrorContext error_context(op.title.c_str());
        const NodeSettings &s = op.settings;
        mpsnn_op_inputs inputs{s.is(MPSNN_FAMILY_FORWARD_LOSS)  ? s.parameters.loss.weight
                               : s.is(MPSNN_FAMILY_GRAM_MATRIX) ? s.parameters.alpha
                                                                : 1,
                               nullptr};
        if (op.takes_forward_factor)
            inputs.factor = inputs_[op.flat.forward].factor;
        else if (s.factor)
            inputs.factor = call_factor_callback(ctx, shapes, op, inputs.factor);
        if (s.transform) {
            std::vector<mpsnn_transform> &each = transforms_.emplace_back();
            while (each.size() < ctx.batch)
                each.push_back(call_transform_provider(ctx, shapes, op, each.size()));
            inputs.transforms = each.data();
            // The Metal back end tells the graph's own sources apart by their addresses.
            if (ctx.ir.image_infos[op.sources[0]].producer != MPSNN_NO_INDEX &&
                std::memcmp(each.data(), each.data() + 1, (each.size() - 1) * sizeof each[0]) != 0)
                require_check(*ctx.commands->device, "transform_order",
                              "a transform_provider whose answers differ within a batch of inner images");
        }
        inputs_.push_back(inputs);
    }
}

Images call_allocator(const EncodeContext &ctx, const Shapes &shapes, uint32_t image,
                      const Callback<mpsnn_allocator> &allocator, size_t length) {
    const uint32_t producer = ctx.ir.image_infos[image].producer;
    const ErrorContext error_context(ctx.ir.ops[producer].title.c_str());
    mpsnn_image_descriptor wanted = default_descriptor(shapes.images[image]);
    wanted.number_of_images = length;
    Images images = ctx.kernels.of(producer, shapes)
                        ->call_allocator(allocator, ctx.given_commands, wanted, ctx.batch / length);
    for (const auto &each : images) {
        const mpsnn_image_descriptor &d = each->descriptor;
        require(d.size == wanted.size && d.format == wanted.format && d.number_of_images == length,
                allocated_image, " is ", describe(d.size, d.format), " with number_of_images ",
                d.number_of_images, "; it must be ", length == 1 ? "one image" : text(length, " images"),
                " of the descriptor's ", describe(wanted.size, wanted.format));
    }
    return images;
}

void require_allocated(const EncodeContext &ctx, const Images &outputs, const Images &labels) {
    if (std::count(outputs.begin(), outputs.end(), nullptr) == static_cast<ptrdiff_t>(outputs.size()))
        return;
    std::unordered_set<const Storage *> in_use;
    for (const Images *list : {&ctx.sources, &labels})
        for (const auto &image : *list)
            in_use.insert(image->storage.get());
    for (const auto &image : outputs)
        if (image) {
            image->require_destination(*ctx.commands, allocated_image);
            require(in_use.insert(image->storage.get()).second, allocated_image,
                    " shares its storage with a source or another result; each must have its own");
        }
}

} // namespace core
