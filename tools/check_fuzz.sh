# `./build.sh check-fuzz`: the two fuzzers, on the sanitized build of check_metal.sh.
# Sourced after setup.sh and check_metal.sh. docs/development.md describes the parts.

fuzz_folder=$PWD/build/fuzz

# random_inputs COUNT SEED: fills build/fuzz/random. The fuzzer of C calls reads any bytes as a program.
random_inputs() {
    rm -rf "$fuzz_folder/random"
    mkdir -p "$fuzz_folder/random" "$fuzz_folder/corpus"
    "$python" -c '
import pathlib, random, sys
generator = random.Random(int(sys.argv[3]))
for number in range(int(sys.argv[2])):
    pathlib.Path(sys.argv[1], str(number)).write_bytes(generator.randbytes(generator.choice([500, 1500, 4000])))
' "$fuzz_folder/random" "$1" "$2"
}

# run_fuzzer VARIANT LIBFUZZER-ARGUMENT...: prints the number of calls, or the finding.
run_fuzzer() {
    local program=build/$1/tests/fuzz/fuzz_calls log=$fuzz_folder/calls.log
    shift
    # The fuzzer looks for leaks after each input itself, which is faster than libFuzzer's own leak check.
    UBSAN_OPTIONS=print_stacktrace=1 "$program" -timeout=120 -rss_limit_mb=3000 -detect_leaks=0 -max_len=4000 -len_control=0 \
        -artifact_prefix="$fuzz_folder/" "$@" 2>"$log" && return
    grep -v '^#[0-9]' "$log" | tail -n 80 >&2 # without the lines of progress
    die "the fuzzer of C calls has a finding; $program FILE repeats it, and FUZZ_VERBOSE=1 shows each refusal"
}

# fuzz_calls [SECONDS] [SEED]: without a time, the same inputs in every run.
fuzz_calls() {
    local -x PYMPSNN_BACKEND=portable ASAN_OPTIONS=allocator_may_return_null=1
    echo "== C calls, on the engine"
    random_inputs 1500 "${2:-1}"
    if [ $# = 0 ]; then
        run_fuzzer sanitized -runs=0 "$fuzz_folder/random"
    else
        run_fuzzer sanitized -max_total_time="$1" -seed="${2:-1}" "$fuzz_folder/corpus" "$fuzz_folder/random"
    fi
}

# fuzz_standin [COUNT] [SEED]: an abort here is a mistake that the core has let through.
fuzz_standin() {
    local device
    random_inputs "${1:-300}" "${2:-1}"
    for device in unified discrete; do
        echo "== C calls, through shim/metal on the stand-in's $device device"
        PYMPSNN_BACKEND=metal METAL_STANDIN_DEVICE=$device run_fuzzer sanitized -runs=0 "$fuzz_folder/random" \
            ${1:+"$fuzz_folder/corpus"}
    done
}

# fuzz_archives [COUNT] [SEED]: without a count, the same inputs in every run.
fuzz_archives() {
    local folder=$PWD/build/sanitized
    echo "== Archives"
    LD_PRELOAD="$folder/lib/libfailing_allocator.so $preload" ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 \
        PYTHONPATH="$folder/site:$PWD/tests:$PWD/tests/support" PYMPSNN_BACKEND=portable \
        "$python" -m fuzz "$fuzz_folder" "${1:-10000}" --seed "${2:-1}" ${1:+--native-feedback}
}

# Fails every allocation of a training step in turn, on the ordinary build. The suite fails only a sample.
fuzz_allocations() {
    echo "== Allocations that fail"
    PYMPSNN_TEST_LONG=1 PYMPSNN_BACKEND=portable PYMPSNN_DEVICE=cpu "$python" -m pytest -q -p no:cacheprovider \
        tests/robustness/test_allocation_failure.py
}

# The lines that the inputs of `calls` reach. It needs its own build.
fuzz_coverage() {
    local flags="-fprofile-instr-generate -fcoverage-mapping" folder=$PWD/build/fuzz-coverage part
    build_with_clang fuzz-coverage -DMPSNN_FUZZ=ON -DMPSNN_PYTHON=OFF -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$flags"
    [ -d "$fuzz_folder/random" ] || random_inputs 1500 1
    rm -rf "$folder/profiles"
    LLVM_PROFILE_FILE="$folder/profiles/%m.profraw" run_fuzzer fuzz-coverage -runs=0 "$fuzz_folder"/{corpus,random}
    "$(llvm_tool llvm-profdata)" merge -o "$folder/all.profdata" "$folder"/profiles/*.profraw
    for part in shim/core:mpsnn engine:mpsnn_engine; do
        "$(llvm_tool llvm-cov)" report -instr-profile "$folder/all.profdata" "$folder/lib/lib${part#*:}.so" "${part%:*}" |
            tee "$folder/${part#*:}.txt" | awk -v part="${part%:*}" '/^TOTAL/ { print part ": " $10 " of " $8 " lines" }'
    done
}

check_fuzz() {
    local part=${1:-} preload
    shift || true
    [ "$(uname)" = Linux ] || die "check-fuzz runs on Linux"
    case $part in
    "" | calls | standin | archives | allocations | coverage) ;;
    *) die "check-fuzz has no part '$part'; it has calls, standin, archives, allocations and coverage" ;;
    esac
    build_native test
    mkdir -p "$fuzz_folder"
    [[ $part == coverage || $part == allocations ]] || build_sanitized
    for part in ${part:-calls standin archives allocations}; do
        "fuzz_$part" "$@"
    done
}
