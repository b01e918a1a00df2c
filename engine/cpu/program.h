// A plan made runnable on the CPU: an arena, and a kernel bound to it for each step.
#pragma once

#include "cpu/scratch.h"
#include "planner.h"
#include "states.h"

#include <functional>

namespace engine::cpu {

struct Export {
    uint32_t op;
    size_t index; // among the operation's states
    State state;
};

// What differs from one encode to the next. Each list holds one batch after another.
struct Run {
    std::vector<Image> sources, outputs;
    std::vector<Labels> labels;
    std::vector<Export> exports;
    std::vector<State> states; // of a kernel, where they hold anything; one if it serves the batch
    bool continues = false;    // see mpsnn_kernel_encoding
    uint64_t first_image = 0;  // how many images the graph has had before, which keeps dropout's masks apart
    // By operation. Only a scale with a callback has transforms, one for each image.
    std::vector<float> factors;
    std::vector<std::vector<mpsnn_transform>> transforms;
};

// Where a batch lies: in the arena, or in the caller's own images. Only a run knows, so a kernel keeps this
// and not the pointer.
class Place {
public:
    Place() = default;
    explicit Place(float *fixed) : fixed_(fixed) {}
    explicit Place(float *const *slot) : slot_(slot) {}
    operator float *() const { return slot_ ? *slot_ : fixed_; }

private:
    float *const *slot_ = nullptr;
    float *fixed_ = nullptr;
};

struct Tensor {
    Place data; // null for a result that nobody reads
    size_t batch;
    mpsnn_size size;
    uint32_t format;

    size_t per_image() const { return elements(size); }
    size_t pixels() const { return batch * size.width * size.height; }
    size_t count() const { return batch * per_image(); }
    float *pixel(size_t image, size_t x, size_t y) const {
        return data + ((image * size.height + y) * size.width + x) * size.channels;
    }
};

// What a forward operation and its gradient leave for each other, for updates and for exports.
struct Record {
    std::vector<Parts> states;
    std::vector<double> means, variances; // of a normalization, by state and channel
    // What its forward pass mapped with, and the format that it rounded to.
    std::shared_ptr<Memory> terms;
    uint32_t format = 0;
};

// What a family needs to build the kernel of one step.
struct Site {
    const Op &op;
    const Step &step;
    const mpsnn_geometry &geometry;
    Model &model;
    Scratch &scratch;
    std::vector<Tensor> sources;
    Tensor result;
    // Of all the forward operation's sources. A loss gradient without one has none.
    std::vector<mpsnn_size> forward_sizes;
    Record *record; // the forward operation's, if there is one
    Place addend{};
};

using Kernel = std::function<void(const Run &)>;

class Program {
public:
    // A network has hundreds of kernels' programs, so those borrow their memory for each run.
    enum class Room { Own, Borrowed };

    Program(std::shared_ptr<Model> model, Plan plan, Room room = Room::Own);
    const Plan &plan() const { return plan_; }

    // Of a forward operation. Each run writes over their contents.
    const std::vector<Parts> &states(uint32_t op) const { return records_[op].states; }
    // Room for a copy of one of them, which store() fills.
    State make_export(uint32_t op, size_t index, Memory::When when) const;

    void load(const Run &run) const;
    void compute(size_t first_step, size_t end_step, const Run &run) const;
    void store(const Run &run) const;

    // With borrowed room: all the steps, on images that lie at these places.
    void compute_at(const std::vector<float *> &places, const Run &run);
    size_t borrowed_floats() const { return scratch_.reserved(); }

private:
    Tensor tensor(uint32_t image) const;
    float *in_arena(uint32_t image) const;
    Site site_of(const Step &step);
    void fill(const Export &exported, const Run &run) const;

    std::shared_ptr<Model> model_;
    Plan plan_;
    std::shared_ptr<Memory> arena_;
    mutable std::vector<float *> places_; // by image; load() sets them
    Scratch scratch_;
    std::vector<Record> records_; // by operation
    std::vector<Kernel> kernels_;
};

} // namespace engine::cpu
