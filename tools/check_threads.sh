# `./build.sh check-threads`: the numerical tests with 16 threads, then the program in tests/threads under ThreadSanitizer.
# Sourced after setup.sh and check_metal.sh.

# The engine splits its work and chooses its algorithms by the number of threads, whatever the number of cores.
check_many_threads() {
    build_native test
    echo "== The numerical tests with 16 threads"
    PYMPSNN_BACKEND=portable PYMPSNN_DEVICE=cpu PYMPSNN_THREADS=16 "$python" -m pytest -q -p no:cacheprovider \
        $(test_files $numerical_tests long_sums non_finite update_order optimizations)
}

check_races() {
    local flags="-fsanitize=thread -gline-tables-only" program=build/threads/tests/threads/mpsnn_threads
    local launcher=() output attempt
    # Without optimization the build is several times quicker, and no access is hidden from the sanitizer.
    build_with_clang threads -DMPSNN_THREADS=ON -DMPSNN_BASELINE_ONLY=ON -DMPSNN_QUICK=ON -DMPSNN_PYTHON=OFF -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$flags"

    # Newer Linux kernels spread addresses more widely than this sanitizer expects, and it then dies before main().
    # Fixed addresses cure that. Where a container forbids them, some starts still work, and a failed one takes no time.
    setarch -R true 2>/dev/null && launcher=(setarch -R)
    run_sanitized() {
        for attempt in $(seq 1000); do
            output=$(TSAN_OPTIONS=halt_on_error=1 PYMPSNN_BACKEND=portable PYMPSNN_KERNELS= PYMPSNN_THREADS=3 \
                ${launcher[@]+"${launcher[@]}"} $program "$@" 2>&1) && return
            [[ $output == started* ]] && return 1
        done
        die "ThreadSanitizer cannot start here; try: sudo sysctl vm.mmap_rnd_bits=28"$'\n'"$output"
    }

    ! run_sanitized race && [[ $output == *"data race"* ]] || die "ThreadSanitizer missed a deliberate race: $output"
    run_sanitized || die "$output"
    echo "check-threads: ${output#started?}"
}
