// The table of handles, and the ABI functions that retain, release and count objects.
#include "base/object.h"

#include "base/loans.h"

#include <atomic>
#include <numeric>

namespace core {
namespace {

// From the top bit down, a handle holds a kind (8 bits), a generation (28) and a slot index (28).
constexpr unsigned field_bits = 28;
constexpr uint64_t field_mask = (uint64_t{1} << field_bits) - 1;
constexpr uint32_t last_kind = MPSNN_KIND_BATCH;

struct HandleSlot {
    Ref<Object> object;
    uint64_t holders = 0, generation = 0;
};

struct HandleTable {
    std::vector<HandleSlot> slots;
    std::vector<size_t> free; // has capacity for every slot, so that a release never allocates
};

HandleTable &table() {
    // Never destroyed, because handles may be released while the process exits.
    static HandleTable *const handles = new HandleTable;
    return *handles;
}

std::atomic<uint64_t> live[last_kind + 1];

HandleSlot *slot_of(mpsnn_handle handle) {
    const size_t index = handle & field_mask;
    HandleSlot *slot = index < table().slots.size() ? &table().slots[index] : nullptr;
    return slot && slot->object && slot->object->handle == handle ? slot : nullptr;
}

HandleSlot &live_slot(mpsnn_handle handle, const char *name) {
    HandleSlot *slot = slot_of(handle);
    if (!slot)
        fail(MPSNN_ERROR_HANDLE, name, " is ",
             handle ? text("the stale or invalid handle ", Hex{handle}) : "null",
             "; it must be a handle that has not been released");
    return *slot;
}

void release(HandleSlot &slot) {
    if (--slot.holders > 0)
        return;
    // The object's destructor may call back into the library, so the table is updated before it runs.
    const Ref<Object> last = std::move(slot.object);
    // A slot that has used up its generations is retired, so no handle is ever issued twice.
    if (++slot.generation <= field_mask)
        table().free.push_back(last->handle & field_mask);
    last->handle = 0;
}

} // namespace

Object::Object(uint32_t object_kind, const char *name) : kind(object_kind), class_name(name) { live[kind]++; }

Object::~Object() { live[kind]--; }

Value Object::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_KIND: return kind;
    case MPSNN_PROPERTY_CLASS_NAME: return Text(class_name);
    case MPSNN_PROPERTY_LABEL: return label;
    default: return {};
    }
}

bool Object::set(mpsnn_property property, const Value &value) {
    if (property == MPSNN_PROPERTY_LABEL)
        label = std::get<Text>(value.held);
    return property == MPSNN_PROPERTY_LABEL;
}

std::string title_of(const std::string &class_name, const Text &label) {
    return label ? text(class_name, " '", label->substr(0, 80), "'") : class_name;
}

const Ref<Object> &object_behind(mpsnn_handle handle, const char *name) {
    return live_slot(handle, name).object;
}

void reserve_handles(size_t count) {
    HandleTable &t = table();
    if (t.free.size() >= count)
        return;
    const size_t before = t.slots.size(), after = 2 * before + count;
    if (after > field_mask)
        fail(MPSNN_ERROR_MEMORY, "too many handles are held; release some");
    t.free.reserve(after);
    t.slots.resize(after);
    for (size_t index = after; index-- > before;)
        t.free.push_back(index);
}

mpsnn_handle publish(const Ref<Object> &object) {
    if (!object)
        return 0;
    if (!object->handle) {
        reserve_handles(1);
        const size_t index = table().free.back();
        table().free.pop_back();
        table().slots[index].object = object;
        object->handle =
            (uint64_t{object->kind} << field_bits | table().slots[index].generation) << field_bits | index;
    }
    table().slots[object->handle & field_mask].holders++;
    return object->handle;
}

void publish_list(const Objects &objects, mpsnn_handle *handles, size_t capacity, size_t *count) {
    require_array(handles, capacity, "the list");
    pointee(count, "count") = objects.size();
    if (objects.size() <= capacity)
        publish_all(objects, handles);
}

BorrowedHandle::~BorrowedHandle() {
    if (HandleSlot *slot = slot_of(handle_))
        release(*slot);
}

BorrowedHandles::~BorrowedHandles() {
    for (mpsnn_handle handle : handles_)
        if (HandleSlot *slot = slot_of(handle))
            release(*slot);
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_retain(mpsnn_handle handle) {
    return call("mpsnn_retain", [&] { live_slot(handle, "handle").holders++; });
}

mpsnn_status mpsnn_release(mpsnn_handle handle) { return mpsnn_release_all(&handle, 1); }

mpsnn_status mpsnn_release_all(const mpsnn_handle *handles, size_t count) {
    const mpsnn_status status = call("mpsnn_release", [&] {
        require_array(handles, count, "handles");
        mpsnn_handle bad = 0;
        for (size_t i = 0; i < count; i++)
            if (HandleSlot *slot = slot_of(handles[i]))
                release(*slot);
            else if (!bad)
                bad = handles[i];
        if (bad)
            live_slot(bad, "handle");
    });
    return_loans();
    return status;
}

mpsnn_status mpsnn_live_objects(uint32_t kind, uint64_t *count) {
    return call("mpsnn_live_objects", [&] {
        require_range(kind, 0, last_kind, "kind");
        pointee(count, "count") = kind == MPSNN_KIND_ANY
                                      ? std::accumulate(live, live + last_kind + 1, uint64_t{0})
                                      : live[kind].load();
    });
}
