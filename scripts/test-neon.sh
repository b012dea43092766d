#!/usr/bin/env bash
# Runs the Rust tests for 64-bit Arm under emulation, on x86 Linux.
# Requires Debian's qemu-user and gcc-aarch64-linux-gnu, and the standard library for the target: from
# `rustup target add aarch64-unknown-linux-gnu`, or conda-forge's rust and rust-std-aarch64-unknown-linux-gnu.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export NUCLEATE_SIMD=neon PROPTEST_CASES=${PROPTEST_CASES:-16}
# With the default profile, LLVM can spend many minutes allocating registers for this target.
profile=()
for setting in opt-level=3 debug-assertions=false overflow-checks=false; do
    profile+=(--config "profile.dev.package.nucleate.$setting")
done
# neoverse-n1 supports the int8 dot-product instructions; cortex-a72 does not.
for processor in neoverse-n1 cortex-a72; do
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu $processor -L /usr/aarch64-linux-gnu"
    cargo test --locked --features serde --target aarch64-unknown-linux-gnu --tests "${profile[@]}"
done
