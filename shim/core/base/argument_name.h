// The name of an argument, or of one entry of it, for error messages. A recurrent pass makes several names
// for each time step and rarely shows one, so the class never allocates.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string>

namespace core {

class ArgumentName {
public:
    ArgumentName(const char *argument = "") { *start(argument) = 0; }

    ArgumentName(const char *list, size_t index) {
        char *end = start(list);
        *end++ = '[';
        std::memcpy(std::to_chars(end, end + max_digits, index).ptr, "]", 2);
    }

    const char *c_str() const { return text_; }
    operator std::string() const { return text_; }

private:
    static constexpr size_t max_letters = 57, max_digits = 20;

    char *start(const char *word) {
        return std::copy_n(word, std::min(std::strlen(word), max_letters), text_);
    }

    char text_[max_letters + max_digits + sizeof "[]"];
};

} // namespace core
