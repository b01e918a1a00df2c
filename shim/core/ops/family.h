// All that the core knows of each family of nodes and kernels: Apple's classes, the parameters, and the shape
// rule.
#pragma once

#include "ops/data_source.h"

#include <array>

namespace core {

template <class Function>
struct Callback {
    Function function = nullptr;
    void *context = nullptr;

    explicit operator bool() const { return function != nullptr; }
    uint64_t token() const { return function ? reinterpret_cast<uintptr_t>(context) : 0; }
};

struct Family;

// What a forward node and its gradient node have in common.
struct NodeSettings {
    const Family *family;
    uint32_t kind = 0;
    bool is_standalone = false; // they are a stand-alone kernel's
    uint64_t serial = 0;        // rises in the order in which nodes are made, and stays the same in a copy
    mpsnn_node_parameters parameters{};
    std::array<mpsnn_floats, 4> arrays{};
    std::array<Floats, 4> owned{}; // what the arrays, or a neuron's slopes, point to
    Ref<DataSource> weights{};
    uint64_t padding = MPSNN_PADDING_SIZE_SAME;
    uint32_t training_style = MPSNN_TRAINING_STYLE_UPDATE_DEVICE_GPU;
    uint32_t accumulator_precision = MPSNN_ACCUMULATOR_FLOAT;
    Callback<mpsnn_padding_callback> custom_padding{};
    Callback<mpsnn_factor_callback> factor{};
    Callback<mpsnn_transform_callback> transform{};

    bool is(mpsnn_family id) const;
    bool is(mpsnn_family id, uint32_t its_kind) const { return is(id) && kind == its_kind; }
    // Which forward source a gradient for `operand` reads.
    size_t source_for_gradient(size_t operand) const {
        return is(MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_MULTIPLY) ? 1 - operand : operand;
    }
};

// A forward operation's result, and where its window lies.
struct OutputShape {
    mpsnn_size size;
    mpsnn_geometry geometry;
};

// What a shape rule works from.
struct InputShapes {
    const NodeSettings &settings;
    uint64_t padding;        // the method, or a preset
    const WeightsSpec *spec; // null for a family without weights
    std::vector<mpsnn_size> sources;
    std::optional<OutputShape>
        reversed; // the source and the window of the convolution that a transpose reverses
};

// Where a property lies among the parameters.
struct PropertyField {
    std::variant<std::monostate, uint32_t *, uint64_t *, float *, mpsnn_size *, uint64_t (*)[6]> pointer;
    bool is_writable;
};

template <class T>
PropertyField read_only(T &field) {
    return {&field, false};
}

template <class T>
PropertyField writable(T &field) {
    return {&field, true};
}

template <class T>
PropertyField writable_if_standalone(const NodeSettings &settings, T &field) {
    return {&field, settings.is_standalone};
}

// Apple's node classes or kernel classes for one kind.
struct Classes {
    mpsnn_family family;
    uint32_t kind;
    const char *forward, *gradient, *state; // null where there is none
};

struct Family {
    explicit Family(mpsnn_family its_id);

    mpsnn_family id;
    std::vector<Classes> node_classes; // indexed by kind; empty if the family has only kernels
    size_t min_sources = 1, max_sources = 1;
    size_t parameter_bytes;
    bool has_weights = false, takes_labels = false, gradient_has_own_parameters = false;
    // Checks new or changed parameters, and completes them.
    void (*check)(NodeSettings &settings) = nullptr;
    PropertyField (*find_property)(NodeSettings &settings, mpsnn_property property) = nullptr;
    // Whether a gradient node's parameters suit those of its forward node.
    bool (*parameters_match)(const mpsnn_node_parameters &gradient,
                             const mpsnn_node_parameters &forward) = nullptr;
    // Whether the values of a data source suit the node.
    void (*require_weights)(const NodeSettings &settings, const WeightsSpec &spec,
                            bool is_gradient) = nullptr;
    // Without one, the result has the size of the first source.
    OutputShape (*infer_shape)(const InputShapes &inputs) = nullptr;
};

inline bool NodeSettings::is(mpsnn_family id) const { return family->id == id; }

// How many of MPSNN_GAMMA_AND_BETA and MPSNN_MEAN_AND_VARIANCE a layer with these settings has.
inline uint32_t pair_count(const NodeSettings &settings) {
    return settings.is(MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH) ? 2 : 1;
}

const Family &family_of(mpsnn_family id);
// Both fail for an operation that has no kernel.
const Classes &kernel_classes(mpsnn_family family, uint32_t kind);
const char *kernel_class(const mpsnn_image_kernel &description);

// Checks and copies what a description has for a node, or for a kernel.
NodeSettings settings_of(const mpsnn_node &description, bool is_standalone);
// The reverse, without any handles.
mpsnn_node description_of(const NodeSettings &settings, std::optional<uint32_t> operand);
// The properties that lie among the parameters, in the manner of Object::get() and set().
Value get_parameter(NodeSettings &settings, mpsnn_property property);
bool set_parameter(NodeSettings &settings, bool is_gradient, mpsnn_property property, const Value &value);
// Whether a gradient uses its forward operation's parameters, whatever it shows as its own.
bool takes_forward_parameters(const NodeSettings &settings);
// Whether a forward operation's state serves that gradient.
bool state_suits(const NodeSettings &forward, mpsnn_family family, uint32_t kind);
// What a gradient needs of an operand of arithmetic.
void require_every_element_read(const mpsnn_size &operand, const mpsnn_size &stride);
// The part of a source that a source clip takes.
mpsnn_size clipped(const mpsnn_size &source, const uint64_t (&clip)[6], const char *name);

// One for each family_*.cpp.
void add_window_families(std::vector<Family> &families);
void add_pointwise_families(std::vector<Family> &families);
void add_normalization_families(std::vector<Family> &families);
void add_shape_families(std::vector<Family> &families);
void add_loss_families(std::vector<Family> &families);
void add_kernel_families(std::vector<Family> &families);

// A size as messages first give it.
struct SizeWithAxes {
    mpsnn_size size;
};
inline SizeWithAxes with_axes(const mpsnn_size &size) { return {size}; }
inline void append(std::string &joined, const SizeWithAxes &part) {
    joined += text(part.size, " (width x height x channels)");
}

} // namespace core
