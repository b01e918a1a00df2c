# `./build.sh check-metal`: all that can be learnt about shim/metal without running it on a Mac.
# Sourced after setup.sh. docs/development.md describes the parts.

standin_packages="clang-16 llvm-16 libclang-rt-16-dev gobjc libgnustep-base-dev libblocksruntime-dev"

# The path of an LLVM tool: Debian's version 16, else the plain name, else Xcode's.
llvm_tool() {
    command -v "$1-16" || command -v "$1" || xcrun --find "$1" 2>/dev/null ||
        die "$1 is missing; on Debian, run: sudo apt-get install $standin_packages lld-16"
}

# build_with_clang NAME [CMAKE OPTION...]
build_with_clang() {
    local clang clangxx
    clang=$(llvm_tool clang)
    clangxx=$(llvm_tool clang++)
    MPSNN_WERROR=ON build_variant "$@" -DCMAKE_C_COMPILER="$clang" -DCMAKE_OBJC_COMPILER="$clang" \
        -DCMAKE_CXX_COMPILER="$clangxx"
}

build_standin() {
    [ -e /usr/include/GNUstep/Foundation/Foundation.h ] ||
        die "the stand-in needs GNUstep; on Debian, run: sudo apt-get install $standin_packages"
    build_with_clang "$@" -DMPSNN_STANDIN=ON -DMPSNN_QUICK=ON
}

# through_standin VARIANT DEVICE PYTHON-ARGUMENT...
through_standin() {
    local folder=$PWD/build/$1 device=$2
    shift 2
    env ${preload:+"LD_PRELOAD=$preload"} PYTHONPATH="$folder/site" PYMPSNN_BACKEND=metal METAL_STANDIN_DEVICE="$device" \
        METAL_STANDIN_LIBRARY="$folder/lib/libmetal_standin.so" LLVM_PROFILE_FILE="$folder/profiles/%8m.profraw" \
        "$python" "$@"
}

# on_both_devices VARIANT DIGITS-ARGUMENT...: the suite and the digit example, with the two devices side by side.
# Each device takes every other test file. The sanitized build swaps the halves, so that each file runs on both.
on_both_devices() {
    local variant=$1 device half files jobs=() waited=0 failed=0
    shift
    for device in unified discrete; do
        half=${#jobs[@]}
        [ "$variant" = sanitized ] || half=$((1 - half))
        files=$(ls tests/test_*.py tests/*/test_*.py | awk -v half=$half 'NR % 2 == half')
        # These spend their time in PyTorch's tracer, which is several times slower under a sanitizer.
        [ "$variant" != sanitized ] || files=$(grep -Ev 'models/test_(exports|operations|random_chains|refusals)' <<<"$files")
        # A sanitizer writes its report to the file descriptor, which pytest would swallow.
        {
            through_standin "$variant" $device -m pytest -q --capture=sys -p no:cacheprovider $files &&
                through_standin "$variant" $device -m pympsnn.examples.digits "$@" | tail -n 1
        } >"build/$variant/$device.log" 2>&1 &
        jobs+=($!)
    done
    for device in unified discrete; do
        wait "${jobs[waited++]}" || failed=1
        echo "== The suite and the digit example, through shim/metal on the stand-in's $device device ($variant)"
        cat "build/$variant/$device.log"
    done
    return $failed
}

check_standin() {
    build_standin standin -DMPSNN_COVERAGE=ON
    rm -rf build/standin/profiles
    build/standin/tests/fakes/metal/metal_standin_selftest
    on_both_devices standin
    "$(llvm_tool llvm-profdata)" merge -o build/standin/all.profdata build/standin/profiles/*.profraw
    "$(llvm_tool llvm-cov)" export -summary-only -instr-profile build/standin/all.profdata build/standin/lib/libmpsnn.so |
        "$python" tools/coverage_report.py
}

# The build that check-fuzz shares. Sets `preload`, for running Python on it.
build_sanitized() {
    local flags="-fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all -shared-libasan"
    local runtime
    runtime=$("$(llvm_tool clang)" -print-file-name="libclang_rt.asan-$(uname -m).so")
    build_standin sanitized -DMPSNN_FUZZ=ON -DCMAKE_BUILD_TYPE=None \
        -DCMAKE_{C,CXX,OBJC}_FLAGS="$flags -O1 -gline-tables-only" \
        -DCMAKE_{EXE,SHARED,MODULE}_LINKER_FLAGS="-Wl,-rpath,$(dirname "$runtime")"
    # Python is not instrumented, so the sanitizer must be loaded first, and with it what it intercepts.
    preload="$runtime $("$(llvm_tool clang++)" -print-file-name=libstdc++.so.6)"
    # Python keeps memory until it exits; the suite counts the core's and the stand-in's objects instead.
    export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
}

check_sanitized() {
    local preload
    build_sanitized
    on_both_devices sanitized --steps 20
}

check_metal() {
    local part parts=${*:-standin sanitize sdk} summary=""
    build_native test
    case ${1:-} in
    whatif | switches)
        [ "$(uname)" = Linux ] || die "the part '$1' cannot run: the stand-in runs on Linux"
        source tools/check_whatif.sh
        "check_$1" "${@:2}"
        return
        ;;
    esac
    for part in $parts; do
        local skipped="" remark=""
        case $part in
        standin | sanitize) [ "$(uname)" = Linux ] || skipped="the stand-in runs on Linux" ;;
        sdk) [ -d "${SDKROOT:-}/System/Library/Frameworks/Metal.framework" ] || skipped="SDKROOT names no macOS SDK" ;;
        *) die "check-metal has no part '$part'; it has standin, sanitize and sdk, or else one of whatif and switches" ;;
        esac
        if [ -n "$skipped" ]; then
            [ $# = 0 ] || die "the part '$part' cannot run: $skipped"
            summary+="  $part: not run, since $skipped"$'\n'
            continue
        fi
        case $part in
        standin) check_standin ;;
        sanitize) check_sanitized ;;
        sdk)
            source tools/check_sdk.sh
            check_sdk
            ;;
        esac
        summary+="  $part: passed$remark"$'\n'
    done
    printf 'check-metal, which runs nothing on Apple'"'"'s framework:\n%s' "$summary"
}
