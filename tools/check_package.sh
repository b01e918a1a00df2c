# `./build.sh check-package`: installs the package in the two ways that users do, and runs it outside the checkout.
# Sourced after setup.sh.

# try_install FOLDER WHAT
try_install() {
    "$python" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check "$2"
    (
        cd "$1"
        bin/python -I -m pympsnn.examples.digits --steps 20 | tail -n 1
        bin/python -I -m pympsnn doctor >/dev/null
        bin/python -I -c 'from pympsnn import capi; assert (capi.include_dir / "mpsnn.h").is_file() and capi.library_path.is_file()'
    )
}

# try_plugin FOLDER: in that environment, another project gets the pytest plugin from the entry point alone.
try_plugin() (
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check pytest
    mkdir "$1/project"
    cd "$1/project"
    cat >test_other.py <<'PYTHON'
import sys

def test_nothing_is_loaded():
    assert "pytest_pympsnn" in sys.modules and not {"pympsnn", "numpy"} & set(sys.modules)
PYTHON
    cat >test_user.py <<'PYTHON'
import pytest

kept = []

def test_keeps_a_buffer(mps_device, mps_queue):
    assert mps_queue.device is mps_device
    kept.append(mps_device.new_buffer(16))

@pytest.mark.needs_metal
def test_on_metal():
    pass
PYTHON
    # expect PATTERN ARGUMENT...
    expect() {
        local output
        output=$(PYMPSNN_BACKEND=portable ../bin/python -I -m pytest --strict-markers "${@:2}" 2>&1) || true
        [[ $output == *$1* ]] || die "pytest ${*:2} should have printed '$1', and printed: $output"
    }
    expect "= 1 passed in" test_other.py
    expect "pympsnn back end: portable*= 1 passed, 1 skipped in" test_user.py
    expect "= 1 failed, 1 passed in" test_user.py --mps-require-metal
    expect "(buffer: 1)*= 1 passed, 1 skipped, 1 error in" test_user.py --mps-check-leaks
    ../bin/python -I -c 'import pympsnn, pytest; raise SystemExit(pytest.main(["-Werror", "test_user.py"]))' >/dev/null
    echo "the pytest plugin works"
)

check_package() {
    require_compiler
    prepare package
    prepare lint
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    # With the tools and the relative paths of the checkout's build, a ccache can serve both of these.
    CMAKE_EXECUTABLE=$("$python" -c 'import cmake; print(cmake.CMAKE_BIN_DIR)')/cmake
    export CMAKE_EXECUTABLE CXX=${CXX:-c++}
    export TMPDIR=$scratch CCACHE_BASEDIR=$scratch SKBUILD_BUILD_DIR=build/native
    export SKBUILD_CMAKE_DEFINE=MPSNN_WERROR=${MPSNN_WERROR:-OFF}
    echo "== A wheel built from the sdist"
    "$python" -m build --outdir "$scratch/dist" >"$scratch/log" 2>&1 || {
        cat "$scratch/log" >&2
        die "the package did not build"
    }
    try_install "$scratch/from-wheel" "$scratch"/dist/*-abi3-*.whl
    try_plugin "$scratch/from-wheel"
    cp examples/train.py "$scratch"
    (cd "$scratch" && "$python" -m mypy --strict --python-executable from-wheel/bin/python train.py)
    echo "== pip install from git, at the last commit"
    try_install "$scratch/from-git" "git+file://$PWD"
}
