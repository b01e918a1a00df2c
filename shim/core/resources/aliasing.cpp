#include "resources/aliasing.h"

#include <algorithm>
#include <unordered_map>

namespace core {
namespace {

using Bytes = Footprint::Bytes;

bool touches(const Bytes &a, uint64_t start, uint64_t width) {
    const uint64_t row = start < a.offset + a.width ? 0 : (start - a.offset - a.width) / a.stride + 1;
    return row < a.rows && a.offset + row * a.stride < start + width;
}

// Exact, since blocks of columns of one wider matrix interleave without touching.
bool overlap(const Bytes &a, const Bytes &b) {
    if (a.stride == b.stride)
        return a.offset <= b.offset ? touches(a, b.offset, b.width) : touches(b, a.offset, a.width);
    const Bytes &few = a.rows < b.rows ? a : b, &many = a.rows < b.rows ? b : a;
    for (uint64_t row = 0; row < few.rows; row++)
        if (touches(many, few.offset + row * few.stride, few.width))
            return true;
    return false;
}

struct Interval {
    uint64_t start, end;
    size_t index;
};

// How many intervals cover a point, on average.
double crowding(const std::vector<Interval> &intervals) {
    double total = 0;
    uint64_t end = 0;
    for (const Interval &each : intervals) {
        total += static_cast<double>(each.end - each.start);
        end = std::max(end, each.end);
    }
    return total / static_cast<double>(end);
}

} // namespace

void Footprint::add(const Buffer &buffer, const Bytes &bytes, const Name &name, unsigned use) {
    parts_.push_back({buffer.storage, bytes, name, use});
}

bool Footprint::clash(const Part &a, const Part &b) {
    const Bytes &x = a.bytes, &y = b.bytes;
    const bool in_place =
        a.use & b.use & InPlace && x.offset == y.offset && (x.stride == y.stride || x.rows == 1);
    return (a.use | b.use) & Write && !in_place && overlap(x, y);
}

void Footprint::require_apart(const Part &a, const Part &b) {
    const Part &earlier = &a < &b ? a : b, &later = &a < &b ? b : a;
    if (!clash(earlier, later))
        return;
    const Part &written = later.use & Write ? later : earlier, &other = later.use & Write ? earlier : later;
    fail(MPSNN_ERROR_VALUE, written.name, " overlaps ", other.name, "; each needs its own memory",
         written.use & other.use & InPlace ? ", unless both are the very same elements" : "");
}

// The steps of a sequence lie one below the other or side by side. A sweep along the right axis finds each
// few neighbours, so that a long sequence takes no quadratic time.
void Footprint::require_apart(const Part *const *parts, size_t count) {
    const uint64_t base = parts[0]->bytes.offset;
    const uint64_t stride = (*std::max_element(parts, parts + count, [](const Part *a, const Part *b) {
                                return a->bytes.rows < b->bytes.rows;
                            }))->bytes.stride;
    std::vector<Interval> down, across;
    for (size_t i = 0; i < count; i++) {
        const Bytes &bytes = parts[i]->bytes;
        down.push_back({bytes.offset - base, bytes.end() - base, i});
        const uint64_t column = (bytes.offset - base) % stride;
        if ((bytes.stride == stride || bytes.rows == 1) && column + bytes.width <= stride)
            across.push_back({column, column + bytes.width, i});
    }
    auto &axis = across.size() == down.size() && crowding(across) < crowding(down) ? across : down;
    std::stable_sort(axis.begin(), axis.end(),
                     [](const Interval &a, const Interval &b) { return a.start < b.start; });
    // Reads never meet each other, since every step may read the same matrix.
    std::vector<Interval> reads, writes;
    for (const Interval &next : axis) {
        const Part &part = *parts[next.index];
        const auto meet = [&](std::vector<Interval> &open) {
            const auto has_ended = [&](const Interval &each) { return each.end <= next.start; };
            open.erase(std::remove_if(open.begin(), open.end(), has_ended), open.end());
            for (const Interval &each : open)
                require_apart(*parts[each.index], part);
        };
        if (part.use & Write)
            meet(reads);
        meet(writes);
        (part.use & Write ? writes : reads).push_back(next);
    }
}

void Footprint::require_apart() const {
    std::unordered_map<const Storage *, size_t> places;
    for (const Part &part : parts_)
        if (part.use & Write)
            places.try_emplace(part.storage.get(), places.size());
    std::vector<std::vector<const Part *>> groups(places.size());
    for (const Part &part : parts_)
        if (const auto place = places.find(part.storage.get());
            place != places.end() && !(part.use & Unknown))
            groups[place->second].push_back(&part);
    for (auto &group : groups) {
        std::sort(group.begin(), group.end(), [](const Part *a, const Part *b) {
            return std::pair(a->bytes.offset, a) < std::pair(b->bytes.offset, b);
        });
        // Each stretch of a buffer may have a layout of its own.
        for (size_t first = 0, last = 0; first < group.size(); first = last) {
            uint64_t end = group[last++]->bytes.end();
            while (last < group.size() && group[last]->bytes.offset < end)
                end = std::max(end, group[last++]->bytes.end());
            if (last - first > 1)
                require_apart(&group[first], last - first);
        }
    }
}

void Footprint::record(Commands &commands) const {
    const Part *last = nullptr;
    for (const Part &part : parts_) {
        if (last && last->storage == part.storage && last->use == part.use)
            continue;
        last = &part;
        if (part.use & Write)
            part.storage->written_by(commands);
        else
            commands.keep(part.storage->native);
    }
}

} // namespace core
