#include "kernel_use.h"

#include "kernel_operands.h"
#include "padding.h"

#include <algorithm>
#include <cstring>
#include <tuple>

namespace core {
namespace {

bool is_full(const KernelSettings &k) {
    return k.is(MPSNN_FAMILY_CONVOLUTION) && is_fully_connected(k.operation.kind);
}

// These compute one result from the whole source, or from a source clip.
bool ignores_offset(const KernelSettings &k) {
    return is_full(k) || k.is(MPSNN_FAMILY_REDUCTION) || k.is(MPSNN_FAMILY_WEIGHTED_REDUCTION) ||
           k.is(MPSNN_FAMILY_CORRELATION);
}

bool refuses_clip(const KernelSettings &k) {
    return k.is(MPSNN_FAMILY_GRAM_MATRIX) || k.is(MPSNN_FAMILY_FORWARD_LOSS);
}

bool refuses_offset(const KernelSettings &k) {
    return refuses_clip(k) || k.is(MPSNN_FAMILY_RESIZE) || k.is(MPSNN_FAMILY_RESHAPE);
}

// What is left of `size` from `first` on, and at most `most`.
uint64_t rest(uint64_t size, uint64_t first, uint64_t most) {
    return first < size ? std::min(most, size - first) : 0;
}

// Works on a copy of a kernel's settings, which ends as those that the back end is to use.
class Layout {
public:
    Layout(KernelSettings &k, const Operands &o) : k_(k), s_(k.operation), o_(o) {
        if (k.is_gradient() && o.recorded)
            inherit(*o.recorded);
        for (size_t i = 0; i < o.sources.size(); i++)
            readings.push_back(read(i));
        // A call that encodes nothing need not be given a loss's labels.
        if (k.is(MPSNN_FAMILY_FORWARD_LOSS) && readings.size() == k.sources.size())
            readings.push_back(readings.back());
    }

    // The family's rule, for a destination that is made.
    Placement place(uint64_t padding) const {
        if (k_.is_gradient())
            return {gradient_size(), {}};
        Arrival arrival = arrival_from(0, padding);
        if (k_.is_transposed() && o_.recorded) {
            arrival.undone = {o_.recorded->size_read(0), o_.recorded->settings.geometry()};
            if (is_full(o_.recorded->settings))
                arrival.undone->geometry.before_x = arrival.undone->geometry.before_y = 0;
        }
        return apply(arrival);
    }

    // The whole result, which a moving window has only the channels of.
    mpsnn_size result() const {
        if (k_.is_gradient())
            return gradient_size();
        Arrival arrival =
            arrival_from(0, is_full(k_) ? MPSNN_PADDING_SIZE_VALID_ONLY : MPSNN_PADDING_SIZE_SAME);
        if (!k_.is(MPSNN_FAMILY_ARITHMETIC))
            return apply(arrival).size;
        for (mpsnn_size &source : arrival.sources)
            source.width = source.height = 1;
        const mpsnn_size size = apply(arrival).size;
        const mpsnn_arithmetic &p = s_.parameters.arithmetic;
        for (size_t i = 0; i < 2; i++)
            require(readings[i].channels == size.channels ||
                        !(i ? p.secondary_stride : p.primary_stride).channels,
                    o_.sources[i].entry(), " gives ", readings[i].channels, " channel to a result of ",
                    size.channels, "; with a given destination, set ", i ? "secondary" : "primary",
                    "_stride_in_feature_channels to 0");
        return size;
    }

    std::vector<mpsnn_reading> readings;

private:
    void inherit(const Use &forward) {
        const KernelSettings &other = forward.settings;
        const mpsnn_node_parameters &theirs = other.operation.parameters;
        const Entry state = o_.source_states.entry();
        require(!s_.family->agree || s_.family->agree(s_.parameters, theirs),
                "its settings differ from those of the ", forward.flat.op.class_name, " that made ", state,
                "; pass the same ones");
        if (k_.form && !(*k_.form == *other.form))
            fail(MPSNN_ERROR_VALUE, "its weights are ", k_.form->describe(),
                 "; they must be like those of the ", forward.flat.op.class_name, " that made ", state, ", ",
                 other.form->describe());
        mpsnn_kernel_terms &t = k_.terms;
        require((t.zero_pad_x | t.zero_pad_y) == 0 ||
                    (t.zero_pad_x == other.terms.zero_pad_x && t.zero_pad_y == other.terms.zero_pad_y),
                "its zero_pad_size is ", t.zero_pad_x, "x", t.zero_pad_y, "; it must be the ",
                other.terms.zero_pad_x, "x", other.terms.zero_pad_y, " of the encode that made ", state);
        follow(k_, forward);
        t.zero_pad_x = other.terms.zero_pad_x;
        t.zero_pad_y = other.terms.zero_pad_y;
        t.epsilon = other.terms.epsilon;
        t.source_width = std::min(t.source_width, forward.flat.clip.size.width);
        t.source_height = std::min(t.source_height, forward.flat.clip.size.height);
        if (takes_forward_parameters(s_) || k_.is(MPSNN_FAMILY_GRAM_MATRIX))
            s_.parameters = theirs;
        if (k_.is(MPSNN_FAMILY_ARITHMETIC)) {
            mpsnn_arithmetic &p = s_.parameters.arithmetic;
            p.primary_stride = theirs.arithmetic.primary_stride;
            p.secondary_stride = theirs.arithmetic.secondary_stride;
            require_every_element_read(forward.size_read(*k_.operand),
                                       *k_.operand ? p.secondary_stride : p.primary_stride);
        }
    }

    // 0 if any number will do.
    uint64_t channels_needed(size_t source) const {
        if (source >= k_.sources.size())
            return 0;
        if (k_.is_gradient())
            return o_.recorded ? k_.sources[source].most_channels : 0;
        if (k_.form)
            return k_.form->is_normalization() ? k_.form->outputs() : k_.form->convolution.input_channels;
        if (k_.is(MPSNN_FAMILY_STATISTICS) && o_.recorded)
            return o_.recorded->size_read(0).channels;
        return k_.is(MPSNN_FAMILY_GRID_SAMPLE) && source == 1 ? 2 : 0;
    }

    mpsnn_reading read(size_t source) const {
        const SourceSettings s = source < k_.sources.size() ? k_.sources[source] : SourceSettings{};
        const Batch &batch = o_.sources[source];
        const mpsnn_image_descriptor &d = batch.like();
        const uint64_t needed = channels_needed(source),
                       there = rest(d.size.channels, s.first_channel, s.most_channels);
        if (there < std::max<uint64_t>(needed, 1))
            fail(MPSNN_ERROR_VALUE, batch.entry(), " is ", explained(d.size),
                 s.first_channel ? text(" and its source_feature_channel_offset ", s.first_channel) : "",
                 s.most_channels < std::max<uint64_t>(needed, 1)
                     ? text(", with a source_feature_channel_max_count of ", s.most_channels)
                     : "",
                 ", which leaves ", there, " channels; the kernel needs ",
                 needed ? text(needed) : "at least 1");
        return {{d.size, d.format}, s.x, s.y, 0, s.first_channel, needed ? needed : there, s.edge_mode};
    }

    Arrival arrival_from(size_t first, uint64_t padding) const {
        Arrival arrival{s_, padding, k_.form ? &*k_.form : nullptr, {}, {}};
        for (size_t i = first; i < readings.size(); i++)
            arrival.sources.push_back(
                {readings[i].shape.size.width, readings[i].shape.size.height, readings[i].channels});
        return arrival;
    }

    Placement apply(const Arrival &arrival) const {
        try {
            return s_.family->place ? s_.family->place(arrival) : Placement{arrival.sources[0], {}};
        } catch (Failure &failure) {
            // The families' messages know no images.
            for (const Batch &source : o_.sources)
                failure.message +=
                    text(&source == &o_.sources[0] ? " (it was given " : " and ", source.entry());
            failure.message += ")";
            throw;
        }
    }

    void require_size(size_t source, const mpsnn_size &wanted, bool with_channels, const char *whose) const {
        const mpsnn_size &given = readings[source].shape.size;
        require(given.width == wanted.width && given.height == wanted.height &&
                    (!with_channels || given.channels == wanted.channels),
                o_.sources[source].entry(), " is ", explained(given), "; it must be the forward ", whose,
                "'s ", wanted);
    }

    mpsnn_size gradient_size() const {
        // A loss checks its labels, and a neuron may have slopes of its own.
        const bool is_loss = k_.is(MPSNN_FAMILY_FORWARD_LOSS);
        const Arrival arrival = arrival_from(1, 0);
        const mpsnn_size result = is_loss || k_.is(MPSNN_FAMILY_NEURON) ? apply(arrival).size : mpsnn_size{};
        if (!o_.recorded) {
            require(readings[0].channels == result.channels, o_.sources[0].entry(), " gives ",
                    readings[0].channels, " channels; it must give the forward result's ", result.channels);
            require_size(0, result, false, "result");
            return arrival.sources[0];
        }
        const Use &forward = *o_.recorded;
        const mpsnn_reading &image = forward.flat.readings[is_loss ? 0 : s_.source_for_gradient(*k_.operand)];
        require_size(0, forward.flat.clip.size, false, "result");
        if (k_.is(MPSNN_FAMILY_SOFT_MAX))
            require_size(1, forward.flat.destination.size, false, "destination");
        else
            require_size(1, image.shape.size, true, "source");
        return k_.is(MPSNN_FAMILY_PAD) ? image.shape.size : forward.size_read(is_loss ? 0 : *k_.operand);
    }

    KernelSettings &k_;
    NodeSettings &s_;
    const Operands &o_;
};

void require_settings(const KernelSettings &k, const Operands &o) {
    require(!refuses_clip(k) || k.clip == no_clip, "clip_rect is set; this kernel supports only the default");
    if (k.is_gradient() && o.recorded)
        return;
    for (size_t i = 0; i < k.sources.size(); i++) {
        const SourceSettings &s = k.sources[i];
        require(!refuses_offset(k) || (s.x == 0 && s.y == 0), "the offset of ", o.sources[i].entry(), " is (",
                s.x, ", ", s.y, "); this kernel supports only 0");
        require(!k.is_binary || (s.window.stride_x == 1 && s.window.stride_y == 1),
                "the stride_in_pixels of ", o.sources[i].entry(), " is ", s.window.stride_x, "x",
                s.window.stride_y, "; this kernel supports only 1");
    }
}

// Which images take part: of each batch, or of one MPSImage that holds several.
void pick_images(Use &use, const Operands &o, const mpsnn_image_descriptor &destination) {
    const KernelSettings &k = use.settings;
    const auto holds_several = [&](const Entry &entry, uint64_t images) {
        require(images == 1 || !k.is(MPSNN_FAMILY_FORWARD_LOSS), entry, " has number_of_images ", images,
                "; pass its batch_representation() instead");
        require(
            images == 1 || crops(k) || (o.batch == 1 && !o.makes_destinations && !o.has_states()), entry,
            " has number_of_images ", images,
            ", so it needs a given destination, no state and no batch; else pass its batch_representation()");
        return images > 1;
    };
    bool is_within = holds_several(o.destinations.entry(), destination.number_of_images) || crops(k);
    for (const Batch &source : o.sources)
        is_within |= holds_several(source.entry(), source.like().number_of_images);

    uint64_t count = rest(is_within ? destination.number_of_images : o.batch, k.clip[2], k.clip[5]);
    if (crops(k))
        count = std::min<uint64_t>(count, k.operation.arrays[0].count / 4);
    for (size_t i = 0; count > 0 && i < o.sources.size(); i++) {
        const uint64_t first = k.sources[std::min(i, k.sources.size() - 1)].first_image,
                       needed = crops(k) ? 1 : count,
                       held = is_within ? o.sources[i].like().number_of_images : o.batch;
        require(first + needed <= held, "the clip takes ", needed, " images from offset.z ", first,
                " on, but ", o.sources[i].entry(), is_within ? " has " : " is in a batch of ", held,
                "; lower the offset's z or the depth of clip_rect");
        use.flat.readings[i].first_image = is_within ? first : 0;
        use.first_source[i] = is_within ? 0 : first;
    }
    if (count == 0)
        return;
    use.flat.clip.image = is_within ? k.clip[2] : 0;
    use.first_destination = is_within ? 0 : k.clip[2];
    use.count = is_within ? o.batch : count;
    use.images = is_within ? count : 1;
}

// Cuts a clip that lies in the destination to what the kernel has for it.
void fit_clip(const KernelSettings &k, const Entry &destination, const mpsnn_size &result, mpsnn_size &clip) {
    if (!k.is_gradient() && !ignores_offset(k) && !refuses_offset(k))
        return;
    require(!is_full(k) || k.is_gradient() || clip.width * clip.height <= 1, "its clip in ", destination,
            " is ", clip.width, "x", clip.height, "; it must be 1x1");
    require(!refuses_clip(k) || (clip.width == result.width && clip.height == result.height), destination,
            " is ", clip.width, "x", clip.height, "; it must have the size of the result, ",
            explained(result));
    clip.width = std::min(clip.width, result.width);
    clip.height = std::min(clip.height, result.height);
}

bool is_like(const mpsnn_reading &a, const mpsnn_reading &b) {
    return a.shape.size == b.shape.size && a.x == b.x && a.y == b.y && a.first_channel == b.first_channel &&
           a.channels == b.channels && a.edge_mode == b.edge_mode;
}

// The base classes have no rule of their own, so each source's window is placed, and the first gives the
// size.
mpsnn_size place_base(KernelSettings &k, const Layout &layout, uint64_t padding) {
    mpsnn_size first{};
    for (size_t i = k.sources.size(); i-- > 0;) {
        const mpsnn_reading &reading = layout.readings[i];
        first = {reading.shape.size.width, reading.shape.size.height, reading.channels};
        if (k.is_gradient())
            return first;
        mpsnn_window window = k.sources[i].window;
        window.stride_x = std::max<uint64_t>(window.stride_x, 1);
        window.stride_y = std::max<uint64_t>(window.stride_y, 1);
        k.move_to(place_window(padding, window, MPSNN_EDGE_ZERO, reading.shape.size, first), i);
    }
    return first;
}

} // namespace

mpsnn_size Use::size_read(size_t source) const {
    const mpsnn_reading &reading = flat.readings[source];
    return {reading.shape.size.width, reading.shape.size.height, reading.channels};
}

bool Use::is_like(const Use &other) const {
    const mpsnn_kernel_use &a = flat, &b = other.flat;
    const auto key = [](const mpsnn_kernel_use &u) {
        return std::tie(u.clip.x, u.clip.y, u.clip.first_channel, u.op.terms.epsilon, u.op.terms.zero_pad_x,
                        u.op.terms.zero_pad_y);
    };
    const bool has_same_parameters =
        settings.is(MPSNN_FAMILY_NEURON) ||
        std::memcmp(&a.op.parameters, &b.op.parameters, settings.operation.family->parameter_bytes) == 0;
    return has_same_parameters && key(a) == key(b) && a.clip.size == b.clip.size &&
           a.destination.size == b.destination.size &&
           std::equal(a.readings, a.readings + settings.sources.size(), b.readings, core::is_like);
}

mpsnn_op op_of(const KernelSettings &k, const char *class_name) {
    const NodeSettings &s = k.operation;
    mpsnn_op op{};
    op.family = s.family->id;
    op.kind = s.kind;
    op.parameters = s.parameters;
    if (k.is(MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH))
        op.parameters.flags = k.is_gradient() ? MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_ALWAYS
                                              : MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_NEVER;
    std::copy(s.arrays.begin(), s.arrays.end(), op.arrays);
    op.source_count = static_cast<uint32_t>(k.sources.size() + k.is(MPSNN_FAMILY_FORWARD_LOSS));
    op.is_gradient = k.is_gradient();
    op.operand = k.operand.value_or(0);
    op.result = op.forward = op.layer = op.labels = MPSNN_NO_INDEX;
    op.accumulator_precision = s.accumulator_precision;
    op.padding = s.custom_padding ? s.padding & ~custom_bits : s.padding;
    op.class_name = class_name;
    op.terms = k.terms;
    return op;
}

void require_fused_slopes(const KernelSettings &k, uint64_t channels) {
    const mpsnn_neuron &neuron = k.terms.fused_neuron;
    require(neuron.type != MPSNN_NEURON_PRELU || neuron.slope_count == channels, "the fused PRELU has ",
            neuron.slope_count, " slopes; it needs one for each of the ", channels, " channels");
}

void follow(KernelSettings &k, const Use &forward) {
    const mpsnn_box &clip = forward.flat.clip;
    const size_t index = k.is(MPSNN_FAMILY_FORWARD_LOSS) ? 0 : k.operation.source_for_gradient(*k.operand);
    const mpsnn_reading &r = forward.flat.readings[index];
    const mpsnn_window &window = forward.settings.sources[index].window;
    SourceSettings &incoming = k.sources[0], &image = k.sources[1];
    incoming = {0, 0, incoming.first_image, MPSNN_EDGE_ZERO, clip.first_channel, clip.size.channels, window};
    image = {r.x, r.y, image.first_image, r.edge_mode, r.first_channel, r.channels, window};
    if (k.is(MPSNN_FAMILY_SOFT_MAX)) {
        image.x = static_cast<int64_t>(clip.x);
        image.y = static_cast<int64_t>(clip.y);
        image.first_channel = clip.first_channel;
    }
    std::copy_n(forward.settings.kernel_offset, 2, k.kernel_offset);
}

mpsnn_image_descriptor suggest(KernelSettings &k, const Operands &o) {
    KernelSettings used = k;
    const Layout layout(used, o);
    const NodeSettings &s = k.operation;
    const uint64_t padding = s.custom_padding ? s.padding & ~custom_bits : s.padding;
    mpsnn_size size{};
    if (!k.is_gradient() || !o.recorded)
        for (SourceSettings &source : k.sources)
            std::tie(source.x, source.y, source.first_image) = std::tuple(0, 0, 0u);
    if (k.is(MPSNN_FAMILY_BASE))
        size = place_base(k, layout, padding);
    else {
        if (k.is(MPSNN_FAMILY_RESHAPE) && !k.is_gradient()) {
            const mpsnn_reading &r = layout.readings[0];
            size = o.reshaped == mpsnn_size{}
                       ? mpsnn_size{r.shape.size.width, r.shape.size.height, r.channels}
                       : o.reshaped;
            require_image_size(used.operation.parameters.size = size, 1, "the reshaped size");
        }
        const Placement placed = layout.place(padding);
        size = placed.size;
        if (k.is_gradient() && o.recorded)
            follow(k, *o.recorded);
        else if (placed.geometry.window.kernel_width > 0) {
            k.move_to(placed.geometry);
            if (is_preset(padding))
                k.sources[0].edge_mode = placed.geometry.edge_mode;
        } else if (k.is(MPSNN_FAMILY_PAD)) {
            k.sources[0].x = -static_cast<int64_t>(s.parameters.pad.before.width);
            k.sources[0].y = -static_cast<int64_t>(s.parameters.pad.before.height);
        }
    }
    size.channels += k.first_channel;
    mpsnn_image_descriptor descriptor = default_descriptor({size, o.sources[0].like().format});
    if (crops(k))
        descriptor.number_of_images = s.arrays[0].count / 4;
    return descriptor;
}

Ref<const Use> resolve(const KernelSettings &given, const char *class_name, const Operands &o,
                       const mpsnn_image_descriptor &destination) {
    const auto use = std::make_shared<Use>(given);
    KernelSettings &k = use->settings;
    mpsnn_node_parameters &p = k.operation.parameters;
    mpsnn_kernel_use &flat = use->flat;
    require_settings(k, o);
    const Layout layout(k, o);
    std::copy(layout.readings.begin(), layout.readings.end(), flat.readings);
    for (size_t i = 0; ignores_offset(k) && i < layout.readings.size(); i++)
        flat.readings[i].x = flat.readings[i].y = 0;
    pick_images(*use, o, destination);

    const Entry entry = o.destinations.entry();
    const mpsnn_size &whole = destination.size;
    mpsnn_size &clip = flat.clip.size;
    const uint64_t first_channel = k.is(MPSNN_FAMILY_STATISTICS) ? 0 : k.first_channel;
    clip = {rest(whole.width, k.clip[0], k.clip[3]), rest(whole.height, k.clip[1], k.clip[4]),
            rest(whole.channels, first_channel, most_channels)};
    const bool reshapes = k.is(MPSNN_FAMILY_RESHAPE) && !k.is_gradient();
    if (reshapes)
        p.size = clip;
    if (k.is(MPSNN_FAMILY_ARITHMETIC) && o.makes_destinations && !k.is_gradient()) {
        const mpsnn_geometry repeated = layout.place(0).geometry;
        p.arithmetic.primary_stride = repeated.strides[0];
        p.arithmetic.secondary_stride = repeated.strides[1];
    }
    const mpsnn_size result =
        reshapes && (use->is_empty() || clip.channels == 0) ? mpsnn_size{1, 1, 1} : layout.result();
    if (clip.channels < result.channels)
        fail(MPSNN_ERROR_VALUE, entry, " has ", whole.channels, " feature_channels; it needs ",
             first_channel + result.channels,
             first_channel ? text(", for ", result.channels,
                                  " after the destination_feature_channel_offset of ", first_channel)
                           : "");
    clip.channels = result.channels;
    fit_clip(k, entry, result, clip);
    require_fused_slopes(k, result.channels);
    if (k.is(MPSNN_FAMILY_PAD) && !k.is_gradient()) {
        const mpsnn_floats &fill = k.operation.arrays[0];
        require(!fill.values || fill.count >= result.channels, "fill_value_array has ", fill.count,
                " values; it needs one for each of the ", result.channels, " channels written to ", entry);
        p.pad.edge_mode = flat.readings[0].edge_mode;
    }

    flat.op = op_of(k, class_name);
    flat.op.source_count = static_cast<uint32_t>(layout.readings.size());
    if (k.is(MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH) && o.has_states())
        flat.op.parameters.flags = MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_ALWAYS;
    flat.kernel_offset_x = k.kernel_offset[0];
    flat.kernel_offset_y = k.kernel_offset[1];
    flat.destination = {whole, destination.format};
    flat.clip.first_channel = first_channel;
    if (k.is(MPSNN_FAMILY_STATISTICS))
        flat.destination.size = clip = k.is_gradient() ? o.recorded->flat.clip.size : clip;
    else if (!use->is_empty()) {
        flat.clip.x = k.clip[0];
        flat.clip.y = k.clip[1];
    }
    return use;
}

} // namespace core
