//! What the targets share: seeds, a meter for memory, and damage to files.

pub mod damage;
pub mod memory;

use std::path::Path;

/// Writes a target's first inputs to its corpus. Targets call it before libFuzzer reads that.
pub fn plant(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
