// The base class of every ABI object, the values of properties, and the conversion of handles to objects.
#pragma once

#include "base/call.h"

#include <optional>
#include <typeinfo>
#include <variant>
#include <vector>

namespace core {

class Object;
using Text = std::optional<std::string>;
using Objects = std::vector<Ref<Object>>;
using Tuple = std::vector<uint64_t>;

// The value of a property. The alternatives match the types in mpsnn.h.
struct Value {
    Value() = default; // the object has no such property
    template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
    Value(Integer value) : held(static_cast<uint64_t>(value)) {}
    Value(double value) : held(value) {}
    Value(Text value) : held(std::move(value)) {}
    Value(Tuple value) : held(std::move(value)) {}
    template <class T>
    Value(Ref<T> value) : held(Ref<Object>(std::move(value))) {}
    template <class T>
    Value(const std::vector<Ref<T>> &values) : held(Objects(values.begin(), values.end())) {}

    bool exists() const { return held.index() != 0; }
    uint64_t uint() const { return std::get<uint64_t>(held); }
    double real() const { return std::get<double>(held); }

    std::variant<std::monostate, uint64_t, double, Text, Ref<Object>, Objects, Tuple> held;
};

// The value of a property that only some objects of a class have.
inline Value only_if(bool applies, Value value) { return applies ? std::move(value) : Value(); }

// The name of an object in error messages: its class, and its label if it has one.
std::string title_of(const std::string &class_name, const Text &label);

class Object : public std::enable_shared_from_this<Object> {
public:
    static constexpr const char *expected_type = "any object";

    Object(uint32_t object_kind, const char *name);
    Object(const Object &) = delete;
    virtual ~Object();

    virtual Value get(mpsnn_property property);
    // `value` has the type that get() returns. Returns false if the property is read-only.
    virtual bool set(mpsnn_property property, const Value &value);
    std::string title() const { return title_of(class_name, label); }

    const uint32_t kind;
    const char *class_name;
    Text label;
    mpsnn_handle handle = 0; // 0 unless a caller holds a handle to the object
};

// The reference is valid only until the next handle is published or released.
const Ref<Object> &object_behind(mpsnn_handle handle, const char *name);
inline Ref<Object> find_object(mpsnn_handle handle, const char *name) { return object_behind(handle, name); }

// Null unless the object is a T. For a final class, comparing the types is quicker than a dynamic_cast.
template <class T>
T *as(Object *object) {
    if constexpr (std::is_final_v<T>)
        return typeid(*object) == typeid(T) ? static_cast<T *>(object) : nullptr;
    else
        return dynamic_cast<T *>(object);
}

template <class T>
Ref<T> cast(const Ref<Object> &object, const char *name) {
    T *const typed = as<T>(object.get());
    if (!typed)
        fail(MPSNN_ERROR_TYPE, name, " is an ", object->class_name, "; it must be ", T::expected_type);
    return {object, typed};
}

// The object behind a handle. Error messages call the argument `name`.
template <class T>
Ref<T> find(mpsnn_handle handle, const char *name) {
    return cast<T>(object_behind(handle, name), name);
}

template <class T>
Ref<T> find_optional(mpsnn_handle handle, const char *name) {
    return handle ? find<T>(handle, name) : nullptr;
}

template <class T>
std::vector<Ref<T>> find_all(const mpsnn_handle *handles, size_t count, const char *name) {
    require_array(handles, count, name);
    std::vector<Ref<T>> found;
    found.reserve(std::min<size_t>(count, 4096)); // a wrong count must fail as a bad handle
    for (size_t i = 0; i < count; i++)
        found.push_back(find<T>(handles[i], name));
    return found;
}

// Guarantees that the next `count` calls of publish() cannot fail.
void reserve_handles(size_t count);
// Gives the ABI's caller a handle to release later. A null object gives the null handle.
mpsnn_handle publish(const Ref<Object> &object);

template <class T>
void publish_all(const std::vector<Ref<T>> &objects, mpsnn_handle *handles) {
    reserve_handles(objects.size());
    for (const auto &object : objects)
        *handles++ = publish(object);
}

// Always sets `count`, and publishes the objects only if they all fit, as mpsnn_get_list() does.
void publish_list(const Objects &objects, mpsnn_handle *handles, size_t capacity, size_t *count);

// call() for a constructor. `body` returns the new object, whose handle is written to `out`.
template <class Body>
mpsnn_status create(const char *error_context, mpsnn_handle *out, Body body) noexcept {
    return call(error_context, [&] {
        pointee(out, "the out-parameter");
        *out = publish(body());
    });
}

// A handle that a callback may use until it returns.
class BorrowedHandle {
public:
    explicit BorrowedHandle(const Ref<Object> &object) : handle_(publish(object)) {}
    BorrowedHandle(const BorrowedHandle &) = delete;
    ~BorrowedHandle();
    operator mpsnn_handle() const { return handle_; }

private:
    mpsnn_handle handle_;
};

class BorrowedHandles {
public:
    template <class T>
    explicit BorrowedHandles(const std::vector<Ref<T>> &objects) {
        handles_.resize(objects.size());
        publish_all(objects, handles_.data());
    }
    BorrowedHandles(const BorrowedHandles &) = delete;
    ~BorrowedHandles();
    const mpsnn_handle *data() const { return handles_.data(); }

private:
    std::vector<mpsnn_handle> handles_;
};

} // namespace core
