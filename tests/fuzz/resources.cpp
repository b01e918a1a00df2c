// Fuzzes images, buffers, matrices and labels, and creates them for the other scenarios.
#include "scenarios.h"

#include <algorithm>

namespace fuzz {
namespace {

size_t bytes_of_format(uint32_t format) {
    return format == MPSNN_FORMAT_UNORM8 ? 1 : format == MPSNN_FORMAT_FLOAT32 ? 4 : 2;
}

size_t bytes_of_type(uint32_t type) { return (type & 0xFF) / 8; }
size_t bytes_of(const Shape &shape) { return elements(shape.size) * bytes_of_format(shape.format); }

void *some_bytes(size_t length) { return length % 4 ? scratch(length) : floats(length / 4); }

void transfer_part(mpsnn_image image, bool writes) {
    const Shape shape = shape_of(image);
    mpsnn_image_part p{choice(2)};
    const auto cut = [](uint64_t whole, uint64_t &first, uint64_t &count) {
        first = number(one_in(2) ? below(256) % std::max<uint64_t>(whole, 1) : 0);
        count = number(one_in(2) && whole > first + 1 ? whole - first - 1 : whole - first);
    };
    cut(shape.size.width, p.x, p.width);
    cut(shape.size.height, p.y, p.height);
    cut(shape.size.channels, p.first_channel, p.channels);
    cut(shape.images, p.first_image, p.images);
    const size_t unit = bytes_of_format(shape.format), spare = one_in(3) ? unit * below(3) : 0;
    const uint64_t column = (p.layout ? unit : p.channels * unit) + spare, row = column * p.width + spare;
    const uint64_t whole = row * p.height * (p.layout ? p.channels : 1) + spare;
    if (spare || wild()) {
        p.bytes_per_column = number(column);
        p.bytes_per_row = number(row);
        p.bytes_per_image = number(whole);
    }
    const size_t length = fuzzed_count(std::min<uint64_t>(whole * p.images, 1 << 18));
    if (writes)
        call(mpsnn_image_write, fuzzed(image), fuzzed(&p), fuzzed(some_bytes(length)), length);
    else
        call(mpsnn_image_read, fuzzed(image), fuzzed(&p), fuzzed(scratch(length)), length);
}

// Creates a matrix or a vector, usually as a view of a filled buffer and sometimes with its own storage.
template <class Descriptor, class Create>
mpsnn_handle make_over_buffer(Create create, const Descriptor &d, uint64_t length) {
    if (one_in(5))
        return make(create, one_in(2) ? device : owner(), number(0), fuzzed(&d));
    const uint64_t offset = one_in(4) ? 16 * below(3) : 0;
    return make(create, fuzzed(make_buffer(offset + std::min<uint64_t>(length, 1 << 17))), number(offset),
                fuzzed(&d));
}

mpsnn_loss_data some_loss_data(const mpsnn_size &size, size_t count) {
    const mpsnn_size own = altered(size);
    const size_t values = fuzzed_count(elements(own) * count);
    return {own, choice(2), fuzzed(floats(values, true)), values};
}

} // namespace

uint32_t some_format() { return one_in(2) ? 1 + choice(4) : MPSNN_FORMAT_FLOAT32; }

Shape shape_of(mpsnn_image image) {
    return {{uint_of(image, MPSNN_PROPERTY_WIDTH), uint_of(image, MPSNN_PROPERTY_HEIGHT),
             uint_of(image, MPSNN_PROPERTY_FEATURE_CHANNELS)},
            static_cast<uint32_t>(uint_of(image, MPSNN_PROPERTY_FEATURE_CHANNEL_FORMAT)),
            uint_of(image, MPSNN_PROPERTY_NUMBER_OF_IMAGES)};
}

mpsnn_image_descriptor descriptor_of(const Shape &shape, mpsnn_handle owner) {
    mpsnn_image_descriptor d{shape.size, shape.images, shape.format,
                             owner == device ? MPSNN_STORAGE_MODE_MANAGED : MPSNN_STORAGE_MODE_PRIVATE};
    if (wild())
        d = {altered(d.size),
             one_in(2) ? d.number_of_images : between(1, 3),
             one_in(2) ? d.format : choice(5),
             one_in(2) ? d.storage_mode : choice(3),
             choice(2),
             one_in(2) ? 0 : choice(4)};
    if (wild())
        one_of({&d.size.width, &d.size.height, &d.size.channels})[0] = wild_number();
    return d;
}

Handles make_images(const Shape &shape, size_t count, bool may_be_blank) {
    const bool are_views = shape.images == 1 && one_in(12), is_blank = may_be_blank ? one_in(2) : wild();
    const mpsnn_handle maker = is_blank ? owner() : device;
    if (one_in(12)) {
        Handles images(count);
        for (mpsnn_image &image : images)
            image = make_texture_image(shape, maker != device);
        return images;
    }
    mpsnn_image_descriptor d = descriptor_of(shape, maker);
    const uint64_t slices = (shape.size.channels + 3) / 4;
    if (are_views)
        d.size.channels = 4 * slices + between(0, 5);
    const size_t length =
        is_blank ? 0 : fuzzed_count(bytes_of({d.size, d.format}) * count * (d.number_of_images % 8));
    mpsnn_image *made = array<mpsnn_image>(count);
    call(mpsnn_images_create, maker, fuzzed(&d), is_blank ? nullptr : some_bytes(length), length,
         fuzzed(made), count);
    Handles images = keep(made, count);
    if (are_views)
        for (mpsnn_image &image : images)
            image = make(mpsnn_image_view, fuzzed(image), number(d.size.channels > 4 * slices),
                         number(slices), number(shape.size.channels));
    return images;
}

Handles make_labels(const mpsnn_size &size, bool is_reduced, size_t count) {
    const mpsnn_size loss = altered(size), *loss_size = is_reduced != wild() ? nullptr : &loss;
    if (one_in(5)) {
        Handles states = make_images({size, some_format()}, count);
        for (mpsnn_state &each : states)
            each = make(mpsnn_labels_wrap, fuzzed(device), loss_size, fuzzed(each),
                        one_in(2) ? make_images({size, some_format()}, 1)[0] : 0);
        return states;
    }
    const mpsnn_loss_data labels = some_loss_data(size, count), weights = some_loss_data(size, count);
    if (one_in(8))
        call(mpsnn_check_loss_data, fuzzed(&labels));
    mpsnn_state *made = array<mpsnn_state>(count);
    call(mpsnn_labels_create, fuzzed(device), loss_size, fuzzed(&labels), one_in(3) ? &weights : nullptr,
         fuzzed(made), count);
    return keep(made, count);
}

mpsnn_array make_array(const mpsnn_image_shape &shape, size_t count) {
    mpsnn_array_type *type = array<mpsnn_array_type>(1);
    *type = {number(count), {altered(shape.size), wild() ? choice(5) : shape.format}, choice(2)};
    const size_t length = fuzzed_count(bytes_of({type->shape.size, type->shape.format}) * count);
    return {fuzzed(type), fuzzed(some_bytes(length)), length};
}

mpsnn_batch make_image_batch(const Shape &shape, size_t count) {
    const mpsnn_array a = make_array({shape.size, shape.format}, count);
    return make(mpsnn_image_batch_create, fuzzed(device), a.type, a.bytes, a.length);
}

mpsnn_batch make_labels_batch(const mpsnn_size &size, bool is_reduced, size_t count) {
    const mpsnn_loss_data labels = some_loss_data(size, count), weights = some_loss_data(size, count);
    return make(mpsnn_labels_batch_create, fuzzed(device), is_reduced != wild() ? nullptr : &size,
                fuzzed(&labels), one_in(3) ? &weights : nullptr, count);
}

mpsnn_buffer make_buffer(size_t length, const void *bytes) {
    const uint64_t options = number(one_in(12) ? MPSNN_RESOURCE_STORAGE_MODE_PRIVATE : 16 * below(2));
    if (wild())
        return make(mpsnn_buffer_create, fuzzed(device), nullptr, wild_number(), options);
    if (options == MPSNN_RESOURCE_STORAGE_MODE_PRIVATE)
        return make(mpsnn_buffer_create, device, nullptr, length, options);
    return make(mpsnn_buffer_create, device, bytes ? bytes : some_bytes(length), length, options);
}

mpsnn_matrix make_matrix(uint64_t rows, uint64_t columns, uint32_t type, uint64_t count) {
    mpsnn_matrix_descriptor d{number(rows), number(columns), number(count), 0, 0, type};
    if (wild())
        d.data_type = one_of({MPSNN_DATA_TYPE_FLOAT16, MPSNN_DATA_TYPE_FLOAT32, MPSNN_DATA_TYPE_INT8,
                              MPSNN_DATA_TYPE_UINT32, MPSNN_DATA_TYPE_INT64, MPSNN_DATA_TYPE_UNORM1, 0u});
    d.row_bytes = number(d.columns * bytes_of_type(d.data_type));
    if (uint64_t unit = 0; one_in(16))
        call(mpsnn_row_bytes, d.columns, d.data_type, fuzzed(&unit), fuzzed(&d.row_bytes));
    d.matrix_bytes = number(d.row_bytes * (d.rows + one_in(8)));
    return make_over_buffer(mpsnn_matrix_create, d, d.matrix_bytes * d.matrices);
}

mpsnn_vector make_vector(uint64_t length, uint32_t type) {
    mpsnn_vector_descriptor d{number(length), number(1), 0, wild() ? MPSNN_DATA_TYPE_FLOAT16 : type};
    d.vector_bytes = number(d.length * bytes_of_type(d.data_type));
    return make_over_buffer(mpsnn_vector_create, d, d.vector_bytes * d.vectors);
}

mpsnn_vector make_indices(uint64_t length, uint32_t end) {
    length = fuzzed_count(std::min<uint64_t>(length, 200));
    uint32_t *indices = array<uint32_t>(length);
    for (size_t i = 0; i < length; i++)
        indices[i] = choice(std::max(end, 1u));
    const mpsnn_vector_descriptor d{length, 1, 4 * length, MPSNN_DATA_TYPE_UINT32};
    return make(mpsnn_vector_create, make_buffer(4 * length, indices), 0, &d);
}

void inspect(const Handles &resources) {
    if (resources.empty() || one_in(2))
        return;
    if (one_in(2))
        call(mpsnn_synchronize, commands(), fuzzed(resources), resources.size());
    finish_commands();
    call(mpsnn_wait_readable, fuzzed(resources), resources.size(), real(-1));
    // Reading a resource while work writes it is the caller's mistake, and not a finding.
    wait_for_all();
    const mpsnn_handle first = resources[0];
    read_properties(first);
    if (one_in(6))
        exchange_tensor(resources);
    size_t length = 0;
    if (kind_of(first) == MPSNN_KIND_IMAGE) {
        length = fuzzed_count(bytes_of(shape_of(first)) * resources.size());
        call(mpsnn_images_read, fuzzed(resources), resources.size(), fuzzed(scratch(length)), length);
    } else if (uint64_t s[6]; kind_of(first) == MPSNN_KIND_BATCH) {
        if (!call(mpsnn_get_tuple, first, MPSNN_PROPERTY_SHAPE, s, 6))
            return inspect({object_of(first, MPSNN_PROPERTY_LOSS_IMAGE)});
        length = fuzzed_count(s[0] * s[1] * bytes_of({{s[3], s[2], s[4]}, static_cast<uint32_t>(s[5])}));
        call(mpsnn_image_batch_read, fuzzed(first), fuzzed(scratch(length)), length, real(-1));
    } else if (kind_of(first) == MPSNN_KIND_STATE) {
        call(mpsnn_state_buffer_size, first, between(0, 2), fuzzed(array<uint64_t>(1)));
        if (call(mpsnn_dropout_state_mask, first, nullptr, 0, fuzzed(&length)) && length < 1 << 18)
            call(mpsnn_dropout_state_mask, first, scratch(length), length, &length);
        if (one_in(4))
            call(mpsnn_normalization_state_reset, first);
    }
}

void use_images() {
    Handles images =
        make_images({some_size(), some_format(), one_in(2) ? 1 : between(1, 3)}, 1 + below(3), true);
    wait_for_all();
    for (uint32_t repeat = below(6); repeat > 0; repeat--) {
        const mpsnn_image image = one_in(3) ? any(MPSNN_KIND_IMAGE) : images.back();
        if (one_in(3))
            images.push_back(make(mpsnn_image_view, image, between(0, 2), between(1, 2), between(1, 8)));
        else
            transfer_part(image, one_in(2));
    }
    mpsnn_handle *parents = array<mpsnn_handle>(images.size());
    call(mpsnn_get_object_of_each, fuzzed(images), images.size(), number(MPSNN_PROPERTY_PARENT),
         fuzzed(parents));
    keep(parents, images.size());
    inspect(images);
}

void use_buffers() {
    const mpsnn_buffer buffer = one_in(2) ? make_buffer(1 + below(200)) : any(MPSNN_KIND_BUFFER);
    wait_for_all();
    void *bytes = nullptr;
    size_t length = 0;
    if (call(mpsnn_buffer_contents, fuzzed(buffer), fuzzed(&bytes), fuzzed(&length)))
        static_cast<char *>(bytes)[length - 1] = 1;
    if (const mpsnn_buffer mapped = fuzzed(buffer);
        call(mpsnn_buffer_map, mapped, fuzzed(&bytes), fuzzed(&length)))
        mpsnn_buffer_unmap(mapped);
    const void *seen = nullptr;
    if (call(mpsnn_buffer_peek, fuzzed(buffer), fuzzed(&seen), fuzzed(&length)))
        call(mpsnn_buffer_write, fuzzed(buffer), number(0), fuzzed(seen), length);
    call(mpsnn_buffer_did_modify, fuzzed(buffer), number(0), number(length));
    call(mpsnn_command_buffer_prefetch, commands(), between(0, 200));
    call(mpsnn_command_buffer_allow_early_start, commands());

    const bool is_real = !one_in(3);
    mpsnn_random r{choice(2),
                   is_real ? MPSNN_DATA_TYPE_FLOAT32 : MPSNN_DATA_TYPE_UINT32,
                   is_real ? 2 + choice(2) : 1,
                   real(-1),
                   real(2),
                   real(0),
                   fraction(),
                   number(1),
                   number(0)};
    const mpsnn_kernel kernel = make(mpsnn_random_create, fuzzed(device), fuzzed(&r));
    const mpsnn_handle filled = one_in(2)
                                    ? make_vector(between(1, 70), r.data_type)
                                    : make_matrix(some_side(), some_channels(), r.data_type, between(1, 3));
    if (one_in(2))
        mutate_property(kernel);
    call(mpsnn_random_encode, fuzzed(kernel), commands(), fuzzed(filled));
    call(mpsnn_random_describe, fuzzed(kernel), fuzzed(&r));
    inspect({one_in(3) ? make(mpsnn_state_create, owner(), between(0, 40)) : filled});
}

} // namespace fuzz
