//! Running the repository's scripts and other tools.

use std::process::{Command, Stdio};

use crate::repository;

pub(crate) fn script(name: &str) -> Command {
    Command::new(repository("scripts").join(name))
}

/// The standard output of a command that must succeed.
#[track_caller]
pub(crate) fn stdout_of(command: &mut Command) -> Vec<u8> {
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => output.stdout,
        Ok(output) => panic!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)),
        Err(error) => panic!("{command:?} did not start: {error}"),
    }
}
