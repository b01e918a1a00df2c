// Checking and encoding one batch of a graph.
#include "graph/graph.h"
#include "graph/image_arrays.h"
#include "graph/weight_updates.h"
#include "kernels/kernel_state.h"
#include "resources/loss_states.h"
#include "runtime/unlocked_encode.h"

#include <algorithm>

namespace core {
namespace {

template <class T>
std::vector<void *> natives_of(const std::vector<Ref<T>> &objects, CommandBuffer &commands) {
    std::vector<void *> natives;
    natives.reserve(objects.size());
    for (const auto &object : objects) {
        if (object)
            commands.keep(object->native);
        natives.push_back(object ? object->native.get() : nullptr);
    }
    return natives;
}

// `entries` is the number of objects in each batch.
std::vector<mpsnn_image_shape> shapes_of(const Images &sources, size_t entries) {
    std::vector<mpsnn_image_shape> shapes;
    for (size_t i = 0; i < sources.size(); i++) {
        const mpsnn_image_descriptor &d = sources[i]->descriptor;
        if (i % entries == 0)
            shapes.push_back({d.size, d.format});
        else if (!(d.size == shapes.back().size) || d.format != shapes.back().format)
            fail(MPSNN_ERROR_VALUE, "image ", i % entries, " of source ", i / entries, " is ",
                 describe(d.size, d.format), "; it must be like the first of its batch, ",
                 describe(shapes.back().size, shapes.back().format));
    }
    return shapes;
}

} // namespace

Ref<const Shapes> Graph::shapes_for(const EncodeContext &ctx, size_t entries, uint32_t format) {
    const std::vector<mpsnn_image_shape> sources = shapes_of(ctx.sources, entries);
    const auto is_as_before = [&](const mpsnn_image_shape &shape, uint32_t image) {
        return shape.size == last_shapes_->size(image) && shape.format == last_shapes_->images[image].format;
    };
    if (last_shapes_ && format == last_format_ &&
        std::equal(sources.begin(), sources.end(), ir_.sources.begin(), is_as_before))
        return last_shapes_;
    auto shapes = std::make_shared<const Shapes>(
        ir_, sources, format, [&](Shapes &so_far, uint32_t op) { call_padding_policy(ctx, so_far, op); });
    last_shapes_ = has_padding_callback_ ? nullptr : shapes;
    last_format_ = format;
    return shapes;
}

// An output that the caller never receives does not use a custom allocator.
Allocation Graph::allocation_of(uint32_t image, const Settings &now) const {
    const bool is_first = image == ir_.results[0];
    Allocation allocation = is_first ? now.result : ir_.image_infos[image].allocation;
    if (is_first ? !ir_.requested[0] && !ir_.image_infos[image].exporting.is_wanted
                 : !ir_.images[image].has_allocator)
        allocation.custom = {};
    return allocation;
}

bool Graph::takes_whole_batches(const Operands &o) const {
    const auto is_temporary = [&](size_t output) {
        return !o.supply && allocation_of(ir_.outputs[output], settings).is_temporary;
    };
    const auto has_allocator = [&](uint32_t image) { return bool(allocation_of(image, settings).custom); };
    const auto is_returned_temporary = [&](const GraphIR::Intermediate &each) {
        return is_temporary(each.index);
    };
    return backend().batch_create && !needs_single_images_ && !(o.wants_result && is_temporary(0)) &&
           !(o.wants_intermediates &&
             std::any_of(ir_.intermediates.begin(), ir_.intermediates.end(), is_returned_temporary)) &&
           std::none_of(ir_.outputs.begin(), ir_.outputs.end(), has_allocator);
}

// The constructor runs the user's callbacks. They may change anything, so the operands are checked later.
class Graph::Encode {
public:
    // The operands have the caller's MPSImages, and `ctx` has the single images within them.
    Encode(Graph &graph, const EncodeContext &ctx, const Operands &operands, ImageArrays &arrays)
        : graph_(graph), ir_(graph.ir_), settings_(graph.settings), ctx_(ctx), commands_(*ctx.commands),
          operands_(operands), arrays_(arrays), batch_(operands.is_whole ? 1 : ctx.batch),
          array_count_(batch_ / arrays.length()), labels_(operands.labels),
          held_shapes_(graph.shapes_for(ctx, batch_, settings_.format)), shapes_(*held_shapes_),
          inputs_(ctx, shapes_), outputs_(ir_.outputs.size() * array_count_) {
        if (operands.supply)
            for_each_returned([&](size_t index, size_t output) {
                const Allocation allocation = allocation_of(ir_.outputs[output]);
                if (!outputs_[output * array_count_])
                    set_output(output, operands.supply(index, shapes_.images[ir_.outputs[output]],
                                                       !allocation.is_temporary && !allocation.custom));
            });
        for (size_t i = 0; i < ir_.outputs.size(); i++)
            if (const auto allocator = allocation_of(ir_.outputs[i]).custom;
                allocator && !outputs_[i * array_count_]) {
                set_output(i, call_allocator(ctx, shapes_, ir_.outputs[i], allocator, arrays.length()));
                has_allocated_ = true;
            }
        imports_ = graph.reloads_.imports_for(commands_);
    }

    void require_operands() const {
        commands_.require_open();
        graph_.checked_features_.require_for(*graph_.device, ir_, shapes_);
        for (const auto &source : ctx_.sources)
            source->require_readable(commands_, "a source image");
        Images of_labels;
        for (size_t i = 0; i < labels_.size(); i++) {
            const GraphIR::Op &op = ir_.ops[ir_.losses[i / batch_]];
            const ErrorContext error_context(op.title.c_str());
            labels_[i]->require_fit(commands_, shapes_.size(op.sources[0]));
            for (size_t part = 0; has_allocated_ && part < labels_[i]->parts.size(); part++)
                of_labels.push_back(std::static_pointer_cast<Image>(labels_[i]->parts[part]));
        }
        if (has_allocated_)
            require_allocated(ctx_, outputs_, of_labels);
    }

    void run() {
        const bool starts_early = commands_.may_start_early() && is_independent_of_commit();
        if (arrays_.length() > 1)
            allocate_arrays();
        const Images given = arrays_.unpack(outputs_);
        graph_.add_work(commands_);
        if (graph_.step_order_)
            graph_.step_order_->add_step(commands_);
        for (const auto &labels : labels_)
            labels->loss->storage->written_by(commands_);
        const std::vector<void *> sources = natives_of(ctx_.sources, commands_);
        std::vector<void *> labels = natives_of(labels_, commands_);
        std::vector<LossStates> losses;
        for (size_t i = 0; backend().labels_substitute && i < ir_.losses.size(); i++) {
            const GraphIR::Op &op = ir_.ops[ir_.losses[i]];
            losses.emplace_back(commands_, op.flat, shapes_.size(op.sources[0]), &labels_[i * batch_],
                                &labels[i * batch_], batch_);
        }
        std::vector<void *> images = natives_of(given, commands_), states(ir_.made_state_count * batch_);
        WeightUpdates updates(ctx_, shapes_, graph_.cpu_updates_.get(), graph_.shared_, graph_.router_);
        const KernelReloads::EncodeScope scope(graph_.reloads_, commands_, imports_);
        const mpsnn_graph_encoding encoding{static_cast<uint32_t>(ctx_.batch),
                                            settings_.format,
                                            graph_.options,
                                            settings_.result.is_temporary,
                                            ir_.results_needed[0] && given[first_result_output() * batch_],
                                            settings_.states_are_temporary,
                                            shapes_.images.data(),
                                            shapes_.geometries.data(),
                                            inputs_.data(),
                                            sources.data(),
                                            labels.data(),
                                            images.data(),
                                            states.data(),
                                            WeightUpdates::hook,
                                            &updates,
                                            imports_.list.data(),
                                            imports_.list.size(),
                                            graph_.random_position_.next(),
                                            operands_.is_whole};
        graph_.random_position_.advance(commands_.submission, ctx_.batch);
        try {
            encode_unlocked(commands_, graph_.native.get(), encoding, starts_early && imports_.list.empty());
            for (size_t i = 0; i < images.size(); i++)
                images[i] = given[i] ? nullptr : images[i];
            const auto [new_images, new_states] = adopt_all(images, states);
            for (const LossStates &loss : losses)
                loss.finish(commands_);
            take_images(new_images);
            take_states(new_states);
            updates.finish();
            updates.report_failure();
        } catch (...) {
            graph_.shared_.invalidate();
            commands_.is_poisoned |= updates.has_encoded();
            updates.report_failure(); // a callback's failure came first, so it takes priority
            throw;
        }
    }

    Outputs finish() {
        Outputs outputs{{outputs_.begin(),
                         outputs_.begin() + static_cast<ptrdiff_t>(operands_.wants_result * array_count_)},
                        {},
                        std::move(states_)};
        arrays_.end_views();
        for (size_t i = 0; operands_.wants_intermediates && i < ir_.intermediates.size() * array_count_;
             i++) {
            const GraphIR::Intermediate &which = ir_.intermediates[i / array_count_];
            const Ref<Image> &image = outputs.intermediates.emplace_back(
                (which.is_source ? operands_.sources
                                 : outputs_)[which.index * array_count_ + i % array_count_]);
            // An image that is returned a second time gets an extra read.
            if ((which.is_source || (which.index == 0 && operands_.wants_result)) && image->read_count)
                image->read_count->add(1);
        }
        std::vector<Resource *> read;
        for (const auto &source : operands_.sources)
            if (source->read_count)
                read.push_back(source.get());
        count_reads(std::move(read));
        return outputs;
    }

private:
    // Whether the work before the first update writes only new images, and follows no uncommitted work.
    bool is_independent_of_commit() const {
        const auto is_pending = [](const Ref<Image> &image) {
            return image && (image->storage->external || image->storage->writers().has_uncommitted());
        };
        const auto is_in_use = [&](const Ref<Labels> &each) {
            return each->loss->storage->has_contents() || is_pending(each->labels) ||
                   is_pending(each->weights);
        };
        return !graph_.work_.has_uncommitted() && std::none_of(labels_.begin(), labels_.end(), is_in_use) &&
               std::none_of(operands_.sources.begin(), operands_.sources.end(), is_pending) &&
               std::none_of(outputs_.begin(), outputs_.end(),
                            [](const Ref<Image> &given) { return !!given; });
    }

    Allocation allocation_of(uint32_t image) const { return graph_.allocation_of(image, settings_); }

    // Calls visit(its index among the returned images, its index among the outputs) for each that is no
    // source.
    template <class Visit>
    void for_each_returned(const Visit &visit) const {
        if (ir_.requested[0])
            visit(0, 0);
        for (size_t i = 0; i < ir_.intermediates.size(); i++)
            if (!ir_.intermediates[i].is_source)
                visit(ir_.requested[0] + i, ir_.intermediates[i].index);
    }

    void set_output(size_t output, const Images &images) {
        std::copy(images.begin(), images.end(), &outputs_[output * array_count_]);
    }

    size_t first_result_output() const {
        const auto &outputs = ir_.outputs;
        return static_cast<size_t>(std::find(outputs.begin(), outputs.end(), ir_.results[0]) -
                                   outputs.begin());
    }

    // A back end makes only single images, so the core makes the arrays that the caller receives.
    void allocate_arrays() {
        for_each_returned([&](size_t, size_t output) {
            const uint32_t image = ir_.outputs[output];
            if (outputs_[output * array_count_])
                return;
            const ErrorContext error_context(ir_.ops[ir_.image_infos[image].producer].title.c_str());
            mpsnn_image_descriptor descriptor = default_descriptor(shapes_.images[image]);
            descriptor.number_of_images = arrays_.length();
            const Owner owner =
                allocation_of(image).is_temporary ? Owner(ctx_.commands) : Owner(graph_.device);
            set_output(output, Image::create(owner, descriptor, array_count_, false));
        });
    }

    void take_images(const std::vector<Native> &made) {
        for (size_t i = 0; i < made.size(); i++) {
            const uint32_t image = ir_.outputs[i / batch_];
            Ref<Image> &output = outputs_[i / arrays_.length()];
            if (made[i]) // among arrays, this is an output that the caller never receives
                output = Image::made_by_backend(allocation_of(image).is_temporary ? Owner(ctx_.commands)
                                                                                  : Owner(graph_.device),
                                                made[i], ctx_.batch / batch_);
            else if (i % arrays_.length() > 0)
                continue;
            output->storage->written_by(commands_);
            if (ir_.images[image].synchronize)
                output->storage->synchronize(commands_);
        }
    }

    void take_states(const std::vector<Native> &made) {
        Ref<const KernelInvocation> forward;
        for (const GraphIR::ExportedState &which : ir_.exported_states)
            for (size_t i = 0; i < batch_; i++) {
                const GraphIR::Op &op = ir_.ops[which.op];
                const size_t index = which.index * batch_ + i;
                if (which.is_source)
                    states_.push_back(labels_[index]);
                else if (i > 0 && mpsnn_has_batch_state(op.settings.family->id, op.settings.kind))
                    states_.push_back(Ref<State>(states_.back()));
                else {
                    const Ref<NodeKernel> &kernel = ctx_.kernels.of(which.op, shapes_);
                    if (i == 0)
                        forward = kernel->invocation(ir_, which.op, shapes_, inputs_.data()[which.op].factor);
                    const auto state = KernelState::exported(ir_, which.op, kernel, forward, made[index],
                                                             commands_, settings_.states_are_temporary);
                    state->sample_count = ctx_.sample_count(shapes_.size(op.sources[0]));
                    states_.push_back(state);
                }
                if (which.is_source && op.state.synchronizes)
                    labels_[index]->loss->storage->synchronize(commands_);
            }
    }

    Graph &graph_;
    const GraphIR &ir_;
    const Settings settings_;
    const EncodeContext &ctx_;
    CommandBuffer &commands_;
    const Operands &operands_;
    ImageArrays &arrays_;
    const size_t batch_, array_count_; // in each batch: the back end's objects, and the caller's
    const std::vector<Ref<Labels>> &labels_;
    const Ref<const Shapes> held_shapes_;
    const Shapes &shapes_;
    const OpInputs inputs_;
    Images outputs_;
    bool has_allocated_ = false; // a custom allocator has run
    KernelReloads::Imports imports_;
    std::vector<Ref<State>> states_;
};

Graph::Outputs Graph::encode(Operands operands) {
    require_idle();
    ImageArrays arrays =
        operands.is_whole ? ImageArrays() : ImageArrays(operands.sources, operands.batch_size);
    const EncodeContext ctx{ir_,
                            kernels_,
                            std::move(operands.given_commands),
                            operands.commands,
                            arrays.unpack(operands.sources),
                            operands.batch_size * arrays.length()};
    const ScopedCounter in_use(is_in_use_);
    const ScopedCounter nested(ctx.commands->encodes_in_progress);
    reloads_.finish_cpu_updates();
    Encode encode(*this, ctx, operands, arrays);
    encode.require_operands();
    encode.run();
    return encode.finish();
}

} // namespace core
