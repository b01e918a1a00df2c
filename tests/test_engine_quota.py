"""The engine's reading of a container's share of the processors, on files that stand for /proc and /sys."""

import os
import shlex
import subprocess
import sys

import pytest
from support import ROOT, needs_cpu, run_code

pytestmark = needs_cpu
MAIN = """
#include "cpu/quota.cpp"
#include <cstdio>
int main(int, char **arguments) { std::printf("%zu", engine::cpu::processor_quota(arguments[1])); }
"""
NONE = 2**64 - 1
OTHER_MOUNTS = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n41 30 0:31 / /sys/set rw - cgroup cgroup rw,cpuset\nrubbish\n"


@pytest.fixture(scope="module")
def quota_of(tmp_path_factory):
    program = tmp_path_factory.mktemp("quota") / "quota"
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", "-I", ROOT / "engine", "-xc++", "-"]
    subprocess.run([*command, "-o", program], input=MAIN, text=True, check=True, env=environment)

    def read(files):
        root = tmp_path_factory.mktemp("root")
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text + "\n")
        return int(subprocess.check_output([program, root], env=environment))

    return read


def version_2(group, limits, top="/", place="/sys/cg"):
    mount = f"40 30 0:30 {top} {place.replace(' ', chr(92) + '040')} rw shared:9 - cgroup2 cgroup2 rw,nsdelegate"
    files = {f"{place[1:]}/{folder}/cpu.max": text for folder, text in limits.items()}
    return files | {"proc/self/cgroup": f"0::{group}", "proc/self/mountinfo": OTHER_MOUNTS + mount}


def version_1(group, quotas, top="/", period=100_000):
    """As on most such systems, version 2 is mounted too, without the controller."""
    files = version_2("/", {})
    files["proc/self/cgroup"] += f"\n5:cpuset:/elsewhere\n3:cpuacct,cpu:{group}\n1:name=systemd:/"
    files["proc/self/mountinfo"] += f"\n42 30 0:32 {top} /sys/cpu rw - cgroup cgroup rw,cpuacct,cpu"
    for folder, quota in [("set/elsewhere", 1), *((f"cpu/{folder}", quota) for folder, quota in quotas.items())]:
        files |= {f"sys/{folder}/cpu.cfs_quota_us": str(quota), f"sys/{folder}/cpu.cfs_period_us": str(period)}
    return files


CASES = {
    "no files": ({}, NONE),
    "no limit": (version_2("/", {"": "max 100000"}), NONE),
    "a container's own view": (version_2("/", {"": "300000 100000"}), 3),
    "a fraction": (version_2("/", {"": "125000 50000"}), 3),
    "less than one": (version_2("/", {"": "1000 100000"}), 1),
    "tighter above": (version_2("/a/b/c", {"a": "200000 100000", "a/b": "max 100000", "a/b/c": "800000 100000"}), 2),
    "tighter below": (version_2("/a/b", {"a": "800000 100000", "a/b": "400000 100000"}), 4),
    "a sibling's and a child's": (version_2("/a", {"b": "1 1", "a/c": "1 1"}), NONE),
    "odd names": (version_2("/a:b c", {"a:b c": "5 1"}, place="/sys/my groups"), 5),
    "outside the namespace": (version_2("/../a", {"": "1 1", "../a": "1 1"}), NONE),
    "outside the mount": (version_2("/podium", {"": "1 1", "ium": "1 1"}, top="/pod"), NONE),
    "nonsense": (version_2("/a/b", {"": "5 0", "a": "", "a/b": "7"}), NONE),
    "version 1 without a limit": (version_1("/", {"": -1}), NONE),
    "version 1, nested": (version_1("/a/b", {"": -1, "a": 150_000, "a/b": 900_000}, period=50_000), 3),
    "version 1, mounted from the group": (version_1("/pod/x", {"": 400_000, "pod/x": 1}, top="/pod/x"), 4),
    "version 1, mounted from above it": (version_1("/pod/x", {"": 400_000, "x": 200_000}, top="/pod"), 2),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_the_tightest_limit_counts(quota_of, files, expected):
    assert quota_of(files) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity")
@pytest.mark.parametrize(("setting", "expected"), [(None, "1 thread)"), ("5", "5 threads)")])
def test_affinity_limits_the_default_alone(setting, expected):
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(mps.MTLCreateSystemDefaultDevice().name)
    """
    assert expected in run_code(code, PYMPSNN_THREADS=setting)
