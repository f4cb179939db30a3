//! The `rowyard` binary: commands, HTTP and wiring.

mod cli;
mod commands;
mod config_args;
mod connect;
mod failure;
mod follow;
mod http;
mod logging;
mod markdown;
mod output;
mod resend;
mod shards;
mod state_args;
mod table_filter;
mod tables;
mod uncalled;

use std::process::ExitCode;

use clap::Parser;

/// Batches are made on one thread and freed on another, which the system allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    logging::start(&cli.logging);
    cli.command.execute().unwrap_or_else(failure::Failure::report)
}
