# `./build.sh check-cuda`: the engine's CUDA device, as far as this machine allows.
# Sourced after setup.sh. docs/development.md describes the parts.

has_gpu() { PYMPSNN_DEVICE=cuda "$python" -c 'import pympsnn; pympsnn.backend()' 2>/dev/null; }

cuda_compile() {
    build_variant native -DMPSNN_CUDA=ON
    "$python" -c 'import pympsnn; print(pympsnn.backend().reason)'
}

cuda_standin() {
    build_variant cuda-standin -DMPSNN_CUDA=STANDIN
    PYTHONPATH=$PWD/build/cuda-standin/site PYMPSNN_BACKEND=portable PYMPSNN_DEVICE=cuda "$python" -m pytest -q \
        -p no:cacheprovider $(test_files $numerical_tests devices coherence cuda_transfers cuda_memory cuda_replay graph_states \
        images update_order optimizations shared_layers committed_state)
}

cuda_gpu() {
    local -x PYMPSNN_DEVICE=cuda
    "$python" -m pytest -q
    "$python" -m pympsnn conform --output build/conform-cuda.json | tail -n 5
}

# Its backtraces on the host would keep Python's frames alive, which the tests take for leaks.
cuda_sanitize() {
    PYMPSNN_DEVICE=cuda PYMPSNN_CUDA_OFF=pool compute-sanitizer --error-exitcode 1 --show-backtrace device \
        "$python" -m pytest -q $(test_files $numerical_tests cuda_sizes)
}

check_cuda() {
    local part parts=${*:-compile standin gpu sanitize} summary=""
    build_native test
    for part in $parts; do
        local skipped=""
        case $part in
        compile) command -v "${CUDACXX:-nvcc}" >/dev/null || skipped="nvcc is not on PATH" ;;
        standin) ;;
        gpu) has_gpu || skipped="there is no GPU" ;;
        sanitize) has_gpu && command -v compute-sanitizer >/dev/null || skipped="it needs a GPU and compute-sanitizer" ;;
        *) die "check-cuda has no part '$part'; it has compile, standin, gpu and sanitize" ;;
        esac
        if [ -n "$skipped" ]; then
            [ $# = 0 ] || die "the part '$part' cannot run: $skipped"
            summary+="  $part: not run, since $skipped"$'\n'
            continue
        fi
        echo "== CUDA: $part"
        "cuda_$part"
        summary+="  $part: passed"$'\n'
    done
    printf 'check-cuda:\n%s' "$summary"
}
