# `./build.sh check-neon`: runs the numerical tests on the NEON kernels, in Debian's arm64 Python under QEMU.
# Sourced after setup.sh. The arm64 packages are unpacked in build/, not installed.

neon_packages="qemu-user g++-aarch64-linux-gnu"
# Two groups of test files of about the same cost, which run side by side.
neon_tests=(
    "fast_paths nodes graph images"
    "node_numbers node_values convolution losses recurrent_sizes matrix_multiplication matrix_kernels optimizers update_order random"
)
arm64=$PWD/build/arm64

# apt with its own lists, which believes that this is an arm64 machine with nothing installed.
arm64_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State="$arm64/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$arm64/apt" -o Debug::NoLocking=1 "$@"
}

fetch_arm64_python() {
    local package version wanted
    wanted=$("$python" tools/requirements.py | grep -E '^(numpy|cffi)'; echo pytest)
    [ "$(cat "$arm64/installed.txt" 2>/dev/null)" = "$wanted" ] && return
    echo "Unpacking an arm64 Python in build/arm64"
    rm -rf "$arm64"
    mkdir -p "$arm64"/apt/{lists,archives}/partial
    arm64_apt update
    arm64_apt install -y --download-only --no-install-recommends python3-minimal libpython3-dev libstdc++6
    for package in "$arm64"/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$arm64/root"
    done
    rm -rf "$arm64/apt"
    version=$(readlink "$arm64/root/usr/bin/python3")
    "$python" -m pip install --quiet --disable-pip-version-check --target "$arm64/site" --only-binary :all: \
        --python-version "${version#python}" --platform=manylinux{_2_28,2014}_aarch64 $wanted
    echo "$wanted" >"$arm64/installed.txt"
}

build_neon() {
    local package=build/neon/site/pympsnn headers=$arm64/root/usr/include
    MPSNN_WERROR=ON build_variant neon -DMPSNN_PYTHON=OFF -DMPSNN_QUICK=ON -DCMAKE_SYSTEM_NAME=Linux \
        -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
    # CMake would take the headers of this machine's Python, so the module is compiled here.
    "$python" tools/emit_cffi.py build/neon/_mpsnn.c >/dev/null
    aarch64-linux-gnu-gcc -shared -fPIC -Ishim/{include,core/base} -I"$(echo "$headers"/python3*)" -idirafter "$headers" \
        build/neon/_mpsnn.c -L$package/lib -lmpsnn -Wl,-rpath,'$ORIGIN/lib' -o $package/_mpsnn.abi3.so
    # Python takes this script for its own executable, so the tests' child processes are emulated too.
    # The processor has only what every arm64 one has.
    cat >build/neon/python <<EOF
#!/bin/sh
PYTHONHOME="$arm64/root/usr" exec qemu-aarch64 -cpu cortex-a72 -L "$arm64/root" -0 "\$0" "$arm64/root/usr/bin/python3" "\$@"
EOF
    chmod +x build/neon/python
}

# check_neon [PYTEST ARGUMENT...]
check_neon() {
    local tool group
    for tool in apt-get qemu-aarch64 aarch64-linux-gnu-g++; do
        command -v $tool >/dev/null || die "$tool is missing; on Debian, run: sudo apt-get install $neon_packages"
    done
    prepare
    fetch_arm64_python
    build_neon
    export PYTHONPATH=$PWD:$PWD/build/neon/site:$arm64/site PYMPSNN_KERNELS=neon PYMPSNN_THREADS=3 OPENBLAS_NUM_THREADS=1
    # The cache is left to the native tests, which may be running.
    export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} -p no:cacheprovider"
    echo "== The NEON kernels, under QEMU"
    [ $# = 0 ] || exec build/neon/python -m pytest "$@"
    for group in "${neon_tests[@]}"; do
        test_files $group
    done | xargs -L 1 -P 2 build/neon/python -m pytest -q
}
