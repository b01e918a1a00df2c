# The set-up that build.sh's commands share. Sourced from the root of the checkout.
venv=$PWD/.venv
python=$venv/bin/python

die() {
    echo "build.sh: $*" >&2
    exit 1
}

require_compiler() {
    # On a Mac without the command line tools `c++` exists but fails, so it is tried and not just looked up.
    echo 'int main() {}' | ${CXX:-c++} -x c++ -std=c++17 -fsyntax-only - 2>/dev/null && return
    cat tools/no-compiler.txt >&2
    exit 1
}

make_venv() {
    "$python" -m pip --version >/dev/null 2>&1 && return
    local candidate
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue
        "$candidate" -m venv --clear "$venv" ||
            die "could not make .venv; on Debian or Ubuntu, run: sudo apt-get install python3-venv python3-dev"
        return
    done
    die "Python 3.11 or later is needed, and none was found; install one, or set PYTHON to it"
}

# prepare [EXTRA]: a virtual environment with what the build needs, and the packages of that extra.
prepare() {
    make_venv
    local stamp=$venv/installed-${1:-base}.txt wanted
    wanted=$("$python" tools/requirements.py "$@")
    [ -f "$stamp" ] && [ "$(cat "$stamp")" = "$wanted" ] && return
    echo "Installing into .venv:" $(echo "$wanted" | sed 's/[<>=;].*//')
    echo "$wanted" >"$stamp.new"
    "$python" -m pip install --quiet --disable-pip-version-check -r "$stamp.new"
    mv "$stamp.new" "$stamp"
}

# build_variant NAME [CMAKE OPTION...]: builds in build/NAME. With build/NAME/site on PYTHONPATH, Python uses it.
build_variant() {
    local folder=$PWD/build/$1 cuda=()
    [ "$1" = native ] || cuda=(-DMPSNN_CUDA=OFF)
    shift
    mkdir -p "$folder"
    echo "Building ${folder#"$PWD"/}"
    (
        ! command -v flock >/dev/null || flock 9 # two checks may want the same build
        export PATH=$venv/bin:$PATH
        cmake -S . -B "$folder" -G Ninja -DPython_EXECUTABLE="$python" -DCMAKE_INSTALL_PREFIX="$folder/site" \
            -DMPSNN_WERROR="${MPSNN_WERROR:-OFF}" ${cuda[@]+"${cuda[@]}"} "$@" && cmake --build "$folder" --target install
    ) 9>"$folder/lock" >"$folder/build.log" 2>&1 || {
        cat "$folder/build.log" >&2
        die "the build failed"
    }
}

# build_native [EXTRA]: the ordinary build, which .venv's Python then finds from any folder.
build_native() {
    require_compiler
    prepare "$@"
    "$python" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
        die "Python's headers are missing; on Debian or Ubuntu, run: sudo apt-get install python3-dev"
    build_variant native
    # As pip does on install. The tests start hundreds of interpreters, which may not be allowed to cache bytecode.
    "$python" -m compileall -q pympsnn benchmarks tests/support
    printf '%s\n' "$PWD" "$PWD/build/native/site" \
        >"$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/pympsnn-checkout.pth"
}

# Between them, these test files run every operation of the engine.
numerical_tests="node_numbers node_values kernel_numbers kernel_placement kernel_batch_normalization fast_paths losses
    convolution recurrent_sizes recurrent_states matrix_kernels matrix_copies matrix_multiplication optimizers random"

# test_files NAME...: the path of each test_NAME.py. A name that matches nothing stays a pattern, which pytest refuses.
test_files() { echo $(printf 'tests/*/test_%s.py\n' "$@"); }

# run_tests [PYTEST ARGUMENT...]: with a worker for each core. A run of named files is not worth the workers' start-up,
# and -s needs to print from pytest's own process. An -n among the arguments wins.
run_tests() {
    local argument workers=logical
    for argument in "$@"; do
        if [[ $argument == -s || $argument == *.py || $argument == *::* ]]; then workers=0; fi
    done
    "$python" -m pytest -n $workers --maxprocesses 8 --dist worksteal "$@"
}
