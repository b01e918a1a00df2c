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

check_package() {
    require_compiler
    prepare package
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    echo "== A wheel built from the sdist"
    "$python" -m build --outdir "$scratch/dist" >"$scratch/log" 2>&1 || {
        cat "$scratch/log" >&2
        die "the package did not build"
    }
    try_install "$scratch/from-wheel" "$scratch"/dist/*-abi3-*.whl
    echo "== pip install from git, at the last commit"
    try_install "$scratch/from-git" "git+file://$PWD"
}
