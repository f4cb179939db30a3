//! What a connector is written against: the contracts of sources, sinks and state stores, the
//! errors that they return, and the settings that they share.

mod clock;
mod condition;
mod connector;
mod detached;
mod error;
mod inspect;
mod messages;
mod owner;
mod properties;
mod registry;
mod secret;
mod security;
mod settings;
mod shadow;
mod shared_keys;
mod sink;
mod source;
mod state;
mod topics;
mod url;

pub use clock::{backoff, now_millis};
pub use condition::Lexicon;
pub use connector::{
    Connector, EachMessage, Shadow, SinkCapabilities, SinkConnector, SourceCapabilities,
    SourceConnector, Unset,
};
pub use detached::DetachedContext;
pub use error::{Error, ErrorKind, label};
pub use inspect::{Columns, Comparer, Database, Digest};
pub use messages::{Draft, Drafts, Messages, Place};
pub use owner::Owner;
pub use properties::{Property, parse_properties};
pub use registry::{Connectors, Kind, Location, Registry, UrlForm};
pub use rowyard_model::{Finding, Severity};
pub use secret::{Secret, SettingError, split_outside};
pub use security::{Login, Tls, TlsMode};
pub use settings::{Effect, HOLDS, Problem, Settings};
pub use shadow::{ComparedMessage, Difference, DifferingPart, TopicComparison};
pub use shared_keys::{CaptureSettings, SchemaChangeKind, Start};
pub use sink::{BATCH_NUMBER, Rejected, Sink, SinkBatch, SinkContext, SourcePartitions, retrying};
pub use source::{Allowance, OffsetOrder, Resume, Source, SourceContext, SourceReport};
pub use state::{StateChange, StateStore};
pub use topics::TopicAdmin;
pub use url::{Address, Url};
