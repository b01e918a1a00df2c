// Lets a graph run on MPSImages that hold several images each. A back end sees only a batch of single images.
#pragma once

#include "resources/image.h"

namespace core {

class ImageArrays {
public:
    ImageArrays() = default; // for images that need no unpacking
    // `sources` has one batch after another. Fails unless their images agree in number_of_images.
    ImageArrays(const Images &sources, size_t batch);
    ImageArrays(const ImageArrays &) = delete;
    ~ImageArrays() { end_views(); }

    // How many images each result holds.
    size_t length() const { return length_; }
    // Returns length() views of each array. An array of one image is repeated, and a null one gives nulls.
    Images unpack(const Images &arrays);
    // Gives back the reads that the views hold of temporary arrays.
    void end_views();

private:
    size_t length_ = 1;
    Images views_;
};

} // namespace core
