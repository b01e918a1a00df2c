"""Times pympsnn beside PyTorch: `./build.sh bench`. docs/performance.md gives the method."""
