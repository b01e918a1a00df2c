#include "cpu/quota.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <vector>

namespace engine::cpu {
namespace {

using Strings = std::vector<std::string>;

Strings lines_of(const std::string &path) {
    std::ifstream file(path);
    Strings lines;
    for (std::string line; std::getline(file, line);)
        lines.push_back(line);
    return lines;
}

Strings split(const std::string &text, char separator) {
    Strings parts(1);
    for (char letter : text)
        letter == separator ? parts.push_back("") : parts.back().push_back(letter);
    return parts;
}

bool lists_cpu(const std::string &controllers) {
    return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// In mountinfo a space, say, is \040.
std::string unescaped(std::string path) {
    for (size_t at = 0; at + 3 < path.size(); at++)
        if (path[at] == '\\')
            path.replace(at, 4, 1,
                         static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
    return path;
}

// Version 1 has a hierarchy for each set of controllers. Version 2 has one, which names none.
std::optional<std::string> own_group(const Strings &memberships, bool is_version_2) {
    for (const std::string &line : memberships)
        if (const Strings fields = split(line, ':');
            fields.size() >= 3 && (is_version_2 ? fields[1].empty() : lists_cpu(fields[1])))
            return line.substr(fields[0].size() + fields[1].size() + 2);
    return std::nullopt;
}

// A mount may show only the groups from `top` down. The result is empty or starts with a slash.
std::optional<std::string> below(const std::string &top, const std::string &group) {
    const auto folder = [](const std::string &path) { return path == "/" ? path : path + "/"; };
    const std::string outer = folder(top), inner = folder(group);
    if (inner.compare(0, outer.size(), outer) != 0 ||
        inner.find("/../", outer.size() - 1) != std::string::npos)
        return std::nullopt;
    return inner.substr(outer.size() - 1, inner.size() - outer.size());
}

size_t limit_of(const std::string &folder, bool is_version_2) {
    long long quota = 0, period = 0; // no limit is written as "max" or as -1
    if (is_version_2)
        std::ifstream(folder + "/cpu.max") >> quota >> period;
    else {
        std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
        std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    return quota > 0 && period > 0 ? static_cast<size_t>((quota - 1) / period + 1) : SIZE_MAX;
}

} // namespace

size_t processor_quota(const std::string &root) {
    const Strings memberships = lines_of(root + "/proc/self/cgroup");
    size_t quota = SIZE_MAX;
    for (const std::string &line : lines_of(root + "/proc/self/mountinfo")) {
        // id parent device top place options [tags...] - type source options
        const Strings fields = split(line, ' ');
        if (fields.size() < 10)
            continue;
        const std::string &type = fields[fields.size() - 3];
        const bool is_version_2 = type == "cgroup2";
        if (!is_version_2 && !(type == "cgroup" && lists_cpu(fields.back())))
            continue;
        const auto group = own_group(memberships, is_version_2);
        const auto path = group ? below(unescaped(fields[3]), *group) : std::nullopt;
        if (!path)
            continue;
        std::string folder = root + unescaped(fields[4]);
        for (const std::string &name : split(*path, '/'))
            quota = std::min(quota, limit_of(folder += "/" + name, is_version_2));
    }
    return quota;
}

} // namespace engine::cpu
