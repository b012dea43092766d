//! Checks that every decoded model or message gives a result or an error, without a panic, abort or hang.
//!
//! From the root of the repository:
//!
//! ```sh
//! cargo install cargo-fuzz
//! cargo run --manifest-path fuzz/Cargo.toml --example seeds
//! cargo +nightly fuzz run decode --sanitizer none -- -max_total_time=600 -timeout=20 -max_len=4096
//! ```
//!
//! The second command writes valid messages to `fuzz/corpus/decode`. Rerun it when their format changes.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| nucleate_fuzz::run_input(input));
