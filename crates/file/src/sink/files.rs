//! Appends to a file for each target, keeping a bounded number of them open.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use rowyard_engine::Fault;
use rowyard_event::Json;

use super::Output;
use super::names::file_name;

const MAX_OPEN_FILES: usize = 256;
/// A target keeps a buffer up to this size between parcels while its file is open.
const KEPT_BUFFER_BYTES: usize = 64 << 10;

struct Target {
    path: PathBuf,
    waiting: Vec<u8>,
    file: Option<File>,
    unsynced: bool,
}

pub struct Files {
    folder: PathBuf,
    /// Every target goes to `targets[0]`.
    single: bool,
    slots: HashMap<String, usize>,
    targets: Vec<Target>,
    /// The slots that have lines waiting, and those whose file is open.
    waiting: Vec<usize>,
    open: Vec<usize>,
    folder_unsynced: bool,
}

impl Files {
    /// `path` is the folder, or with `single` the one file.
    pub fn open(path: &Path, single: bool) -> Result<Self, Fault> {
        let folder = if single { path.parent().unwrap_or(path) } else { path };
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        fs::create_dir_all(folder).map_err(|error| unwritable(folder, &error))?;
        Ok(Self {
            folder: folder.to_owned(),
            single,
            slots: HashMap::default(),
            targets: single.then(|| Target::new(path.to_owned())).into_iter().collect(),
            waiting: Vec::new(),
            open: Vec::new(),
            folder_unsynced: false,
        })
    }

    fn slot(&mut self, target: &str) -> usize {
        if self.single {
            return 0;
        }
        self.slots.get(target).copied().unwrap_or_else(|| {
            self.targets.push(Target::new(self.folder.join(file_name(target))));
            self.slots.insert(target.to_owned(), self.targets.len() - 1);
            self.targets.len() - 1
        })
    }

    fn close_all(&mut self) {
        for slot in self.open.drain(..) {
            let target = &mut self.targets[slot];
            target.file = None;
            target.waiting.shrink_to_fit();
        }
    }

    fn ensure_open(&mut self, slot: usize) -> Result<(), Fault> {
        if self.targets[slot].file.is_none() {
            if self.open.len() == MAX_OPEN_FILES {
                self.close_all();
            }
            let target = &mut self.targets[slot];
            target.file = Some(
                open_repaired(&target.path).map_err(|error| unwritable(&target.path, &error))?,
            );
            self.open.push(slot);
            self.folder_unsynced = true;
        }
        Ok(())
    }
}

impl Output for Files {
    fn write(&mut self, target: &str, line: &[u8]) -> Result<(), Fault> {
        let slot = self.slot(target);
        let waiting = &mut self.targets[slot].waiting;
        if waiting.is_empty() {
            self.waiting.push(slot);
        }
        waiting.extend_from_slice(line);
        waiting.push(b'\n');
        Ok(())
    }

    fn pass_on(&mut self) -> Result<(), Fault> {
        while let Some(slot) = self.waiting.pop() {
            self.ensure_open(slot)?;
            let target = &mut self.targets[slot];
            if let Some(file) = &mut target.file {
                file.write_all(&target.waiting)
                    .map_err(|error| unwritable(&target.path, &error))?;
            }
            target.unsynced = true;
            target.waiting.clear();
            if self.open.len() > 16 {
                target.waiting.shrink_to(KEPT_BUFFER_BYTES);
            }
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), Fault> {
        self.pass_on()?;
        for target in self.targets.iter_mut().filter(|target| target.unsynced) {
            let synced = match &target.file {
                Some(file) => file.sync_data(),
                None => File::open(&target.path).and_then(|file| file.sync_data()),
            };
            // A device or pipe has nothing to sync, and says so with this error.
            synced
                .or_else(|error| {
                    if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) }
                })
                .map_err(|error| unwritable(&target.path, &error))?;
            target.unsynced = false;
        }
        if std::mem::take(&mut self.folder_unsynced) {
            File::open(&self.folder)
                .and_then(|folder| folder.sync_all())
                .map_err(|error| unwritable(&self.folder, &error))?;
        }
        Ok(())
    }
}

impl Target {
    fn new(path: PathBuf) -> Self {
        Self { path, waiting: Vec::new(), file: None, unsynced: false }
    }
}

/// Opens a file for appending. Half a line at its end was cut off by a crash, after the
/// checkpoint, so it is removed and will be written again.
fn open_repaired(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let length = file.metadata()?.len();
    let whole = end_of_last_line(&file, length)?;
    if whole < length {
        let mut tail = vec![0; (length - whole) as usize];
        file.read_exact_at(&mut tail, whole)?;
        if Json::parse(&tail).is_ok_and(|json| json.as_object().is_some()) {
            file.write_all(b"\n")?;
        } else {
            tracing::warn!("removing half a line from the end of {}", path.display());
            file.set_len(whole)?;
        }
    }
    Ok(file)
}

fn end_of_last_line(file: &File, mut end: u64) -> io::Result<u64> {
    let mut buffer = [0; 512];
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(newline) = memchr::memrchr(b'\n', block) {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

fn unwritable(path: &Path, error: &io::Error) -> Fault {
    Fault::definite(format!("cannot write {}: {error}", path.display()))
        .remedy("check the folder's permissions and free space")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_tail_is_removed_and_a_whole_one_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(file_name(name));
        fs::write(path("torn"), format!("{{}}\n{{\"a\":\"{}", "x".repeat(2000))).unwrap();
        fs::write(path("whole"), "{}").unwrap();
        let mut files = Files::open(folder.path(), false).unwrap();
        for target in ["torn", "whole"] {
            files.write(target, b"[]").unwrap();
            files.sync().unwrap();
            assert_eq!(fs::read_to_string(path(target)).unwrap(), "{}\n[]\n");
        }
    }

    #[test]
    fn more_targets_than_open_files_keep_their_order() {
        let folder = tempfile::tempdir().unwrap();
        let mut files = Files::open(folder.path(), false).unwrap();
        for line in [b"1", b"2"] {
            (0..300).for_each(|target| files.write(&target.to_string(), line).unwrap());
            files.pass_on().unwrap();
            assert!(files.open.len() <= MAX_OPEN_FILES);
        }
        for target in 0..300 {
            assert_eq!(fs::read(folder.path().join(format!("{target}.jsonl"))).unwrap(), b"1\n2\n");
        }
    }
}
