//! The contracts of sources, sinks and state stores, and the loop that runs a pipeline on them.

mod fault;
mod inspect;
mod sink;
mod source;
mod state;

pub use fault::{Fault, FaultKind};
pub use inspect::{Database, Finding, Severity};
pub use sink::{Lanes, Parcel, Rejected, Sink, SinkHost};
pub use source::{Feed, PositionOrder, Resume, Source, SourceReport};
pub use state::{StateChange, StateStore};
