//! `rowyard completions`

use std::io::Write;
use std::process::ExitCode;

use crate::failure::Outcome;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rowyard completions bash > /etc/bash_completion.d/rowyard")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn execute(args: &Args, mut command: clap::Command) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "rowyard", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
