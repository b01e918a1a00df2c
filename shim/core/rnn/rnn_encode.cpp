// Encoding the passes of the recurrent layers on matrices. Apple checks almost none of their arguments.
#include "rnn/rnn_checks.h"
#include "rnn/sequence_encode.h"
#include "rnn/staged_region.h"

using namespace core;

namespace {

uint64_t steps_made = 0;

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

using Regions = std::vector<MatrixRegion>;

// Whether the sequence has steps before or after those of a gradient pass.
bool is_chunk(const TrainingState &first, const mpsnn_rnn_arguments &given) {
    return first.step.previous != 0 || given.recurrent_input_state;
}

class RnnEncode : SequenceEncode {
public:
    RnnEncode(RecurrentLayer &layer, const Ref<CommandBuffer> &commands, const mpsnn_rnn_arguments &given)
        : SequenceEncode(layer, commands, given, names_by_pass), layer_(layer) {
        find_sequences();
        find_weights();
        find_training_states();
        find_recurrent_input();
        find_omitted_terms();
        require_checked();
        accesses_.require_no_overlap();
        for (const Regions *regions : {&sources_, &source_gradients_})
            for (const MatrixRegion &step : *regions)
                add_read(*step.matrix, step.name);
    }

    void encode() {
        if (steps_ == 0)
            return;
        std::vector<void *> training(layer_.is_training ? steps_ : 0),
            outputs(given_.recurrent_output_state_count);
        reserve_handles(training.size() + outputs.size());
        accesses_.record(*commands_);
        if (input_)
            commands_->keep(input_->native);
        for (size_t t = 0; t < training_states_.size(); t++) {
            commands_->keep(training_states_[t]->native);
            training[t] = training_states_[t]->native.get();
        }
        const std::vector<StagedRegion> staged_results = run(training, outputs);
        if (is_gradient_)
            training.clear();
        const auto [new_training, new_outputs] = adopt_all(training, outputs);
        for (const StagedRegion &each : staged_results)
            each.store();
        publish_states(new_training, new_outputs);
        count_reads();
    }

private:
    void find_sequences() {
        const uint64_t inputs = layer_.cells[0].settings.input_channels;
        sources_ = find_sequence(given_.sources, names_.sources, inputs, MemoryAccesses::Read);
        if (is_gradient_)
            source_gradients_ = find_sequence(given_.source_gradients, names_.source_gradients, outputs_,
                                              MemoryAccesses::Read);
        if (!is_gradient_ || is_given(given_.destinations))
            destinations_ = find_sequence(given_.destinations, names_.destinations,
                                          is_gradient_ ? inputs : outputs_, MemoryAccesses::Write);
        if (backward_outputs_)
            backward_destinations_ = find_sequence(given_.backward_destinations, names_.backward_destinations,
                                                   backward_outputs_, MemoryAccesses::Write);
    }

    // The sources must be found first, because they set the number of rows of every other sequence.
    Regions find_sequence(const mpsnn_sequence &sequence, const SequenceNames &names, uint64_t columns,
                          unsigned access) {
        require_steps(sequence, names, access == MemoryAccesses::Write);
        Regions regions;
        regions.reserve(steps_);
        for (size_t t = 0; t < steps_; t++) {
            const ArgumentName name(names.steps, t);
            MatrixRegion &step =
                t > 0 && sequence.matrices[t] == sequence.matrices[t - 1]
                    ? regions.emplace_back(regions[t - 1].matrix, name)
                    : regions.emplace_back(sequence.matrices[t], MPSNN_KIND_MATRIX, *commands_, name);
            step.require_type(MPSNN_DATA_TYPE_FLOAT32);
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
        weights_ = layer_.find_weight_list(given_.weights, given_.weight_count, true, *commands_, "weights");
        if (has_gradients)
            weight_gradients_ = layer_.find_weight_list(given_.weight_gradients, given_.weight_gradient_count,
                                                        false, *commands_, "weight_gradients");
        for (const MatrixRegion &each : weights_)
            each.add_to(accesses_, MemoryAccesses::Read);
        for (const MatrixRegion &each : weight_gradients_)
            each.add_to(accesses_, MemoryAccesses::Write);
    }

    void find_training_states() {
        const size_t count = given_.training_state_count;
        if (!layer_.is_training)
            return;
        require_array(given_.training_states, count, "training_states");
        require(count == steps_, "training_states has ", count, " entries; it must have one for each of the ",
                steps_, " steps", count > steps_ ? ", so empty the list before each forward pass" : "");
        const MatrixVersions versions = versions_of(weights_);
        for (size_t t = 0; is_gradient_ && t < steps_; t++) {
            const ArgumentName name("training_states", t);
            const auto state = find<TrainingState>(given_.training_states[t], name.c_str());
            const TrainingState *before = t > 0 ? training_states_.back().get() : nullptr;
            state->require_from(layer_, name);
            state->require_readable(*commands_, name);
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

    void find_recurrent_input() {
        constexpr const char *name = input_state_name;
        input_ = find_input_state<RecurrentState>();
        if (!input_)
            return;
        if (is_gradient_)
            input_->require_from(layer_, name);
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

    void find_omitted_terms() {
        if (steps_ == 0 || weight_gradients_.empty() || !is_chunk(*training_states_[0], given_))
            return;
        omitted_terms_ = layer_.omitted_terms.value_or(0);
        if (!omitted_terms_)
            return;
        // The back end copies the matrices out of their lists, and Apple copies only float32.
        const bool reads_weights = layer_.cells[0].settings.cell == MPSNN_CELL_GRU;
        for (const Regions *list : {&weight_gradients_, reads_weights ? &weights_ : &weight_gradients_})
            for (const MatrixRegion &each : *list)
                if (each.shape().data_type != MPSNN_DATA_TYPE_FLOAT32)
                    fail(MPSNN_ERROR_UNSUPPORTED, each.name,
                         " has data_type FLOAT16; on this device it must be FLOAT32 to get the weight "
                         "gradients "
                         "of one chunk of a longer sequence");
    }

    // A gradient pass of one step is untried for the same reason as a chunk: its recurrent terms lie outside
    // it.
    void require_checked() const {
        if (steps_ == 0)
            return;
        const bool is_partial = is_gradient_ && (steps_ == 1 || given_.recurrent_output_state_count ||
                                                 is_chunk(*training_states_[0], given_));
        require_checked_pass(*layer_.device, layer_, given_.pass, sources_.back().rows != sources_[0].rows,
                             input_ || is_partial);
    }

    // Apple's gradient pass uses the first step's row stride for all inputs, and likewise for their
    // gradients. So any step with another stride is staged.
    std::vector<StagedRegion> unify_strides(const Regions &steps,
                                            std::vector<mpsnn_matrix_view> &views) const {
        std::vector<StagedRegion> staged;
        for (size_t t = 1; is_gradient_ && t < steps.size(); t++)
            if (const uint64_t row_bytes = steps[0].shape().row_bytes;
                steps[t].rows > 1 && steps[t].shape().row_bytes != row_bytes)
                views[t] = staged.emplace_back(commands_, steps[t], row_bytes, true).view();
        return staged;
    }

    // Returns the destinations that are staged.
    std::vector<StagedRegion> run(std::vector<void *> &training, std::vector<void *> &outputs) const {
        std::vector<mpsnn_matrix_view> views[] = {views_of(sources_),      views_of(source_gradients_),
                                                  views_of(destinations_), views_of(backward_destinations_),
                                                  views_of(weights_),      views_of(weight_gradients_)};
        auto inputs = unify_strides(sources_, views[0]), results = unify_strides(destinations_, views[2]);
        for (const StagedRegion &each : inputs)
            each.load();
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
                                          layer_.combine_mode,
                                          omitted_terms_};
        check(backend().rnn_encode(layer_.native.get(), commands_->native.get(), &encoding));
        return results;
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
            training_states.push_back(std::make_shared<TrainingState>(
                layer_, *commands_, training[t], step(t), versions, layer_.latest_sources[t]));
        for (size_t i = 0; i < outputs.size(); i++)
            recurrent_states.push_back(std::make_shared<RecurrentState>(
                layer_, *commands_, outputs[i], step(is_gradient_ ? i : steps_ - outputs.size() + i),
                is_gradient_));
        publish_all(training_states, given_.training_states);
        publish_all(recurrent_states, given_.recurrent_output_states);
    }

    RecurrentLayer &layer_;
    Regions sources_, source_gradients_, destinations_, backward_destinations_, weights_, weight_gradients_;
    std::vector<Ref<TrainingState>> training_states_; // those that a gradient pass reads
    Ref<RecurrentState> input_;
    MemoryAccesses accesses_;
    uint32_t omitted_terms_ = 0;
};

} // namespace

void RecurrentLayer::prepare_pass(const mpsnn_rnn_arguments &given) {
    if (!backend().rnn_find_omitted_terms || omitted_terms || !is_training ||
        given.pass != MPSNN_RNN_GRADIENT || !given.weight_gradients || !given.training_states ||
        given.training_state_count == 0 ||
        !is_chunk(*find<TrainingState>(given.training_states[0], "training_states[0]"), given))
        return;
    require_checked_pass(*device, *this, given.pass, false, true);
    const mpsnn_rnn_cell cell = cells[0].for_backend();
    void *const native_device = device->for_mps();
    uint32_t matrix_ids = 0;
    check(unlocked([&] { return backend().rnn_find_omitted_terms(native_device, &cell, &matrix_ids); }));
    omitted_terms = matrix_ids;
}

void RecurrentLayer::encode_pass(const Ref<CommandBuffer> &commands, const mpsnn_rnn_arguments &arguments) {
    RnnEncode(*this, commands, arguments).encode();
}
