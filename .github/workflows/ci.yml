name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  MPSNN_WERROR: "ON"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-15-intel, ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build
        id: build
        run: ./build.sh
      - name: Test on the portable engine
        run: PYMPSNN_BACKEND=portable ./build.sh test
      # From here on each step runs even if another has failed: a failing Mac's report is the most useful one.
      - name: Find out whether Metal is usable
        id: backend
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: |
          name=$(.venv/bin/python -c 'import pympsnn; print(pympsnn.backend().name)')
          echo "name=$name" >> "$GITHUB_OUTPUT"
      - name: Test on Metal
        if: ${{ !cancelled() && steps.backend.outputs.name == 'metal' }}
        run: PYMPSNN_BACKEND=metal ./build.sh test
      - name: Doctor
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: .venv/bin/python -m pympsnn doctor
      - name: Conformance
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: .venv/bin/python -m pympsnn conform --output conform.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        with:
          name: conform-${{ matrix.os }}
          path: conform.json
      - name: Check against the macOS SDK
        if: ${{ !cancelled() && matrix.os == 'macos-15' }}
        run: SDKROOT=$(xcrun --show-sdk-path) ./build.sh check-metal sdk

  # Lint, packaging, NEON under QEMU, and the Objective-C against its stand-in, which needs Debian's clang and GNUstep.
  debian:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-15-intel, ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install 'cibuildwheel>=3,<4'
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
