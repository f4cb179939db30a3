//! Sample input. The format crate includes this file, to test without the database clients.

use std::path::{Path, PathBuf};

/// Files of real Debezium output. They are another project's, so they are kept beside the
/// repository or in `ROWYARD_TEST_SAMPLES`. A checkout without them skips their tests, and says so.
pub fn debezium_samples() -> Vec<PathBuf> {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/samples/debezium");
    let folder = std::env::var_os("ROWYARD_TEST_SAMPLES").map_or(beside, PathBuf::from);
    let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    if files.is_empty() {
        eprintln!("skipped: no samples in {}", folder.display());
    }
    files
}
