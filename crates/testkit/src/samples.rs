//! Sample input. The format crate includes this file, to test without the database clients.

use std::path::{Path, PathBuf};

/// Files of real Debezium output. They are another project's, so they are kept beside the
/// repository or in `ROWYARD_TEST_SAMPLES`. Without them there are none, except that CI fails.
pub fn debezium_samples() -> Vec<PathBuf> {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/samples/debezium");
    let folder = std::env::var_os("ROWYARD_TEST_SAMPLES").map_or(beside, PathBuf::from);
    let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    if files.is_empty() {
        // A GitHub runner has nothing but the repository.
        let is_set = |name| std::env::var_os(name).is_some();
        assert!(!is_set("CI") || is_set("GITHUB_ACTIONS"), "no samples in {}", folder.display());
        eprintln!("skipped: no samples in {}", folder.display());
    }
    files
}
