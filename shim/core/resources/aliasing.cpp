// Overlap tests between strided blocks of a buffer.
#include "resources/aliasing.h"

#include <algorithm>
#include <unordered_map>

namespace core {
namespace {

using ByteRows = MemoryAccesses::ByteRows;

bool touches(const ByteRows &a, uint64_t start, uint64_t width) {
    const uint64_t row = start < a.offset + a.width ? 0 : (start - a.offset - a.width) / a.stride + 1;
    return row < a.rows && a.offset + row * a.stride < start + width;
}

// The test is exact, because column blocks of one wide matrix interleave without overlapping.
bool overlap(const ByteRows &a, const ByteRows &b) {
    if (a.stride == b.stride)
        return a.offset <= b.offset ? touches(a, b.offset, b.width) : touches(b, a.offset, a.width);
    const ByteRows &few = a.rows < b.rows ? a : b, &many = a.rows < b.rows ? b : a;
    for (uint64_t row = 0; row < few.rows; row++)
        if (touches(many, few.offset + row * few.stride, few.width))
            return true;
    return false;
}

struct Interval {
    uint64_t start, end;
    size_t index;
};

// The average number of intervals that cover a point.
double mean_coverage(const std::vector<Interval> &intervals) {
    double total = 0;
    uint64_t end = 0;
    for (const Interval &each : intervals) {
        total += static_cast<double>(each.end - each.start);
        end = std::max(end, each.end);
    }
    return total / static_cast<double>(end);
}

} // namespace

void MemoryAccesses::add(const Buffer &buffer, const ByteRows &bytes, const ArgumentName &name,
                         unsigned access) {
    entries_.push_back({buffer.storage, bytes, name, access});
}

bool MemoryAccesses::conflicts(const Entry &a, const Entry &b) {
    const ByteRows &x = a.bytes, &y = b.bytes;
    const bool in_place =
        a.access & b.access & InPlace && x.offset == y.offset && (x.stride == y.stride || x.rows == 1);
    return (a.access | b.access) & Write && !in_place && overlap(x, y);
}

void MemoryAccesses::require_no_overlap(const Entry &a, const Entry &b) {
    const Entry &earlier = &a < &b ? a : b, &later = &a < &b ? b : a;
    if (!conflicts(earlier, later))
        return;
    const Entry &written = later.access & Write ? later : earlier,
                &other = later.access & Write ? earlier : later;
    fail(MPSNN_ERROR_VALUE, written.name, " overlaps ", other.name, "; each needs its own memory",
         written.access & other.access & InPlace ? ", unless both are the very same elements" : "");
}

// The steps of a sequence are stacked either vertically or side by side. A sweep along the less crowded axis
// compares each entry with only a few others, so a long sequence does not take quadratic time.
void MemoryAccesses::require_no_overlap(const Entry *const *entries, size_t count) {
    const uint64_t base = entries[0]->bytes.offset;
    const uint64_t stride = (*std::max_element(entries, entries + count, [](const Entry *a, const Entry *b) {
                                return a->bytes.rows < b->bytes.rows;
                            }))->bytes.stride;
    std::vector<Interval> down, across;
    for (size_t i = 0; i < count; i++) {
        const ByteRows &bytes = entries[i]->bytes;
        down.push_back({bytes.offset - base, bytes.end() - base, i});
        const uint64_t column = (bytes.offset - base) % stride;
        if ((bytes.stride == stride || bytes.rows == 1) && column + bytes.width <= stride)
            across.push_back({column, column + bytes.width, i});
    }
    auto &axis = across.size() == down.size() && mean_coverage(across) < mean_coverage(down) ? across : down;
    std::stable_sort(axis.begin(), axis.end(),
                     [](const Interval &a, const Interval &b) { return a.start < b.start; });
    // Reads are never compared with each other, since every step may read the same matrix.
    std::vector<Interval> reads, writes;
    for (const Interval &next : axis) {
        const Entry &entry = *entries[next.index];
        const auto check_against = [&](std::vector<Interval> &open) {
            const auto has_ended = [&](const Interval &each) { return each.end <= next.start; };
            open.erase(std::remove_if(open.begin(), open.end(), has_ended), open.end());
            for (const Interval &each : open)
                require_no_overlap(*entries[each.index], entry);
        };
        if (entry.access & Write)
            check_against(reads);
        check_against(writes);
        (entry.access & Write ? writes : reads).push_back(next);
    }
}

void MemoryAccesses::require_no_overlap() const {
    std::unordered_map<const Storage *, size_t> group_of;
    for (const Entry &entry : entries_)
        if (entry.access & Write)
            group_of.try_emplace(entry.storage.get(), group_of.size());
    std::vector<std::vector<const Entry *>> groups(group_of.size());
    for (const Entry &entry : entries_)
        if (const auto group_entry = group_of.find(entry.storage.get());
            group_entry != group_of.end() && !(entry.access & Unknown))
            groups[group_entry->second].push_back(&entry);
    for (auto &group : groups) {
        std::sort(group.begin(), group.end(), [](const Entry *a, const Entry *b) {
            return std::pair(a->bytes.offset, a) < std::pair(b->bytes.offset, b);
        });
        // Each run of intersecting byte ranges is checked separately, since it may have its own stride.
        for (size_t first = 0, last = 0; first < group.size(); first = last) {
            uint64_t end = group[last++]->bytes.end();
            while (last < group.size() && group[last]->bytes.offset < end)
                end = std::max(end, group[last++]->bytes.end());
            if (last - first > 1)
                require_no_overlap(&group[first], last - first);
        }
    }
}

void MemoryAccesses::record(CommandBuffer &commands) const {
    const Entry *last = nullptr;
    for (const Entry &entry : entries_) {
        if (last && last->storage == entry.storage && last->access == entry.access)
            continue;
        last = &entry;
        if (entry.access & Write)
            entry.storage->written_by(commands);
        else
            commands.keep(entry.storage->native);
    }
}

} // namespace core
