// Builds a network node by node, perhaps with its backward pass, and runs it.
#include "scenarios.h"

#include <map>

namespace fuzz {
namespace {

struct Value {
    mpsnn_image_node node;
    mpsnn_size size;
};

int32_t on_gradient_node(void *, mpsnn_filter_node gradient, mpsnn_filter_node, mpsnn_image_node source,
                         mpsnn_image_node) {
    const ExemptScope spared;
    if (one_in(6))
        mutate_property(one_in(2) ? gradient : source);
    return end_callback();
}

mpsnn_image_node result_of(mpsnn_filter_node node) { return object_of(node, MPSNN_PROPERTY_RESULT_IMAGE); }

// Sometimes uses the family's own constructor, if it has one, and otherwise mpsnn_node_create().
mpsnn_filter_node make_node(const mpsnn_node &d, const Handles &sources) {
    const mpsnn_gradient_inputs inputs{fuzzed(sources[0]), d.state},
        *gradient = d.is_gradient ? &inputs : nullptr;
    const mpsnn_image_node source = fuzzed(sources.back());
    const mpsnn_node_parameters &p = d.parameters;
    if (one_in(3) && (d.is_gradient || !d.state))
        switch (d.family) {
        case MPSNN_FAMILY_CONVOLUTION:
            return make(mpsnn_convolution_node_create, d.kind, source, d.weights, gradient);
        case MPSNN_FAMILY_NEURON: return make(mpsnn_neuron_node_create, source, fuzzed(&p.neuron), gradient);
        case MPSNN_FAMILY_POOLING:
            return make(mpsnn_pooling_node_create, d.kind, source, fuzzed(&p.pooling), gradient);
        case MPSNN_FAMILY_DROPOUT:
            return make(mpsnn_dropout_node_create, source, fuzzed(&p.dropout), gradient);
        case MPSNN_FAMILY_SOFT_MAX: return make(mpsnn_soft_max_node_create, d.kind, source, gradient);
        case MPSNN_FAMILY_LOSS: return make(mpsnn_loss_node_create, source, fuzzed(&p.loss));
        }
    return make(mpsnn_node_create, fuzzed(&d), fuzzed(sources), sources.size());
}

class Network {
public:
    void build() {
        values_.push_back(input(some_size()));
        for (uint32_t left = 1 + below(6); left > 0; left--)
            add(some_family());
        if (!last_)
            return;
        Handles results{values_.back().node};
        if (is_trained_)
            results = differentiate();
        if (one_in(4))
            results.push_back(values_[below(256) % values_.size()].node);
        uint8_t *needed = array<uint8_t>(results.size());
        for (size_t i = 0; i < results.size(); i++)
            needed[i] = !one_in(3);
        const mpsnn_kernel graph = make(mpsnn_graph_create, fuzzed(device), fuzzed(results),
                                        one_in(2) ? needed : nullptr, results.size());
        if (graph)
            run(graph);
    }

private:
    Value input(const mpsnn_size &size) {
        const mpsnn_image_node node = make(mpsnn_image_node_create);
        inputs_[node] = {size, some_format()};
        return {node, size};
    }

    Value like(const Value &value) {
        for (const Value &other : values_)
            if (other.node != value.node && other.size.width == value.size.width &&
                other.size.height == value.size.height && other.size.channels == value.size.channels &&
                !one_in(3))
                return other;
        return one_in(6) ? value : input(altered(value.size));
    }

    mpsnn_family some_family() {
        // The planner fuses these.
        if (one_in(2))
            return one_of({MPSNN_FAMILY_CONVOLUTION, MPSNN_FAMILY_CONVOLUTION, MPSNN_FAMILY_NEURON,
                           MPSNN_FAMILY_NEURON, MPSNN_FAMILY_NORMALIZATION, MPSNN_FAMILY_POOLING,
                           MPSNN_FAMILY_ARITHMETIC});
        const mpsnn_family family = choice(MPSNN_FAMILY_BASE);
        const bool ends = family >= MPSNN_FAMILY_LOSS && family <= MPSNN_FAMILY_INITIAL_GRADIENT;
        return is_trained_ && (ends || family == MPSNN_FAMILY_SCALE) && !wild()
                   ? mpsnn_family{MPSNN_FAMILY_CONVOLUTION}
                   : family;
    }

    // Adds a node only if a graph of it can be encoded. That encode also gives the size of its result.
    bool add(mpsnn_family family) {
        const Value source = one_in(6) ? values_[below(256) % values_.size()] : values_.back();
        mpsnn_node d = some_operation(family, source.size, is_trained_);
        Handles sources{source.node};
        const uint32_t others = family == MPSNN_FAMILY_ARITHMETIC      ? 1
                                : family == MPSNN_FAMILY_FORWARD_LOSS  ? 1 + below(2)
                                : family == MPSNN_FAMILY_CONCATENATION ? below(4)
                                                                       : 0;
        for (size_t i = fuzzed_count(others); i > 0; i--)
            sources.push_back(like(source).node);
        if (family == MPSNN_FAMILY_CONVOLUTION && d.kind == MPSNN_CONVOLUTION_TRANSPOSE && last_ && one_in(3))
            d.state = object_of(last_, MPSNN_PROPERTY_RESULT_STATE);
        const mpsnn_filter_node node = make_node(d, sources);
        if (!node)
            return false;
        if (family == MPSNN_FAMILY_LOSS || family == MPSNN_FAMILY_YOLO_LOSS)
            labels_[object_of(node, MPSNN_PROPERTY_INPUT_LABELS)] = {source.size, reduces(d) || one_in(3)};
        const Value result{result_of(node), {}};
        const Shape shape = configure_and_measure(node, family, result.node);
        if (!shape.size.width)
            return false;
        values_.push_back({result.node, shape.size});
        last_ = node;
        return true;
    }

    Shape configure_and_measure(mpsnn_filter_node node, mpsnn_family family, mpsnn_image_node result) {
        if ((family == MPSNN_FAMILY_CONVOLUTION || family == MPSNN_FAMILY_POOLING) && one_in(3))
            call(mpsnn_set_uint, node, MPSNN_PROPERTY_PADDING, some_padding());
        if ((family == MPSNN_FAMILY_CONVOLUTION || family == MPSNN_FAMILY_NORMALIZATION) && one_in(3))
            call(mpsnn_set_uint, node, MPSNN_PROPERTY_TRAINING_STYLE, choice(3));
        if (one_in(5))
            mutate_property(one_in(2) ? node : result);
        give_callbacks(node, family);
        const mpsnn_kernel trial = make(mpsnn_graph_create, device, &result, nullptr, 1);
        const Handles images = trial ? encode(trial, sources_of(trial), 1) : Handles();
        if (one_in(8)) {
            call(mpsnn_set_uint, result, MPSNN_PROPERTY_EXPORT_FROM_GRAPH, 1);
            give_allocator(result);
        }
        if (one_in(6))
            call(mpsnn_set_uint,
                 object_of(node, one_in(6) ? MPSNN_PROPERTY_INPUT_LABELS : MPSNN_PROPERTY_RESULT_STATE),
                 MPSNN_PROPERTY_EXPORT_FROM_GRAPH, 1);
        return images.empty() ? Shape{} : shape_of(images[0]);
    }

    // Creates the gradient of the last node alone, from an explicit description.
    mpsnn_filter_node explicit_gradient(mpsnn_image_node incoming) {
        mpsnn_node d{};
        if (!call(mpsnn_node_describe, fuzzed(last_), fuzzed(&d)))
            return 0;
        keep(d.weights);
        keep(d.state);
        d.is_gradient = 1;
        d.operand = one_in(4) ? choice(2) : 0;
        d.state = fuzzed(object_of(last_, MPSNN_PROPERTY_RESULT_STATE));
        if (wild())
            d.weights = any(MPSNN_KIND_DATA_SOURCE);
        if (wild())
            d.parameters = some_operation(d.family, values_.back().size, true).parameters;
        Handles sources = make_list(4, mpsnn_get_list, last_, MPSNN_PROPERTY_SOURCE_IMAGE_NODES);
        if (d.family != MPSNN_FAMILY_FORWARD_LOSS)
            sources.resize(1);
        sources.insert(sources.begin(), incoming);
        return make_node(d, sources);
    }

    Handles differentiate() {
        mpsnn_image_node incoming = 0;
        const uint32_t loss_choice = below(6);
        const bool has_loss =
            loss_choice < 3 ? add(loss_choice == 0 ? MPSNN_FAMILY_YOLO_LOSS : MPSNN_FAMILY_LOSS)
            : loss_choice < 4
                ? add(MPSNN_FAMILY_FORWARD_LOSS) && !one_in(3) && add(MPSNN_FAMILY_INITIAL_GRADIENT)
                : false;
        if (!has_loss)
            incoming = input(altered(values_.back().size)).node;
        Handles ends;
        switch (has_loss ? 0 : below(6)) {
        case 3: ends = {explicit_gradient(incoming)}; break;
        case 4: ends = {make(mpsnn_node_gradient, fuzzed(last_), fuzzed(incoming))}; break;
        case 5: ends = make_list(4, mpsnn_node_gradients, fuzzed(last_), fuzzed(incoming)); break;
        default:
            ends = make_list(8, mpsnn_node_training_graph, fuzzed(last_), fuzzed(incoming),
                             one_in(2) ? on_gradient_node : nullptr, nullptr);
            if (one_in(4)) // a second pass gives each layer two gradient nodes
                for (const mpsnn_filter_node end :
                     make_list(8, mpsnn_node_training_graph, last_, incoming, nullptr, nullptr))
                    ends.push_back(end);
        }
        for (mpsnn_handle &end : ends) {
            if (one_in(8))
                mutate_property(end);
            end = result_of(end);
        }
        return ends;
    }

    struct Sources {
        Handles images, labels;
    };

    static Sources sources_of(mpsnn_kernel graph) {
        return {make_list(24, mpsnn_get_list, graph, MPSNN_PROPERTY_SOURCE_IMAGE_NODES),
                make_list(8, mpsnn_get_list, graph, MPSNN_PROPERTY_SOURCE_STATE_NODES)};
    }

    static size_t count_of(mpsnn_kernel graph, mpsnn_property list) {
        size_t count = 0;
        call(mpsnn_get_list, graph, list, nullptr, 0, &count);
        return count;
    }

    Handles encode(mpsnn_kernel graph, const Sources &nodes, size_t batch, uint64_t images_each = 1) {
        Handles images, labels;
        for (const mpsnn_image_node node : nodes.images)
            for (const mpsnn_image image : make_images(
                     {inputs_[node].size, inputs_[node].format, wild() ? between(1, 3) : images_each}, batch))
                images.push_back(image);
        for (const mpsnn_state_node node : nodes.labels)
            for (const mpsnn_state state :
                 make_labels(labels_[node].first, labels_[node].second, batch * images_each))
                labels.push_back(state);
        const size_t results = fuzzed_count(batch * uint_of(graph, MPSNN_PROPERTY_RESULT_IMAGE_IS_NEEDED)),
                     exported =
                         fuzzed_count(batch * count_of(graph, MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES)),
                     states = fuzzed_count(batch * images_each *
                                           count_of(graph, MPSNN_PROPERTY_RESULT_STATE_NODES));
        Handles made[3];
        mpsnn_handle *out[] = {array<mpsnn_image>(results), array<mpsnn_image>(exported),
                               array<mpsnn_state>(states)};
        const mpsnn_graph_arguments a{number(batch), fuzzed(images), images.size(), fuzzed(labels),
                                      labels.size(), fuzzed(out[0]), results,       out[1],
                                      exported,      out[2],         states};
        if (!call(mpsnn_graph_encode, fuzzed(graph), commands(), fuzzed(&a)))
            return {};
        made[0] = keep(out[0], results);
        made[1] = keep(out[1], exported);
        made[2] = keep(out[2], states);
        if (!made[2].empty() && !images.empty() && one_in(2))
            use_exported_states(made[2], images, made[0]);
        if (one_in(3))
            inspect(one_in(4) ? labels : made[below(3)]);
        return made[0];
    }

    void encode_batches(mpsnn_kernel graph, const Sources &nodes, size_t batch) {
        Handles images, labels;
        for (const mpsnn_image_node node : nodes.images)
            images.push_back(make_image_batch(inputs_[node], wild() ? batch + 1 : batch));
        for (const mpsnn_state_node node : nodes.labels)
            labels.push_back(make_labels_batch(labels_[node].first, labels_[node].second, batch));
        const size_t results = fuzzed_count(uint_of(graph, MPSNN_PROPERTY_RESULT_IMAGE_IS_NEEDED)),
                     exported = fuzzed_count(count_of(graph, MPSNN_PROPERTY_INTERMEDIATE_IMAGE_NODES)),
                     states = batch * count_of(graph, MPSNN_PROPERTY_RESULT_STATE_NODES);
        mpsnn_handle *out[] = {array<mpsnn_batch>(results), array<mpsnn_batch>(exported),
                               array<mpsnn_state>(states)};
        const mpsnn_graph_arguments a{number(batch), fuzzed(images), images.size(), fuzzed(labels),
                                      labels.size(), fuzzed(out[0]), results,       out[1],
                                      exported,      out[2],         states,        number(1)};
        // A batch may be split into its elements before the encode, before the commit or after it.
        const auto split_some = [batch] {
            if (one_in(4))
                make_list(batch, mpsnn_get_list, any(MPSNN_KIND_BATCH), MPSNN_PROPERTY_ELEMENTS);
        };
        split_some();
        if (!call(mpsnn_graph_encode, fuzzed(graph), commands(), fuzzed(&a)))
            return;
        const Handles made[] = {keep(out[0], results), keep(out[1], exported), keep(out[2], states), labels};
        split_some();
        inspect(made[below(4)]);
        split_some();
    }

    void run_on_arrays(mpsnn_kernel graph, const Sources &nodes, size_t batch) {
        const size_t source_count = nodes.images.size(), capacity = fuzzed_count(8);
        mpsnn_image_shape *given = array<mpsnn_image_shape>(source_count),
                          *shapes = array<mpsnn_image_shape>(capacity);
        mpsnn_array *sources = array<mpsnn_array>(source_count);
        for (size_t i = 0; i < source_count; i++) {
            given[i] = {inputs_[nodes.images[i]].size, inputs_[nodes.images[i]].format};
            sources[i] = make_array(given[i], batch);
        }
        size_t count = 0;
        if (!call(mpsnn_graph_result_shapes, fuzzed(graph), fuzzed(given), source_count, fuzzed(shapes),
                  capacity, &count) ||
            count > capacity)
            return;
        mpsnn_array *results = array<mpsnn_array>(count);
        for (size_t i = 0; i < count; i++)
            results[i] = source_count && wild() ? sources[0] : make_array(shapes[i], batch);
        call(mpsnn_graph_run, fuzzed(graph), fuzzed(sources), source_count, fuzzed(results), count);
    }

    void infer_shapes(mpsnn_kernel graph, const Sources &nodes) {
        const size_t source_count = fuzzed_count(nodes.images.size()), capacity = fuzzed_count(32);
        mpsnn_image_shape *sources = array<mpsnn_image_shape>(source_count);
        for (size_t i = 0; i < std::min(source_count, nodes.images.size()); i++) {
            const mpsnn_size &size = inputs_[nodes.images[i]].size;
            sources[i] = {{number(size.width), number(size.height), number(size.channels)}, some_format()};
        }
        size_t count = 0;
        call(mpsnn_graph_shapes, fuzzed(graph), fuzzed(sources), source_count,
             fuzzed(array<mpsnn_image_shape>(capacity)), capacity, fuzzed(&count));
    }

    void run(mpsnn_kernel graph) {
        const Sources nodes = sources_of(graph);
        for (uint32_t repeat = 1 + below(3); repeat > 0; repeat--) {
            if (one_in(2))
                call(mpsnn_set_uint, graph, MPSNN_PROPERTY_FORMAT, some_format());
            if (one_in(6))
                mutate_property(graph);
            if (one_in(6))
                infer_shapes(graph, nodes);
            give_allocator(graph);
            if (const size_t batch = one_of({2, 1, 3, 2, 5, 9}); one_in(3))
                encode_batches(graph, nodes, batch);
            else if (nodes.labels.empty() && one_in(3))
                run_on_arrays(graph, nodes, batch);
            else
                encode(graph, nodes, batch, one_in(6) ? fuzzed_count(2 + below(2)) : 1);
            if (!one_in(4))
                finish_commands();
            if (one_in(6))
                call(mpsnn_graph_reload, fuzzed(graph));
            if (one_in(6))
                disrupt();
            if (one_in(6))
                for (auto &[node, shape] : inputs_)
                    shape.size.width += 2;
            if (const Handles copies =
                    one_in(8) ? make_list(8, mpsnn_graph_copy_nodes, fuzzed(graph)) : Handles();
                !copies.empty())
                graph = make(mpsnn_graph_create, device, copies.data(), nullptr, copies.size());
            read_properties(one_in(2) ? graph : last_);
        }
    }

    const bool is_trained_ = one_in(2);
    std::vector<Value> values_;
    mpsnn_filter_node last_ = 0;
    std::map<mpsnn_image_node, Shape> inputs_;
    // The labels' size, and whether their loss image is a scalar.
    std::map<mpsnn_state_node, std::pair<mpsnn_size, bool>> labels_;
};

} // namespace

void use_graph() { Network().build(); }

} // namespace fuzz
