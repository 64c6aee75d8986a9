# Runs the golden fingerprints and the tests on each platform.
# Not yet run: of these four, only Linux on x86 has passed them natively, and outside GitHub.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    defaults:
      run:
        shell: bash
    env:
      OMP_WAIT_POLICY: PASSIVE # the test processes share the cores
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build
        run: |
          python -m pip install torch==2.13.0
          python -m pip install -e ".[dev]"
      - name: Golden fingerprints
        run: samebits verify
      - name: Tests
        if: ${{ !cancelled() }}
        run: python -m pytest -q -rs -n 2 --dist loadfile
