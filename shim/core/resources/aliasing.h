// Collects the memory that one encode reads and writes, and refuses operands that overlap.
#pragma once

#include "base/argument_name.h"
#include "resources/resource.h"

namespace core {

class MemoryAccesses {
public:
    enum Access : unsigned {
        Read = 0,
        Write = 1,
        InPlace = 2, // a result and a source that both have this bit may be exactly the same elements
        Unknown = 4  // the device decides which part is used, so overlap cannot be checked
    };

    struct ByteRows {
        uint64_t offset, rows, width, stride;

        uint64_t end() const { return offset + (rows - 1) * stride + width; }
    };

    void add(const Buffer &buffer, const ByteRows &bytes, const ArgumentName &name, unsigned access);
    // Fails if a written operand shares an element with any other operand.
    void require_no_overlap() const;
    // Makes the command buffer keep every operand alive, and registers it as the writer of the results.
    void record(CommandBuffer &commands) const;

private:
    struct Entry {
        Ref<Storage> storage;
        ByteRows bytes;
        ArgumentName name;
        unsigned access;
    };

    static bool conflicts(const Entry &a, const Entry &b);
    static void require_no_overlap(const Entry &a, const Entry &b);
    // The entries must belong to one buffer, and be sorted by offset.
    static void require_no_overlap(const Entry *const *entries, size_t count);

    std::vector<Entry> entries_;
};

} // namespace core
