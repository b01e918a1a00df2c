"""The fuzzer of archives, beside the sources of the one for C calls. `./build.sh check-fuzz` runs both."""
