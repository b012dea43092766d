//! Writes the fuzzer's seed corpus of valid inputs.

use std::{fs, io, path::Path};

fn main() -> io::Result<()> {
    let corpus_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus/decode");
    fs::create_dir_all(&corpus_directory)?;
    for (index, seed) in nucleate_fuzz::generate_seeds().iter().enumerate() {
        fs::write(corpus_directory.join(format!("seed-{index}")), seed)?;
    }
    Ok(())
}
