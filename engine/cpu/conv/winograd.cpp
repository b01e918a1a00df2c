// A task takes a block of tiles from pixels to points, multiplies at each point, and goes back, all in cache.
#include "cpu/conv/winograd.h"

#include "cpu/conv/padded_input.h"
#include "formulas/sampling.h"

#include <numeric>

namespace engine::cpu {
namespace {

// The same place of different points must not fall into one set of a cache.
size_t skewed(size_t floats) { return round_up(floats, 32) + 16; }

Range share_of(size_t index, size_t count, size_t total) {
    return {total * index / count, total * (index + 1) / count};
}

// What it costs to fetch each vector of so many floats: the more there are, the farther away they lie.
double reading_cost(size_t floats) {
    const double of_a_line = floats <= 128 * 1024 ? 2 : floats <= 1024 * 1024 ? 8 : 16;
    return of_a_line * static_cast<double>(isa().lanes) / 16;
}

struct Tiled {
    Tiled(const ConvolutionShape &shape, const WinogradForm &its_form)
        : s(shape), form(&its_form), points(side() * side()),
          source{s.source,
                 pieces(s.result.width, form->outputs),
                 pieces(s.result.height, form->outputs),
                 form->outputs,
                 s.geometry.before_x,
                 s.geometry.before_y,
                 s.geometry.edge_mode == MPSNN_EDGE_CLAMP},
          result{s.result, source.across, source.down, form->outputs, 0, 0, false},
          tiles(s.batch * source.across * source.down) {}
    size_t side() const { return form->outputs + form->taps - 1; }
    // Costs are in multiplications of one vector.
    double transforming(size_t channels) const {
        return 7.0 * static_cast<double>(points * tiles * vectors(channels));
    }
    static size_t vectors(size_t channels) { return pieces(channels, isa().lanes); }

    ConvolutionShape s;
    const WinogradForm *form;
    size_t points;
    Tiling source, result;
    size_t tiles;
};

class Gathering : public Tiled {
public:
    Gathering(const ConvolutionShape &shape, const WinogradForm &its_form, const Layer &layer)
        : Tiled(shape, its_form), layer_(&layer), pitch_(round_up(s.inputs(), isa().lanes)),
          panels_(pieces(s.outputs(), isa().panel)),
          group_floats_(points * s.inputs() * round_up(s.outputs(), isa().lanes)) {
        // Larger weights need more tiles to pay for each reading of them.
        const size_t most = group_floats_ <= 96 * 1024 ? 2 * tile_rows : most_tiles, threads = thread_count();
        blocks_ = pieces(tiles, most);
        if (blocks_ >= threads)
            blocks_ = std::min(tiles, round_up(blocks_, threads));
        shares_ = std::min(panels_, pieces(threads, blocks_ * s.groups));
        const size_t block = pieces(tiles, blocks_);
        source_step_ = skewed(block * pitch_);
        sums_step_ = skewed(block * isa().panel);
    }

    double cost() const {
        const auto weights = static_cast<double>(group_floats_ / isa().lanes);
        return weights * std::max(static_cast<double>(tiles),
                                  reading_cost(group_floats_) * static_cast<double>(blocks_)) +
               static_cast<double>(shares_) * transforming(s.inputs()) + transforming(s.outputs()) +
               (layer_->is_trained ? 12 * weights : 0);
    }

    Pass prepare(const Ending &ending, Scratch &scratch) {
        scratch.reserve(Scratch::Padded, thread_count() * space());
        if (layer_->is_trained)
            scratch.reserve(Scratch::Packed, s.groups * group_floats_);
        return [self = *this, layout = weights_of(s), ending, &scratch,
                copy = PackedCopy{layer_->is_trained ? nullptr : make_floats(s.groups * group_floats_), 0}](
                   const float *x, float *y) mutable {
            float *weights = copy.memory ? copy.memory->floats() : scratch[Scratch::Packed];
            if (std::exchange(copy.version, self.layer_->version) != self.layer_->version || !copy.memory)
                self.transform_weights(layout, weights);
            const auto epilogue = ending.epilogue();
            parallel_tasks(self.s.groups * self.blocks_ * self.shares_, [&](size_t task, float *spare) {
                self.run(task, {x, y, layout, epilogue.value_or(Epilogue{})}, weights,
                         scratch[Scratch::Padded] + this_thread() * self.space(), spare);
            });
            if (!epilogue)
                ending.apply_in_parallel(y, self.s.result_pixels(), self.s.result.channels);
        };
    }

private:
    static constexpr size_t most_tiles = 5 * tile_rows, most_tile_pixels = 16;
    static_assert(most_tiles <= 32); // see to_result

    struct Operands {
        const float *x;
        float *y;
        const Layout &layout; // of the weights
        Epilogue epilogue;
    };

    size_t space() const { return points * (source_step_ + sums_step_); }

    Window<const float> weights_at(const Layout &layout, size_t group, size_t tap, Range inputs,
                                   Range outputs) const {
        return {layer_->weights->floats() + s.first_weight(group),
                &layout.columns.offsets[tap * s.inputs() + inputs.begin],
                &layout.rows.offsets[outputs.begin],
                inputs.size(),
                outputs.size(),
                layout.rows.run,
                outputs.begin};
    }

    // To [group][panel][point][input][output].
    void transform_weights(const Layout &layout, float *all) const {
        const size_t panel = isa().panel, band = 16, bands = pieces(s.inputs(), band);
        parallel_tasks(s.groups * panels_ * bands, [&](size_t task, float *taps) {
            const size_t group = task / bands / panels_;
            const Range outputs = piece_of(task / bands % panels_, panel, s.outputs()),
                        inputs = piece_of(task % bands, band, s.inputs());
            const size_t width = round_up(outputs.size(), isa().lanes), plane = skewed(band * width);
            for (size_t tap = 0; tap < s.taps(); tap++)
                isa().pack(weights_at(layout, group, tap, inputs, outputs), taps + tap * plane,
                           inputs.size());
            form->from_weights(taps, plane,
                               all + group * group_floats_ + outputs.begin * points * s.inputs() +
                                   inputs.begin * width,
                               s.inputs() * width, inputs.size() * width);
        });
    }

    void run(size_t task, const Operands &given, const float *weights, float *workspace, float *spare) const {
        const size_t group = task / blocks_ / shares_, panel = isa().panel;
        const Range block = share_of(task % blocks_, blocks_, tiles),
                    own = share_of(task / blocks_ % shares_, shares_, panels_);
        const Points spread{workspace, block, s.inputs(), pitch_, source_step_};
        form->from_source(source, given.x + group * s.inputs(), spread);
        const float *b = weights + group * group_floats_ + own.begin * panel * points * s.inputs();
        for (size_t index = own.begin; index < own.end; index++) {
            const Range outputs = piece_of(index, panel, s.outputs());
            const size_t width = round_up(outputs.size(), isa().lanes), plane = s.inputs() * width;
            const Points sums{workspace + points * source_step_, block, outputs.size(), width, sums_step_};
            for (size_t point = 0; point < points; point++, b += plane)
                isa().multiply_dense({spread.at(point), b, sums.at(point), block.size(), s.inputs(), width,
                                      pitch_, 1, width, width, false,
                                      point + 1 < points || index + 1 < own.end ? b + plane : nullptr});
            if (const uint32_t spoiled = form->to_result(result, sums, given.y,
                                                         group * s.outputs() + outputs.begin, given.epilogue))
                recompute(given, block.begin, spoiled, group, outputs, spare);
        }
    }

    // Where a tap of a result pixel reads, or -1 for zeros.
    ptrdiff_t source_of(size_t pixel, size_t tap) const {
        const auto on_axis = [&](size_t position, int64_t before, size_t length) {
            return edge_position(s.geometry.edge_mode, static_cast<int64_t>(position) - before,
                                 static_cast<int64_t>(length));
        };
        const size_t line = pixel / s.result.width, image = line / s.result.height;
        const int64_t x = on_axis(pixel % s.result.width + tap % form->taps, source.before_x, s.source.width),
                      y = on_axis(line % s.result.height + tap / form->taps, source.before_y,
                                  s.source.height);
        if (x < 0 || y < 0)
            return -1;
        return static_cast<ptrdiff_t>(((image * s.source.height + size_t(y)) * s.source.width + size_t(x)) *
                                      s.source.channels);
    }

    // One panel of the tiles whose bits are set, by a product for each tap. The addend is never the result.
    void recompute(const Operands &given, size_t first_tile, uint32_t spoiled, size_t group, Range outputs,
                   float *sums) const {
        constexpr size_t most_pixels = most_tiles * most_tile_pixels, band = 256, widest_panel = 64;
        static_assert((most_pixels + band) * widest_panel <= workspace_floats);
        size_t pixels[most_pixels], count = 0;
        for (size_t tile = first_tile; spoiled; tile++, spoiled >>= 1) {
            const size_t step = result.step, line = tile / result.across, image = line / result.down;
            const Range across = piece_of(tile % result.across, step, s.result.width),
                        down = piece_of(line % result.down, step, s.result.height);
            for (size_t y = down.begin; spoiled & 1 && y < down.end; y++)
                for (size_t x = across.begin; x < across.end; x++)
                    pixels[count++] = (image * s.result.height + y) * s.result.width + x;
        }
        const size_t width = round_up(outputs.size(), isa().lanes);
        float *packed = std::fill_n(sums, count * width, 0.0f);
        ptrdiff_t rows[most_pixels], columns[band];
        std::iota(columns, columns + band, 0);
        Errands none;
        for (size_t tap = 0; tap < s.taps(); tap++) {
            for (size_t i = 0; i < count; i++)
                rows[i] = source_of(pixels[i], tap);
            for (size_t index = 0; index < pieces(s.inputs(), band); index++) {
                const Range inputs = piece_of(index, band, s.inputs());
                const float *x = given.x + group * s.inputs() + inputs.begin;
                isa().pack(weights_at(given.layout, group, tap, inputs, outputs), packed, inputs.size());
                for (size_t first = 0, end; first < count; first = end + 1) {
                    end = static_cast<size_t>(std::find(rows + first, rows + count, -1) - rows);
                    isa().multiply({x, rows + first, columns, end - first, inputs.size(), band, 0}, packed,
                                   inputs.size(), 0, outputs.size(), sums + first * width, width, true, none);
                }
            }
        }
        for (size_t i = 0; i < count; i++)
            rows[i] = static_cast<ptrdiff_t>(pixels[i] * s.result.channels);
        const size_t channel = group * s.outputs() + outputs.begin;
        isa().store(sums, width, {given.y + channel, rows, columns, count, outputs.size(), band, 0},
                    given.epilogue.from_column(channel));
    }

    const Layer *layer_;
    size_t pitch_, panels_, group_floats_;
    size_t blocks_, shares_; // of the tiles, and of the panels
    size_t source_step_, sums_step_;
};

// A task sums one patch of the weights over some of the tiles.
class Weighing : public Tiled {
public:
    Weighing(const ConvolutionShape &shape, const WinogradForm &its_form)
        : Tiled(shape, its_form), down_(pieces(s.outputs(), patch_side)),
          across_(pieces(s.inputs(), patch_side)), rows_(pieces(s.outputs(), down_)),
          width_(round_up(pieces(s.inputs(), across_), isa().lanes)),
          splits_(std::min(pieces(tiles, block_tiles), pieces(thread_count(), patches()))),
          sums_step_(skewed(rows_ * width_)), source_step_(skewed(block_tiles * width_)),
          gradient_step_(skewed(block_tiles * round_up(rows_, isa().lanes))) {
        across_ = pieces(s.inputs(), width_);
        splits_ *= pieces(tiles, splits_ * most_summed_tiles);
    }

    double cost() const {
        return static_cast<double>(points * s.outputs() * vectors(s.inputs()) *
                                   (tiles + 3 * pieces(tiles, block_tiles) + 12 * splits_)) +
               static_cast<double>(down_) * transforming(s.inputs()) +
               static_cast<double>(across_) * transforming(s.outputs());
    }

    WeightPass prepare(Scratch &scratch) const {
        const size_t count = s.result.channels * s.patch();
        scratch.reserve(Scratch::Padded, thread_count() * space());
        scratch.reserve(Scratch::Partial, (splits_ - 1) * count);
        return [self = *this, layout = weights_of(s), count, &scratch](const float *dy, const float *x,
                                                                       float *dw) {
            float *partial = scratch[Scratch::Partial];
            std::atomic<bool> is_spoiled{false};
            parallel_tasks(self.splits_ * self.patches(), [&](size_t task, float *) {
                const size_t split = task / self.patches();
                if (!self.run(task, dy, x, split ? partial + (split - 1) * count : dw, layout,
                              scratch[Scratch::Padded] + this_thread() * self.space()))
                    is_spoiled = true;
            });
            if (is_spoiled) {
                Scratch own;
                const WeightPass direct = direct_weighing(self.s, own);
                own.allocate();
                direct(dy, x, dw);
            } else if (self.splits_ > 1)
                parallel_ranges(count, self.splits_, [&](size_t begin, size_t end) {
                    for (size_t split = 1; split < self.splits_; split++)
                        isa().add(partial + (split - 1) * count + begin, dw + begin, end - begin);
                });
        };
    }

private:
    static constexpr size_t patch_side = 64, block_tiles = 32;
    static constexpr size_t most_summed_tiles = 4096; // a longer sum in float32 would drift

    size_t patches() const { return s.groups * down_ * across_; }
    size_t space() const { return points * (sums_step_ + source_step_ + gradient_step_); }

    // Returns whether its sums are finite.
    bool run(size_t task, const float *dy, const float *x, float *dw, const Layout &layout,
             float *sums) const {
        const size_t group = task / across_ / down_ % s.groups;
        const Range outputs = share_of(task / across_ % down_, down_, s.outputs()),
                    inputs = piece_of(task % across_, width_, s.inputs()),
                    own = share_of(task / patches(), splits_, tiles);
        const size_t blocks = pieces(own.size(), block_tiles);
        for (size_t index = 0; index < blocks; index++) {
            const Range part = share_of(index, blocks, own.size()),
                        block{own.begin + part.begin, own.begin + part.end};
            const Points spread{sums + points * sums_step_, block, inputs.size(), width_, source_step_};
            const Points gradient{spread.at(points), block, outputs.size(), round_up(rows_, isa().lanes),
                                  gradient_step_};
            form->from_source(source, x + group * s.inputs() + inputs.begin, spread);
            form->from_gradient(result, dy + group * s.outputs() + outputs.begin, gradient);
            for (size_t point = 0; point < points; point++)
                isa().multiply_dense({gradient.at(point), spread.at(point), sums + point * sums_step_,
                                      outputs.size(), block.size(), inputs.size(), 1, gradient.tile_step,
                                      width_, width_, index > 0, nullptr});
        }
        // A vector's points are all read before its taps are written, so they can share a place.
        form->to_weights(sums, sums_step_, sums, sums_step_, outputs.size() * width_);
        for (size_t tap = 0; tap < s.taps(); tap++) {
            if (!isa().are_finite(sums + tap * sums_step_, width_, outputs.size(), inputs.size()))
                return false;
            isa().store(sums + tap * sums_step_, width_,
                        {dw + s.first_weight(group), &layout.rows.offsets[outputs.begin],
                         &layout.columns.offsets[tap * s.inputs() + inputs.begin], outputs.size(),
                         inputs.size(), layout.columns.run, tap * s.inputs() + inputs.begin},
                        {});
        }
        return true;
    }

    size_t down_, across_, rows_, width_, splits_, sums_step_, source_step_, gradient_step_;
};

// The cheapest form, if it is clearly cheaper than the plain product.
template <class Method, class... Arguments>
std::optional<Method> cheapest(const ConvolutionShape &s, double plain, const Arguments &...arguments) {
    const mpsnn_window &k = s.geometry.window;
    std::optional<Method> best;
    if (k.kernel_width == k.kernel_height && k.stride_x * k.stride_y * k.dilation_x * k.dilation_y == 1)
        for (const WinogradForm &form : isa().winograd)
            if (form.taps == k.kernel_width)
                if (const Method method(s, form, arguments...);
                    method.cost() < (best ? best->cost() : 0.85 * plain))
                    best = method;
    return best;
}

} // namespace

Pass winograd_gathering(const ConvolutionShape &s, const Layer &layer, const Ending &ending,
                        Scratch &scratch) {
    const size_t weights = s.patch() * Tiled::vectors(s.outputs());
    const double plain = static_cast<double>(weights) * std::max(static_cast<double>(s.result_pixels()),
                                                                 reading_cost(weights * isa().lanes));
    auto method = cheapest<Gathering>(s, plain, layer);
    return method ? method->prepare(ending, scratch) : nullptr;
}

WeightPass winograd_weighing(const ConvolutionShape &s, Scratch &scratch) {
    const auto method = cheapest<Weighing>(
        s, 1.2 * static_cast<double>(s.result_pixels() * s.outputs() * Tiled::vectors(s.patch())));
    return method ? method->prepare(scratch) : nullptr;
}

} // namespace engine::cpu
