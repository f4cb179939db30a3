//! `rowyard man`

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use crate::failure::Outcome;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rowyard man | man -l -
  rowyard man --output /usr/local/share/man/man1")]
pub struct Args {
    /// Write rowyard.1 and a page for each command into this folder
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print every command's reference as one Markdown page
    #[arg(long, conflicts_with = "output")]
    markdown: bool,
}

pub fn execute(args: &Args, command: clap::Command) -> Outcome {
    let command = command.disable_help_subcommand(true);
    match &args.output {
        Some(folder) => {
            fs::create_dir_all(folder)?;
            clap_mangen::generate_to(command, folder)?;
        }
        None if args.markdown => crate::markdown::write(&mut io::stdout().lock(), command)?,
        None => clap_mangen::Man::new(command).render(&mut io::stdout())?,
    }
    Ok(ExitCode::SUCCESS)
}
