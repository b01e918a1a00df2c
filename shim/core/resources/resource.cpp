// The properties and ABI functions that apply to every resource: read counts, synchronization and waits.
#include "resources/resource.h"

#include "resources/batch.h"
#include "resources/native_objects.h"

namespace core {
namespace {

std::vector<Ref<Storage>> storages_of(const std::vector<Ref<Resource>> &resources) {
    std::vector<Ref<Storage>> all;
    for (const auto &resource : resources)
        for (auto &storage : resource->storages())
            all.push_back(std::move(storage));
    keep_distinct(all);
    return all;
}

} // namespace

Value Resource::get(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_READ_COUNT: return read_count ? read_count->count() : 0;
    case MPSNN_PROPERTY_IS_TEMPORARY: return read_count != nullptr;
    case MPSNN_PROPERTY_RESOURCE_SIZE:
        if (read_count) // the back end may have to ask the temporary
            read_count->scope()->await_idle();
        return resource_size();
    case MPSNN_PROPERTY_PURGEABLE_STATE:
        return is_purgeable() ? Value(storages()[0]->purgeable_state) : Value();
    default: return DeviceObject::get(property);
    }
}

bool Resource::is_purgeable() const {
    return kind == MPSNN_KIND_BUFFER || kind == MPSNN_KIND_TEXTURE || kind == MPSNN_KIND_IMAGE;
}

bool Resource::set(mpsnn_property property, const Value &value) {
    // Metal may discard a volatile resource, and never has to. So no back end needs to know the state.
    if (property == MPSNN_PROPERTY_PURGEABLE_STATE) {
        require_range(value.uint(), MPSNN_PURGEABLE_STATE_KEEP_CURRENT, MPSNN_PURGEABLE_STATE_EMPTY, "state");
        if (value.uint() != MPSNN_PURGEABLE_STATE_KEEP_CURRENT)
            storages()[0]->purgeable_state = static_cast<uint32_t>(value.uint());
        return true;
    }
    if (property == MPSNN_PROPERTY_LABEL) {
        DeviceObject::set(property, value);
        forward_label(*this);
        return true;
    }
    if (property != MPSNN_PROPERTY_READ_COUNT)
        return false;
    require_state(read_count != nullptr, "read_count cannot become ", value.uint(),
                  " because the object is permanent; only temporaries have one");
    read_count->set_count(value.uint());
    return true;
}

void Resource::require_usable(const CommandBuffer &commands, const char *name) const {
    require_device(*commands.device, name);
    if (read_count)
        read_count->require_usable(commands.scope.get(), name);
    if (owner_read_count)
        owner_read_count->require_usable(commands.scope.get(), name);
}

void Resource::require_cpu_access(const char *name) const {
    device->require_alive();
    require_state(!read_count, name, " is a temporary, which the CPU cannot reach; use a permanent one");
    require_state(!owner_read_count, name, " belongs to a temporary, which the CPU cannot reach; ",
                  "use a permanent image, or copy to one with a blit encoder");
    for (const auto &storage : storages())
        require_state(storage->mode != MPSNN_STORAGE_MODE_PRIVATE, name,
                      " has private storage, which the CPU cannot reach; use managed storage");
}

void Resource::require_metal_resource() const {
    if (kind != MPSNN_KIND_BUFFER && kind != MPSNN_KIND_TEXTURE)
        fail(MPSNN_ERROR_TYPE, "resource is an ", class_name, "; it must be an MTLBuffer or an MTLTexture");
}

void count_reads(std::initializer_list<Resource *> few) {
    for (auto each = few.begin(); each != few.end(); ++each)
        if ((*each)->read_count && std::find(few.begin(), each, *each) == each)
            (*each)->read_count->add(-1);
}

void count_reads(std::vector<Resource *> resources) {
    keep_distinct(resources);
    for (Resource *resource : resources)
        if (resource->read_count)
            resource->read_count->add(-1);
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_synchronize(mpsnn_command_buffer handle, const mpsnn_handle *handles, size_t count) {
    return call("synchronize", [&] {
        const auto resources = find_resources(handles, count);
        const std::string name =
            resources.empty() ? "synchronize" : text(resources[0]->class_name, ".synchronize");
        const ErrorContext error_context(name.c_str());
        const auto commands = find_open_commands(handle);
        for (const auto &resource : resources) {
            resource->require_device(*commands->device, "the resource");
            require_state(
                !resource->read_count || resource->kind != MPSNN_KIND_STATE,
                "the state is a temporary, which the CPU cannot reach; synchronize permanent states only");
        }
        for (const auto &storage : storages_of(resources))
            storage->synchronize(*commands);
    });
}

mpsnn_status mpsnn_wait_readable(const mpsnn_handle *handles, size_t count, double seconds) {
    return call("mpsnn_wait_readable", [&] {
        const Condition::Deadline deadline(seconds);
        const auto resources = find_resources(handles, count);
        const ErrorContext error_context(resources.empty() ? "" : resources[0]->class_name);
        for (const auto &resource : resources)
            resource->require_cpu_access("it");
        Storage::wait_readable(storages_of(resources), deadline);
    });
}

mpsnn_status mpsnn_add_read_count(const mpsnn_handle *handles, size_t count, int64_t amount,
                                  size_t *distinct) {
    return call("mpsnn_add_read_count", [&] {
        auto resources = find_resources(handles, count, false);
        const ErrorContext error_context(resources.empty() ? "" : resources[0]->class_name);
        for (size_t i = 0; i < resources.size(); i++)
            if (resources[i]->read_count)
                resources[i]->read_count->require_change(amount, ArgumentName("batch", i));
        keep_distinct(resources);
        pointee(distinct, "distinct") = resources.size();
        for (const auto &resource : resources)
            if (resource->read_count)
                resource->read_count->change(amount);
    });
}
