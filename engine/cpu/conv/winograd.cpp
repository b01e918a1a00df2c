// Winograd forward and backward weights. Each task transforms a block of tiles, runs a small GEMM at each
// point, and transforms back, all within the cache.
#include "cpu/conv/winograd.h"

#include "base/command.h"
#include "cpu/conv/padded_input.h"
#include "formulas/sampling.h"

#include <numeric>

namespace engine::cpu {
namespace {

// Pads a stride so that the same element of different points falls in different cache sets.
size_t skewed(size_t floats) { return round_up(floats, 32) + 16; }

Range share_of(size_t index, size_t count, size_t total) {
    return {total * index / count, total * (index + 1) / count};
}

// The cost of reading each vector of an array this large. A larger array lives in a slower cache.
double reading_cost(size_t floats) {
    const double of_a_line = floats <= 128 * 1024 ? 2 : floats <= 1024 * 1024 ? 8 : 16;
    return of_a_line * static_cast<double>(isa().lanes) / 16;
}

struct TiledConvolution {
    TiledConvolution(const ConvolutionShape &shape, const WinogradTransforms &its_transforms)
        : s(shape), transforms(&its_transforms), points(side() * side()),
          source{s.source,
                 ceil_div(s.result.width, transforms->outputs),
                 ceil_div(s.result.height, transforms->outputs),
                 transforms->outputs,
                 s.geometry.before_x,
                 s.geometry.before_y,
                 s.geometry.edge_mode == MPSNN_EDGE_CLAMP},
          result{s.result, source.across, source.down, transforms->outputs, 0, 0, false},
          tiles(s.batch * source.across * source.down) {}
    size_t side() const { return transforms->outputs + transforms->taps - 1; }
    // The unit of every cost is one vector multiplication.
    double transform_cost(size_t channels) const {
        return 7.0 * static_cast<double>(points * tiles * vectors(channels));
    }
    static size_t vectors(size_t channels) { return ceil_div(channels, isa().lanes); }

    ConvolutionShape s;
    const WinogradTransforms *transforms;
    size_t points;
    Tiling source, result;
    size_t tiles;
};

class WinogradForward : public TiledConvolution {
public:
    WinogradForward(const ConvolutionShape &shape, const WinogradTransforms &its_transforms,
                    const LayerWeights &layer)
        : TiledConvolution(shape, its_transforms), layer_(&layer), pitch_(round_up(s.inputs(), isa().lanes)),
          panels_(ceil_div(s.outputs(), isa().panel)),
          group_floats_(points * s.inputs() * round_up(s.outputs(), isa().lanes)) {
        // Larger weights need more tiles in a block to amortize each read of them.
        const size_t most = group_floats_ <= 96 * 1024 ? 2 * tile_rows : max_tiles, threads = thread_count();
        blocks_ = ceil_div(tiles, most);
        if (blocks_ >= threads)
            blocks_ = std::min(tiles, round_up(blocks_, threads));
        shares_ = std::min(panels_, ceil_div(threads, blocks_ * s.groups));
        const size_t block = ceil_div(tiles, blocks_);
        source_step_ = skewed(block * pitch_);
        sums_step_ = skewed(block * isa().panel);
    }

    double cost() const {
        const auto weights = static_cast<double>(group_floats_ / isa().lanes);
        return weights * std::max(static_cast<double>(tiles),
                                  reading_cost(group_floats_) * static_cast<double>(blocks_)) +
               static_cast<double>(shares_) * transform_cost(s.inputs()) + transform_cost(s.outputs()) +
               (layer_->is_trained ? 12 * weights : 0);
    }

    DataPass prepare(const Epilogue &epilogue, Workspace &workspace) {
        workspace.reserve(Workspace::Padded, thread_count() * space());
        if (layer_->is_trained)
            workspace.reserve(Workspace::Packed, s.groups * group_floats_);
        const auto prepacked =
            layer_->is_trained ? nullptr
                               : layer_->prepacked.get({PrepackedCopies::Winograd, s.is_transposed, points},
                                                       s.groups * group_floats_);
        return [self = *this, layout = weights_of(s), epilogue, &workspace, prepacked](const float *x,
                                                                                       float *y) {
            profile_notes.fast_paths |= MPSNN_FAST_PATH_WINOGRAD;
            float *weights = prepacked ? prepacked->memory->floats() : workspace[Workspace::Packed];
            if (!prepacked ||
                std::exchange(prepacked->version, self.layer_->version) != self.layer_->version) {
                self.transform_weights(layout, weights);
                profile_notes.has_prepacked = prepacked != nullptr;
            }
            const auto fused = epilogue.fused();
            parallel_tasks(self.s.groups * self.blocks_ * self.shares_, [&](size_t task, float *scratch) {
                self.run(task, {x, y, layout, fused.value_or(FusedEpilogue{})}, weights,
                         workspace[Workspace::Padded] + this_thread() * self.space(), scratch);
            });
            if (!fused)
                epilogue.apply_in_parallel(y, self.s.result_pixels(), self.s.result.channels);
        };
    }

private:
    static constexpr size_t max_tiles = 5 * tile_rows, max_tile_pixels = 16;
    static_assert(max_tiles <= 32); // to_result() returns one bit for each tile

    struct Operands {
        const float *x;
        float *y;
        const Layout &layout; // the weights' layout
        FusedEpilogue fused;
    };

    size_t space() const { return points * (source_step_ + sums_step_); }

    IndirectMatrix<const float> weights_at(const Layout &layout, size_t group, size_t tap, Range inputs,
                                           Range outputs) const {
        return {layer_->weights->floats() + s.first_weight(group),
                &layout.columns.offsets[tap * s.inputs() + inputs.begin],
                &layout.rows.offsets[outputs.begin],
                inputs.size(),
                outputs.size(),
                layout.rows.run,
                outputs.begin};
    }

    // The transformed layout is [group][panel][point][input][output].
    void transform_weights(const Layout &layout, float *all) const {
        const size_t panel = isa().panel, band = 16, bands = ceil_div(s.inputs(), band);
        parallel_tasks(s.groups * panels_ * bands, [&](size_t task, float *taps) {
            const size_t group = task / bands / panels_;
            const Range outputs = chunk_range(task / bands % panels_, panel, s.outputs()),
                        inputs = chunk_range(task % bands, band, s.inputs());
            const size_t width = round_up(outputs.size(), isa().lanes), plane = skewed(band * width);
            for (size_t tap = 0; tap < s.taps(); tap++)
                isa().pack(weights_at(layout, group, tap, inputs, outputs), taps + tap * plane,
                           inputs.size());
            transforms->from_weights(taps, plane,
                                     all + group * group_floats_ + outputs.begin * points * s.inputs() +
                                         inputs.begin * width,
                                     s.inputs() * width, inputs.size() * width);
        });
    }

    void run(size_t task, const Operands &given, const float *weights, float *buffer, float *scratch) const {
        const size_t group = task / blocks_ / shares_, panel = isa().panel;
        const Range block = share_of(task % blocks_, blocks_, tiles),
                    own = share_of(task / blocks_ % shares_, shares_, panels_);
        const TransformedTiles transformed{buffer, block, s.inputs(), pitch_, source_step_};
        transforms->from_source(source, given.x + group * s.inputs(), transformed);
        const float *b = weights + group * group_floats_ + own.begin * panel * points * s.inputs();
        for (size_t index = own.begin; index < own.end; index++) {
            const Range outputs = chunk_range(index, panel, s.outputs());
            const size_t width = round_up(outputs.size(), isa().lanes), plane = s.inputs() * width;
            const TransformedTiles sums{buffer + points * source_step_, block, outputs.size(), width,
                                        sums_step_};
            for (size_t point = 0; point < points; point++, b += plane)
                isa().small_gemm({transformed.at(point), b, sums.at(point), block.size(), s.inputs(), width,
                                  pitch_, 1, width, width, false,
                                  point + 1 < points || index + 1 < own.end ? b + plane : nullptr});
            if (const uint32_t bad_tiles = transforms->to_result(
                    result, sums, given.y, group * s.outputs() + outputs.begin, given.fused))
                recompute(given, block.begin, bad_tiles, group, outputs, scratch);
        }
    }

    // The source offset that a tap of a result pixel reads, or -1 for zero padding.
    ptrdiff_t source_of(size_t pixel, size_t tap) const {
        const auto on_axis = [&](size_t position, int64_t before, size_t length) {
            return edge_position(s.geometry.edge_mode, static_cast<int64_t>(position) - before,
                                 static_cast<int64_t>(length));
        };
        const size_t line = pixel / s.result.width, image = line / s.result.height;
        const int64_t x = on_axis(pixel % s.result.width + tap % transforms->taps, source.before_x,
                                  s.source.width),
                      y = on_axis(line % s.result.height + tap / transforms->taps, source.before_y,
                                  s.source.height);
        if (x < 0 || y < 0)
            return -1;
        return static_cast<ptrdiff_t>(((image * s.source.height + size_t(y)) * s.source.width + size_t(x)) *
                                      s.source.channels);
    }

    // Recomputes one panel of the bad tiles directly, with one GEMM for each tap. The addend is still intact,
    // because it is never the result.
    void recompute(const Operands &given, size_t first_tile, uint32_t bad_tiles, size_t group, Range outputs,
                   float *sums) const {
        constexpr size_t max_pixels = max_tiles * max_tile_pixels, band = 256, widest_panel = 64;
        static_assert((max_pixels + band) * widest_panel <= scratch_floats);
        size_t pixels[max_pixels], count = 0;
        for (size_t tile = first_tile; bad_tiles; tile++, bad_tiles >>= 1) {
            const size_t step = result.step, line = tile / result.across, image = line / result.down;
            const Range across = chunk_range(tile % result.across, step, s.result.width),
                        down = chunk_range(line % result.down, step, s.result.height);
            for (size_t y = down.begin; bad_tiles & 1 && y < down.end; y++)
                for (size_t x = across.begin; x < across.end; x++)
                    pixels[count++] = (image * s.result.height + y) * s.result.width + x;
        }
        const size_t width = round_up(outputs.size(), isa().lanes);
        float *packed = std::fill_n(sums, count * width, 0.0f);
        ptrdiff_t rows[max_pixels], columns[band];
        std::iota(columns, columns + band, 0);
        Prefetches none;
        for (size_t tap = 0; tap < s.taps(); tap++) {
            for (size_t i = 0; i < count; i++)
                rows[i] = source_of(pixels[i], tap);
            for (size_t index = 0; index < ceil_div(s.inputs(), band); index++) {
                const Range inputs = chunk_range(index, band, s.inputs());
                const float *x = given.x + group * s.inputs() + inputs.begin;
                isa().pack(weights_at(given.layout, group, tap, inputs, outputs), packed, inputs.size());
                for (size_t first = 0, end; first < count; first = end + 1) {
                    end = static_cast<size_t>(std::find(rows + first, rows + count, -1) - rows);
                    isa().gemm_packed({x, rows + first, columns, end - first, inputs.size(), band, 0}, packed,
                                      inputs.size(), 0, outputs.size(), sums + first * width, width, true,
                                      none, nullptr);
                }
            }
        }
        for (size_t i = 0; i < count; i++)
            rows[i] = static_cast<ptrdiff_t>(pixels[i] * s.result.channels);
        const size_t channel = group * s.outputs() + outputs.begin;
        isa().store(sums, width, {given.y + channel, rows, columns, count, outputs.size(), band, 0},
                    given.fused.from_column(channel));
    }

    const LayerWeights *layer_;
    size_t pitch_, panels_, group_floats_;
    size_t blocks_, shares_; // how many blocks the tiles are split into, and how many shares the panels
    size_t source_step_, sums_step_;
};

// The weight gradient. Each task sums one block of the weights over some of the tiles.
class WinogradBackwardWeights : public TiledConvolution {
public:
    WinogradBackwardWeights(const ConvolutionShape &shape, const WinogradTransforms &its_transforms)
        : TiledConvolution(shape, its_transforms), down_(ceil_div(s.outputs(), weight_block_side)),
          across_(ceil_div(s.inputs(), weight_block_side)), rows_(ceil_div(s.outputs(), down_)),
          width_(round_up(ceil_div(s.inputs(), across_), isa().lanes)),
          splits_(std::min(ceil_div(tiles, block_tiles), ceil_div(thread_count(), weight_blocks()))),
          sums_step_(skewed(rows_ * width_)), source_step_(skewed(block_tiles * width_)),
          gradient_step_(skewed(block_tiles * round_up(rows_, isa().lanes))) {
        across_ = ceil_div(s.inputs(), width_);
        splits_ *= ceil_div(tiles, splits_ * max_summed_tiles);
    }

    double cost() const {
        return static_cast<double>(points * s.outputs() * vectors(s.inputs()) *
                                   (tiles + 3 * ceil_div(tiles, block_tiles) + 12 * splits_)) +
               static_cast<double>(down_) * transform_cost(s.inputs()) +
               static_cast<double>(across_) * transform_cost(s.outputs());
    }

    BackwardWeightsPass prepare(Workspace &workspace) const {
        const size_t count = s.result.channels * s.patch();
        workspace.reserve(Workspace::Padded, thread_count() * space());
        workspace.reserve(Workspace::Partial, (splits_ - 1) * count);
        return [self = *this, layout = weights_of(s), count, &workspace](const float *dy, const float *x,
                                                                         float *dw) {
            profile_notes.fast_paths |= MPSNN_FAST_PATH_WINOGRAD_WEIGHTS;
            float *partial = workspace[Workspace::Partial];
            std::atomic<bool> has_non_finite{false};
            parallel_tasks(self.splits_ * self.weight_blocks(), [&](size_t task, float *) {
                const size_t split = task / self.weight_blocks();
                if (!self.run(task, dy, x, split ? partial + (split - 1) * count : dw, layout,
                              workspace[Workspace::Padded] + this_thread() * self.space()))
                    has_non_finite = true;
            });
            if (has_non_finite) {
                Workspace own;
                const BackwardWeightsPass direct = gemm_backward_weights(self.s, own);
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
    static constexpr size_t weight_block_side = 64, block_tiles = 32;
    static constexpr size_t max_summed_tiles = 4096; // a longer sum in float32 would drift

    size_t weight_blocks() const { return s.groups * down_ * across_; }
    size_t space() const { return points * (sums_step_ + source_step_ + gradient_step_); }

    // Returns whether all its sums are finite.
    bool run(size_t task, const float *dy, const float *x, float *dw, const Layout &layout,
             float *sums) const {
        const size_t group = task / across_ / down_ % s.groups;
        const Range outputs = share_of(task / across_ % down_, down_, s.outputs()),
                    inputs = chunk_range(task % across_, width_, s.inputs()),
                    own = share_of(task / weight_blocks(), splits_, tiles);
        const size_t blocks = ceil_div(own.size(), block_tiles);
        for (size_t index = 0; index < blocks; index++) {
            const Range part = share_of(index, blocks, own.size()),
                        block{own.begin + part.begin, own.begin + part.end};
            const TransformedTiles transformed{sums + points * sums_step_, block, inputs.size(), width_,
                                               source_step_};
            const TransformedTiles gradient{transformed.at(points), block, outputs.size(),
                                            round_up(rows_, isa().lanes), gradient_step_};
            transforms->from_source(source, x + group * s.inputs() + inputs.begin, transformed);
            transforms->from_gradient(result, dy + group * s.outputs() + outputs.begin, gradient);
            for (size_t point = 0; point < points; point++)
                isa().small_gemm({gradient.at(point), transformed.at(point), sums + point * sums_step_,
                                  outputs.size(), block.size(), inputs.size(), 1, gradient.tile_step, width_,
                                  width_, index > 0, nullptr});
        }
        // This works in place, because each vector's points are all read before its taps are written.
        transforms->to_weights(sums, sums_step_, sums, sums_step_, outputs.size() * width_);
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

// The tile size with the lowest estimated cost, if it is clearly cheaper than implicit GEMM.
template <class Algorithm, class... Arguments>
std::optional<Algorithm> cheapest(const ConvolutionShape &s, double gemm_cost,
                                  const Arguments &...arguments) {
    const mpsnn_window &k = s.geometry.window;
    std::optional<Algorithm> best;
    if (k.kernel_width == k.kernel_height && k.stride_x * k.stride_y * k.dilation_x * k.dilation_y == 1)
        for (const WinogradTransforms &transforms : isa().winograd)
            if (transforms.taps == k.kernel_width)
                if (const Algorithm algorithm(s, transforms, arguments...);
                    algorithm.cost() < (best ? best->cost() : 0.85 * gemm_cost))
                    best = algorithm;
    return best;
}

} // namespace

DataPass winograd_forward(const ConvolutionShape &s, const LayerWeights &layer, const Epilogue &epilogue,
                          Workspace &workspace) {
    const size_t weights = s.patch() * TiledConvolution::vectors(s.outputs());
    const double gemm_cost = static_cast<double>(weights) * std::max(static_cast<double>(s.result_pixels()),
                                                                     reading_cost(weights * isa().lanes));
    auto algorithm = cheapest<WinogradForward>(s, gemm_cost, layer);
    return algorithm ? algorithm->prepare(epilogue, workspace) : nullptr;
}

BackwardWeightsPass winograd_backward_weights(const ConvolutionShape &s, Workspace &workspace) {
    const auto algorithm = cheapest<WinogradBackwardWeights>(
        s, 1.2 * static_cast<double>(s.result_pixels() * s.outputs() * TiledConvolution::vectors(s.patch())));
    return algorithm ? algorithm->prepare(workspace) : nullptr;
}

} // namespace engine::cpu
