// The ABI functions that read and write properties by id.
#include "base/object.h"

#include <algorithm>
#include <cstring>

using namespace core;

namespace {

template <class T>
T read(Object &object, mpsnn_property property) {
    static constexpr const char *types[] = {"",          "an integer", "a real", "a string",
                                            "an object", "a list",     "a tuple"};
    Value value = object.get(property);
    if (!value.exists())
        fail(MPSNN_ERROR_TYPE, "an ", object.class_name, " has no property ", property,
             "; mpsnn.h lists those of each class");
    if (!std::holds_alternative<T>(value.held))
        fail(MPSNN_ERROR_TYPE, "property ", property, " of an ", object.class_name, " is ",
             types[value.held.index()], "; use the accessor of that type");
    return std::get<T>(std::move(value.held));
}

template <class T>
T read(mpsnn_handle handle, mpsnn_property property) {
    return read<T>(*find<Object>(handle, "handle"), property);
}

template <class T>
void write(mpsnn_handle handle, mpsnn_property property, T value) {
    const auto object = find<Object>(handle, "handle");
    read<T>(*object, property);
    const ErrorContext error_context(object->class_name);
    if (!object->set(property, value))
        fail(MPSNN_ERROR_TYPE, "property ", property, " is read-only; mpsnn.h marks the writable ones");
}

Tuple read_tuple(mpsnn_handle handle, mpsnn_property property, const uint64_t *values, size_t count) {
    Tuple tuple = read<Tuple>(handle, property);
    require_array(values, count, "values");
    require(count == tuple.size(), "count is ", count, "; property ", property, " has ", tuple.size(),
            " fields");
    return tuple;
}

} // namespace

mpsnn_status mpsnn_get_uint(mpsnn_handle handle, mpsnn_property property, uint64_t *value) {
    return call("mpsnn_get_uint", [&] { pointee(value, "value") = read<uint64_t>(handle, property); });
}

mpsnn_status mpsnn_set_uint(mpsnn_handle handle, mpsnn_property property, uint64_t value) {
    return call("mpsnn_set_uint", [&] { write(handle, property, value); });
}

mpsnn_status mpsnn_get_real(mpsnn_handle handle, mpsnn_property property, double *value) {
    return call("mpsnn_get_real", [&] { pointee(value, "value") = read<double>(handle, property); });
}

mpsnn_status mpsnn_set_real(mpsnn_handle handle, mpsnn_property property, double value) {
    return call("mpsnn_set_real", [&] { write(handle, property, value); });
}

mpsnn_status mpsnn_get_tuple(mpsnn_handle handle, mpsnn_property property, uint64_t *values, size_t count) {
    return call("mpsnn_get_tuple",
                [&] { std::copy_n(read_tuple(handle, property, values, count).begin(), count, values); });
}

mpsnn_status mpsnn_set_tuple(mpsnn_handle handle, mpsnn_property property, const uint64_t *values,
                             size_t count) {
    return call("mpsnn_set_tuple", [&] {
        read_tuple(handle, property, values, count);
        write(handle, property, Tuple(values, values + count));
    });
}

mpsnn_status mpsnn_get_string(mpsnn_handle handle, mpsnn_property property, char *text, size_t capacity,
                              size_t *needed) {
    return call("mpsnn_get_string", [&] {
        require_array(text, capacity, "text");
        const Text value = read<Text>(handle, property);
        pointee(needed, "needed") = value ? value->size() + 1 : 0;
        if (value && *needed <= capacity)
            std::memcpy(text, value->c_str(), *needed);
    });
}

mpsnn_status mpsnn_set_string(mpsnn_handle handle, mpsnn_property property, const char *text, size_t length) {
    return call("mpsnn_set_string", [&] {
        require_array(text, length, "text");
        write(handle, property, text ? Text(std::in_place, text, length) : Text());
    });
}

mpsnn_status mpsnn_get_object(mpsnn_handle handle, mpsnn_property property, mpsnn_handle *value) {
    return create("mpsnn_get_object", value, [&] { return read<Ref<Object>>(handle, property); });
}

mpsnn_status mpsnn_get_object_of_each(const mpsnn_handle *handles, size_t count, mpsnn_property property,
                                      mpsnn_handle *values) {
    return call("mpsnn_get_object_of_each", [&] {
        require_array(values, count, "values");
        Objects objects = find_all<Object>(handles, count, "handles");
        for (Ref<Object> &object : objects)
            object = read<Ref<Object>>(*object, property);
        publish_all(objects, values);
    });
}

mpsnn_status mpsnn_get_list(mpsnn_handle handle, mpsnn_property property, mpsnn_handle *values,
                            size_t capacity, size_t *count) {
    return call("mpsnn_get_list",
                [&] { publish_list(read<Objects>(handle, property), values, capacity, count); });
}
