//! A progress bar for each source that is snapshotting tables.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rowyard_engine::Monitor;

use crate::logging::BARS;

const TEMPLATE: &str = "{msg} {wide_bar} {human_pos} of about {human_len} rows, {eta} left";

/// Draws until it is dropped.
pub struct Bars {
    _running: Sender<()>,
}

impl Bars {
    pub fn show(monitors: &[Arc<Monitor>]) -> Option<Self> {
        let style =
            ProgressStyle::with_template(TEMPLATE).ok().filter(|_| io::stderr().is_terminal())?;
        let (running, stopped) = mpsc::channel();
        let monitors = monitors.to_vec();
        thread::spawn(move || {
            let mut bars = HashMap::new();
            while stopped.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout)
            {
                for (index, monitor) in monitors.iter().enumerate() {
                    let snapshots: Vec<_> = monitor
                        .lock()
                        .sources
                        .iter()
                        .map(|source| (source.name.clone(), source.snapshot_progress.delivered()))
                        .collect();
                    for (name, snapshot) in snapshots {
                        let Some(snapshot) = snapshot.filter(|snapshot| !snapshot.is_complete())
                        else {
                            bars.remove(&(index, name));
                            continue;
                        };
                        let message = format!(
                            "{name}: {} of {} tables delivered",
                            snapshot.tables_done, snapshot.tables
                        );
                        let new_bar = || {
                            ProgressBar::new(0)
                                .with_style(style.clone())
                                .with_finish(ProgressFinish::AndClear)
                        };
                        let bar = bars.entry((index, name)).or_insert_with(|| BARS.add(new_bar()));
                        bar.set_length(snapshot.rows.max(snapshot.rows_done));
                        bar.set_position(snapshot.rows_done);
                        bar.set_message(message);
                    }
                }
            }
        });
        Some(Self { _running: running })
    }
}
