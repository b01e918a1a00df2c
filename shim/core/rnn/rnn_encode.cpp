// Encoding the passes of the recurrent layers. Apple checks almost none of their arguments, so the core does.
#include "rnn/rnn_state.h"

#include <unordered_map>

using namespace core;

namespace {

uint64_t steps_made = 0;

struct SequenceNames {
    const char *matrices, *offsets; // null if the pass has no such argument
};

struct PassNames {
    SequenceNames sources, source_gradients, destinations, backward_destinations;
};

constexpr PassNames names_by_pass[] = {
    {{"source_matrices", "source_offsets"}, {}, {"destination_matrices", "destination_offsets"}, {}},
    {{"forward_sources", "forward_source_offsets"},
     {"source_gradients", "source_gradient_offsets"},
     {"destination_gradients", "destination_offsets"},
     {}},
    {{"source_sequence", nullptr},
     {},
     {"destination_forward_matrices", nullptr},
     {"destination_backward_matrices", nullptr}}};

bool is_given(const mpsnn_sequence &sequence) {
    return sequence.matrices || sequence.count || sequence.offsets || sequence.offset_count;
}

void require_absent(bool is_given, const char *field) {
    require(!is_given, field, " is given; this pass takes none");
}

using Regions = std::vector<MatrixRegion>;

std::vector<mpsnn_matrix_view> views_of(const Regions &regions) {
    std::vector<mpsnn_matrix_view> views;
    views.reserve(regions.size());
    for (const MatrixRegion &region : regions)
        views.push_back(region.view());
    return views;
}

class RnnEncode {
public:
    RnnEncode(RecurrentLayer &layer, CommandBuffer &commands, const mpsnn_rnn_arguments &given)
        : layer_(layer), commands_(commands), given_(given), steps_(given.sources.count),
          is_gradient_(given.pass == MPSNN_RNN_GRADIENT) {
        require_zeros(given.reserved);
        const uint32_t own = layer.is_training ? MPSNN_RNN_GRADIENT : MPSNN_RNN_BIDIRECTIONAL;
        require(given.pass == MPSNN_RNN_FORWARD || given.pass == own, "pass is ", given.pass,
                "; for this layer it must be 0 or ", own);
        find_sequences();
        find_weights();
        find_training_states();
        find_recurrent_states();
        accesses_.require_no_overlap();
        require_reads();
    }

    void encode() {
        if (steps_ == 0)
            return;
        std::vector<void *> training(layer_.is_training ? steps_ : 0),
            outputs(given_.recurrent_output_state_count);
        reserve_handles(training.size() + outputs.size());
        accesses_.record(commands_);
        if (input_)
            commands_.keep(input_->native);
        for (size_t t = 0; t < training_states_.size(); t++) {
            commands_.keep(training_states_[t]->native);
            training[t] = training_states_[t]->native.get();
        }
        run(training, outputs);
        if (is_gradient_)
            training.clear();
        const auto [new_training, new_outputs] = adopt_all(training, outputs);
        publish_states(new_training, new_outputs);
        for (const auto &[read_count, reads] : reads_)
            read_count->add(-static_cast<int64_t>(reads));
    }

private:
    void find_sequences() {
        const PassNames &names = names_by_pass[given_.pass];
        const uint64_t inputs = layer_.cells[0].settings.input_channels;
        const bool is_bidirectional = given_.pass == MPSNN_RNN_BIDIRECTIONAL;
        require_absent(!is_gradient_ && is_given(given_.source_gradients), "source_gradients");
        require_absent(!is_bidirectional && is_given(given_.backward_destinations), "backward_destinations");
        uint64_t outputs = layer_.output_channels(
            is_bidirectional ? std::optional<uint32_t>(MPSNN_RNN_SEQUENCE_DIRECTION_FORWARD) : std::nullopt);
        const uint64_t backward =
            is_bidirectional ? layer_.output_channels(MPSNN_RNN_SEQUENCE_DIRECTION_BACKWARD) : 0;
        const bool joins =
            is_bidirectional && layer_.combine_mode != MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_NONE;
        require(!joins || outputs == backward, "the forward layers give ", outputs,
                " channels and the backward ones ", backward,
                "; to be added or concatenated they must give as many");
        if (joins && layer_.combine_mode == MPSNN_RNN_BIDIRECTIONAL_COMBINE_MODE_CONCATENATE)
            outputs += backward;

        sources_ = find_sequence(given_.sources, names.sources, inputs, MemoryAccesses::Read);
        if (is_gradient_)
            source_gradients_ =
                find_sequence(given_.source_gradients, names.source_gradients, outputs, MemoryAccesses::Read);
        if (!is_gradient_ || is_given(given_.destinations))
            destinations_ = find_sequence(given_.destinations, names.destinations,
                                          is_gradient_ ? inputs : outputs, MemoryAccesses::Write);
        if (is_bidirectional && !joins)
            backward_destinations_ = find_sequence(given_.backward_destinations, names.backward_destinations,
                                                   backward, MemoryAccesses::Write);
        if (is_gradient_)
            for (const Regions *regions : {&sources_, &destinations_})
                for (const MatrixRegion &step : *regions)
                    require(step.rows == 1 || step.shape().row_bytes == regions->front().shape().row_bytes,
                            step.name, " has row_bytes ", step.shape().row_bytes,
                            "; it must have the first step's ", regions->front().shape().row_bytes,
                            ", since Apple consults no other");
    }

    // The sources must be found first, because they set the number of rows of every other sequence.
    Regions find_sequence(const mpsnn_sequence &sequence, const SequenceNames &names, uint64_t columns,
                          unsigned access) {
        require_array(sequence.matrices, sequence.count, names.matrices);
        require_one_each(sequence.count, names.matrices);
        if (sequence.offsets || sequence.offset_count) {
            require_absent(!names.offsets, "an array of offsets");
            require_array(sequence.offsets, sequence.offset_count, names.offsets);
            require_one_each(sequence.offset_count, names.offsets);
        }
        Regions regions;
        regions.reserve(steps_);
        for (size_t t = 0; t < steps_; t++) {
            MatrixRegion &step = regions.emplace_back(sequence.matrices[t], MPSNN_KIND_MATRIX, commands_,
                                                      ArgumentName(names.matrices, t));
            step.require_type(MPSNN_DATA_TYPE_FLOAT32);
            step.require_single();
            require(step.columns == columns, step.name, " has ", step.columns, " columns; it must have ",
                    columns);
            if (!sources_.empty())
                require(step.rows == sources_[t].rows, step.name, " has ", step.rows,
                        " rows; it must have the ", sources_[t].rows, " of ", sources_[t].name);
            else if (t > 0)
                require(step.rows <= regions[t - 1].rows, step.name, " has ", step.rows,
                        " rows and the step before ", regions[t - 1].rows,
                        "; rows may only get fewer, so sort the sequences longest first");
            if (sequence.offsets)
                shift(step, sequence.offsets[t], names.offsets, t);
            step.add_to(accesses_, access);
        }
        return regions;
    }

    void require_one_each(size_t count, const char *name) const {
        require(count == steps_, name, " has ", count, " entries; it must have one for each of the ", steps_,
                " steps of ", names_by_pass[given_.pass].sources.matrices);
    }

    static void shift(MatrixRegion &step, uint64_t offset, const char *name, size_t t) {
        const Matrix &matrix = *step.matrix;
        const uint64_t max_offset = matrix.buffer->length - matrix.offset -
                                    (step.rows - 1) * step.shape().row_bytes - step.columns * sizeof(float);
        if (offset % sizeof(float) != 0 || offset > max_offset)
            fail(MPSNN_ERROR_VALUE, ArgumentName(name, t), " is ", offset, "; it counts bytes, and for ",
                 step.name, " must be a multiple of 4 and at most ", max_offset);
        step.shift = offset;
    }

    void find_weights() {
        const bool has_gradients = given_.weight_gradients || given_.weight_gradient_count;
        require_absent(!is_gradient_ && has_gradients, "weight_gradients");
        require_absent(!layer_.is_training && (given_.weights || given_.weight_count), "weights");
        weights_ = layer_.find_weight_list(given_.weights, given_.weight_count, true, commands_, "weights");
        if (has_gradients)
            weight_gradients_ = layer_.find_weight_list(given_.weight_gradients, given_.weight_gradient_count,
                                                        false, commands_, "weight_gradients");
        for (const MatrixRegion &each : weights_)
            each.add_to(accesses_, MemoryAccesses::Read);
        for (const MatrixRegion &each : weight_gradients_)
            each.add_to(accesses_, MemoryAccesses::Write);
    }

    void find_training_states() {
        const size_t count = given_.training_state_count;
        if (!layer_.is_training)
            return require_absent(given_.training_states || count, "training_states");
        require_array(given_.training_states, count, "training_states");
        require(count == steps_, "training_states has ", count, " entries; it must have one for each of the ",
                steps_, " steps", count > steps_ ? ", so empty the list before each forward pass" : "");
        const MatrixVersions versions = versions_of(weights_);
        for (size_t t = 0; is_gradient_ && t < steps_; t++) {
            const ArgumentName name("training_states", t);
            const auto state = find<TrainingState>(given_.training_states[t], name.c_str());
            const TrainingState *before = t > 0 ? training_states_.back().get() : nullptr;
            state->require_from(layer_, commands_, name);
            require(state->step.rows == sources_[t].rows, name, " is of a step with ", state->step.rows,
                    " rows; it must be of ", sources_[t].name, ", which has ", sources_[t].rows);
            require_state(
                (before && before->weights == state->weights) || *state->weights == versions, name,
                " is stale: the weights are not those of its forward pass, or have been written since; "
                "encode the forward pass again");
            // The caller may have copied the source again for this pass, so a different source is not an
            // error. Only the input of a later forward pass is sure to be wrong.
            const MatrixVersion source = version_of(sources_[t]);
            require_state(
                state->source == source || t >= layer_.latest_sources.size() ||
                    !(layer_.latest_sources[t] == source),
                name, " is stale: ", sources_[t].name,
                " is the input of a later forward pass; give that pass's states, or this state's input");
            require(
                !before || before->step.number == state->step.previous, name,
                " is not of the step after the entry before it; give the states of one sequence, in order");
            training_states_.push_back(state);
        }
    }

    void find_recurrent_states() {
        constexpr const char *name = "recurrent_input_state";
        const size_t count = given_.recurrent_output_state_count;
        require_absent(given_.pass == MPSNN_RNN_BIDIRECTIONAL && (count || given_.recurrent_input_state),
                       "a recurrent state");
        require_array(given_.recurrent_output_states, count, "recurrent_output_states");
        const size_t made = layer_.stores_all_states ? steps_ : std::min<size_t>(steps_, 1);
        require(count == 0 || count == made, "recurrent_output_state_count is ", count, "; it must be 0 or ",
                made);
        input_ = find_optional<RecurrentState>(given_.recurrent_input_state, name);
        if (!input_)
            return;
        input_->require_from(layer_, commands_, name);
        require(input_->holds_gradients == is_gradient_, name, " comes from a ",
                is_gradient_ ? "forward" : "gradient", " pass; it must come from a ",
                is_gradient_ ? "gradient" : "forward", " pass");
        input_->add_to(accesses_, name);
        if (steps_ > 0 && is_gradient_)
            require(input_->step.previous == training_states_.back()->step.number, name,
                    " is not of the step after this pass's last; take it from the gradient pass of the next "
                    "chunk, whose forward pass was given this chunk's state");
        else if (steps_ > 0)
            require(input_->step.rows >= sources_[0].rows, name, " has ", input_->step.rows,
                    " rows; it must have at least the ", sources_[0].rows, " of ", sources_[0].name);
    }

    // Each entry of a sequence counts as one read. States and weights keep their counts, because no recurrent
    // encode of Apple's is known to decrement them.
    void require_reads() {
        for (const Regions *regions : {&sources_, &source_gradients_})
            for (const MatrixRegion &step : *regions)
                if (ReadCount *read_count = step.matrix->read_count.get())
                    require_state(++reads_[read_count] <= read_count->count(), step.name,
                                  " is a temporary whose read_count of ", read_count->count(),
                                  " is used up by earlier entries; it needs one for each");
    }

    void run(std::vector<void *> &training, std::vector<void *> &outputs) const {
        const std::vector<mpsnn_matrix_view> views[] = {
            views_of(sources_),      views_of(source_gradients_),
            views_of(destinations_), views_of(backward_destinations_),
            views_of(weights_),      views_of(weight_gradients_)};
        const mpsnn_rnn_encoding encoding{given_.pass,
                                          steps_,
                                          data_or_null(views[0]),
                                          data_or_null(views[1]),
                                          data_or_null(views[2]),
                                          data_or_null(views[3]),
                                          data_or_null(views[4]),
                                          data_or_null(views[5]),
                                          weights_.size(),
                                          data_or_null(training),
                                          input_ ? input_->native.get() : nullptr,
                                          data_or_null(outputs),
                                          outputs.size(),
                                          layer_.training_states_are_temporary,
                                          layer_.outputs_are_temporary,
                                          layer_.accumulates,
                                          layer_.combine_mode};
        check(backend().rnn_encode(layer_.native.get(), commands_.native.get(), &encoding));
    }

    void publish_states(const std::vector<Native> &training, const std::vector<Native> &outputs) const {
        const uint64_t first = steps_made + 1, start = input_ ? input_->step.number : 0;
        steps_made += steps_;
        const auto step = [&](size_t t) {
            return is_gradient_ ? training_states_[t]->step
                                : TimeStep{first + t, t > 0 ? first + t - 1 : start, sources_[t].rows};
        };
        const auto versions = std::make_shared<const MatrixVersions>(versions_of(weights_));
        if (!training.empty())
            layer_.latest_sources = versions_of(sources_);
        Objects training_states, recurrent_states;
        for (size_t t = 0; t < training.size(); t++)
            training_states.push_back(std::make_shared<TrainingState>(layer_, commands_, training[t], step(t),
                                                                      versions, layer_.latest_sources[t]));
        for (size_t i = 0; i < outputs.size(); i++)
            recurrent_states.push_back(std::make_shared<RecurrentState>(
                layer_, commands_, outputs[i], step(is_gradient_ ? i : steps_ - outputs.size() + i),
                is_gradient_));
        publish_all(training_states, given_.training_states);
        publish_all(recurrent_states, given_.recurrent_output_states);
    }

    RecurrentLayer &layer_;
    CommandBuffer &commands_;
    const mpsnn_rnn_arguments &given_;
    const size_t steps_;
    const bool is_gradient_;
    Regions sources_, source_gradients_, destinations_, backward_destinations_, weights_, weight_gradients_;
    std::vector<Ref<TrainingState>> training_states_; // those that a gradient pass reads
    Ref<RecurrentState> input_;
    MemoryAccesses accesses_;
    std::unordered_map<ReadCount *, uint64_t> reads_;
};

} // namespace

mpsnn_status mpsnn_rnn_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                              const mpsnn_rnn_arguments *arguments) {
    return call_layer(handle, [&](RecurrentLayer &layer) {
        const auto commands = layer.begin_encode(commands_handle);
        RnnEncode(layer, *commands, pointee(arguments, "arguments")).encode();
    });
}
