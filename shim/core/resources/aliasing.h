// The memory that one encode reads and writes.
#pragma once

#include "base/argument_name.h"
#include "resources/resource.h"

namespace core {

class MemoryAccesses {
public:
    enum Access : unsigned {
        Read = 0,
        Write = 1,
        InPlace = 2, // a result and a source that both have it may be the very same elements
        Unknown = 4  // the device decides which part is used, so no overlap can be found
    };

    struct Bytes {
        uint64_t offset, rows, width, stride;

        uint64_t end() const { return offset + (rows - 1) * stride + width; }
    };

    void add(const Buffer &buffer, const Bytes &bytes, const ArgumentName &name, unsigned access);
    // Fails if anything that is written shares an element with anything else.
    void require_no_overlap() const;
    // From now on the command buffer keeps it all alive, and is known as the writer.
    void record(CommandBuffer &commands) const;

private:
    struct Entry {
        Ref<Storage> storage;
        Bytes bytes;
        ArgumentName name;
        unsigned access;
    };

    static bool conflicts(const Entry &a, const Entry &b);
    static void require_no_overlap(const Entry &a, const Entry &b);
    // Of one buffer, in the order of their offsets.
    static void require_no_overlap(const Entry *const *entries, size_t count);

    std::vector<Entry> entries_;
};

} // namespace core
