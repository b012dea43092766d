name: checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.targets }} on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest]
        targets: [lint, test demo, test-simd, test-oldest, test-packages]
        include:
          - { os: ubuntu-24.04-arm, targets: test-rust }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: rustup toolchain install stable --component clippy,rustfmt && rustup default stable
      - run: make ${{ matrix.targets }}
