// Fuzzes properties, and the calls that belong to no object.
#include "scenarios.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <string>

namespace fuzz {
namespace {

struct Property {
    mpsnn_property id;
    char type; // its letter in mpsnn.h
};

std::vector<Property> discover(mpsnn_handle handle) {
    using Range = std::pair<mpsnn_property, mpsnn_property>;
    std::vector<Property> found;
    for (const auto &[first, last] : {Range{3, 4},
                                      {100, 105},
                                      {200, 207},
                                      {300, 323},
                                      {350, 351},
                                      {400, 420},
                                      {500, 504},
                                      {600, 613},
                                      {650, 651},
                                      {700, 709},
                                      {800, 803},
                                      {900, 951},
                                      {1000, 1021},
                                      {1100, 1109},
                                      {1130, 1132},
                                      {1200, 1230},
                                      {10910, 10915},
                                      {10945, 10945},
                                      {11200, 11207}})
        for (mpsnn_property id = first; id <= last; id++)
            if (uint64_t value = 0; mpsnn_get_uint(handle, id, &value) == MPSNN_OK)
                found.push_back({id, 'u'});
            else
                for (const char *type : {"real;", "tuple;", "string;", "object;", "list;"})
                    if (std::strstr(mpsnn_last_error(), type))
                        found.push_back({id, type[0]});
    return found;
}

// Random ids would nearly all be refused, so each class is probed once for the properties that it has.
Property some_property(mpsnn_handle handle) {
    static std::map<std::string, std::vector<Property>> by_class;
    char name[100] = "";
    size_t length = 0;
    if (wild() || mpsnn_get_string(handle, MPSNN_PROPERTY_CLASS_NAME, name, sizeof name, &length) != MPSNN_OK)
        return {100 * below(13) + below(32) + MPSNN_PROPERTY_SECONDARY * below(3), "urtsol"[below(6)]};
    std::vector<Property> &known = by_class[name];
    if (known.empty())
        known = discover(handle);
    return known[below(256) % known.size()];
}

uint64_t some_value(mpsnn_property property) {
    if (property == MPSNN_PROPERTY_PADDING)
        return some_padding();
    if (one_in(12))
        return wild_number();
    return number(one_of<uint64_t>({0, 0, 1, 1, 1, 2, 3, 4, 4, 8, UINT64_MAX}));
}

size_t count_of(mpsnn_property tuple) {
    tuple %= MPSNN_PROPERTY_SECONDARY;
    return fuzzed_count(tuple == MPSNN_PROPERTY_CLIP_RECT || tuple == MPSNN_PROPERTY_CLIP_RECT_SOURCE ? 6
                                                                                                      : 3);
}

bool try_to_set(mpsnn_handle handle, const Property &property) {
    if (property.type == 'u')
        return call(mpsnn_set_uint, handle, property.id, some_value(property.id));
    if (property.type == 'r')
        return call(mpsnn_set_real, handle, property.id, wild() ? 1e300 : fraction());
    if (property.type == 's') {
        const size_t length = below(200);
        char *text = array<char>(length);
        std::fill_n(text, length, one_of({'%', 'a', '\0', '\xFF', '\xE2'}));
        return call(mpsnn_set_string, handle, property.id, fuzzed(text), length);
    }
    const size_t count = count_of(property.id);
    uint64_t *values = array<uint64_t>(count);
    if (property.type != 't' || !call(mpsnn_get_tuple, handle, property.id, values, count))
        return false;
    for (size_t i = 0; i < count; i++)
        if (one_in(i % 3 == 2 ? 5 : 2))
            values[i] = some_value(property.id);
    return call(mpsnn_set_tuple, handle, property.id, fuzzed(values), count);
}

} // namespace

void mutate_property(mpsnn_handle handle) {
    for (int repeat = 0; handle && repeat < 4 && !try_to_set(handle, some_property(handle)); repeat++) {
    }
}

void read_properties(mpsnn_handle handle) {
    for (uint32_t repeat = handle ? below(4) : 0; repeat > 0; repeat--) {
        const auto [id, type] = some_property(handle);
        const size_t count = type == 't' ? count_of(id) : below(30);
        switch (type) {
        case 'u': call(mpsnn_get_uint, handle, id, fuzzed(array<uint64_t>(1))); break;
        case 'r': call(mpsnn_get_real, handle, id, fuzzed(array<double>(1))); break;
        case 't': call(mpsnn_get_tuple, handle, id, fuzzed(array<uint64_t>(count)), count); break;
        case 's':
            call(mpsnn_get_string, handle, id, fuzzed(array<char>(count)), count, fuzzed(array<size_t>(1)));
            break;
        case 'o': object_of(handle, id); break;
        default: make_list(count, mpsnn_get_list, handle, id);
        }
    }
}

void use_library() {
    call(mpsnn_backend, fuzzed(array<mpsnn_backend_info>(1)));
    call(mpsnn_live_objects, choice(MPSNN_KIND_BATCH + 1), fuzzed(array<uint64_t>(1)));
    call(mpsnn_check_padding_method, some_padding());
    make(mpsnn_device_preferred, choice(4));
    make_list(2, mpsnn_device_list);
    make(mpsnn_kernel_create, fuzzed(device));
    if (const mpsnn_handle handle = any(); call(mpsnn_retain, handle))
        keep(handle);
    for (uint32_t repeat = below(12); repeat > 0; repeat--)
        one_in(2) ? disrupt() : read_properties(any());
    if (void *pointer = nullptr; one_in(2) && call(mpsnn_native_pointer, any(), fuzzed(&pointer)))
        make(mpsnn_from_native, choice(16), fuzzed(pointer));
    // The name lacks its suffix, so that no run writes a trace.
    if (!call(mpsnn_capture_begin, fuzzed(device), fuzzed("trace"), size_t{below(6)}))
        call(mpsnn_capture_end, fuzzed(device));
    if (one_in(3) && call(mpsnn_profile_begin, fuzzed(device))) {
        one_of({use_graph, use_image_kernel, use_matrix_kernel, use_recurrent_layer})();
        finish_commands();
        const size_t capacity = below(30);
        call(mpsnn_profile_read, fuzzed(device), fuzzed(array<mpsnn_profile_entry>(capacity)), capacity,
             fuzzed(array<size_t>(1)));
        if (!call(mpsnn_profile_end, fuzzed(device)))
            mpsnn_profile_end(device);
    }
}

} // namespace fuzz
