// How a reduction picks its minimum or maximum.
#pragma once

namespace engine {

// The first of equals stays (graph question 20). A NaN wins, so that it shows in the result.
[[gnu::always_inline]] inline bool replaces(bool wants_maximum, float x, float best) {
    return (wants_maximum ? x > best : x < best) || (x != x && best == best);
}

} // namespace engine
