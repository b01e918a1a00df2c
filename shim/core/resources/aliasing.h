// The memory that one encode reads and writes.
#pragma once

#include "base/argument_name.h"
#include "resources/resource.h"

namespace core {

class Footprint {
public:
    enum Use : unsigned {
        Read = 0,
        Write = 1,
        InPlace = 2, // a result and a source that both have it may be the very same elements
        Unknown = 4  // the device decides which part is used, so no overlap can be found
    };

    struct Bytes {
        uint64_t offset, rows, width, stride;

        uint64_t end() const { return offset + (rows - 1) * stride + width; }
    };

    void add(const Buffer &buffer, const Bytes &bytes, const Name &name, unsigned use);
    // Fails if anything that is written shares an element with anything else.
    void require_apart() const;
    // From now on the command buffer keeps it all alive, and is known as the writer.
    void record(Commands &commands) const;

private:
    struct Part {
        Ref<Storage> storage;
        Bytes bytes;
        Name name;
        unsigned use;
    };

    static bool clash(const Part &a, const Part &b);
    static void require_apart(const Part &a, const Part &b);
    // Of one buffer, in the order of their offsets.
    static void require_apart(const Part *const *parts, size_t count);

    std::vector<Part> parts_;
};

} // namespace core
