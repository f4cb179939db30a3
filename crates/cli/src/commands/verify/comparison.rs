//! One sink's side of a verification, whether it keeps tables or messages.

use std::sync::Arc;

use rowyard_config::Pipeline;
use rowyard_connector::{Columns, Comparer, Digest, Error, Place, SinkBatch, label};
use rowyard_model::{Content, Stream};

use super::fold::Fold;
use super::spool::{EachEntry, Effect, Entry, Side, Spool};

pub enum Comparison {
    Tables(Box<dyn Comparer>),
    Messages(Fold),
}

fn in_table(digest: Digest) -> Entry {
    Entry {
        table: String::new(),
        digest,
        effect: Effect::Add,
        place: Place::default(),
        spelling: None,
    }
}

impl Comparison {
    /// One for each sink that is `wanted` and can be read back.
    pub fn of_sinks(pipeline: &Pipeline, wanted: &[bool]) -> Result<Vec<Option<Self>>, Error> {
        let all = pipeline.sinks.iter().zip(wanted).map(|(sink, is_wanted)| {
            let tables = || Some(sink.connector.comparer()?.map(Self::Tables));
            let messages = || Some(sink.connector.messages()?.map(Fold::new).map(Self::Messages));
            let opened = is_wanted.then(|| tables().or_else(messages)).flatten().transpose();
            opened.map_err(|error| error.within(label("sink", &sink.name)))
        });
        all.collect()
    }

    /// Makes a stream's target known, even if no row goes there. Unless it `sweeps`, the rules mean
    /// it to keep rows that the source no longer has.
    pub fn include(&mut self, stream: &Arc<Stream>, sweeps: bool) -> Result<(), Error> {
        match self {
            Self::Tables(comparer) => comparer.include(stream)?,
            Self::Messages(fold) => fold.include(stream, sweeps),
        }
        Ok(())
    }

    /// Calls `each` with what the targets should hold of these routed rows, and for a change also
    /// with what they held before. Returns why each of the others cannot be written.
    pub fn expect(
        &mut self,
        source: &str,
        contents: Vec<Content>,
        each: EachEntry<'_>,
    ) -> Result<Vec<Error>, Error> {
        match self {
            Self::Tables(comparer) => {
                comparer.expect(contents, &mut |target, digest| each(target, in_table(digest)))?;
                Ok(Vec::new())
            }
            Self::Messages(fold) => fold
                .expect(&SinkBatch { source: source.into(), contents, ..Default::default() }, each),
        }
    }

    /// What is compared for a route's target: itself, or a file that it shares with all others.
    pub fn holder(&self, target: &Arc<str>) -> Arc<str> {
        match self {
            Self::Tables(_) => Arc::clone(target),
            Self::Messages(fold) => fold.holder(target),
        }
    }

    /// In order.
    pub fn targets(&self) -> Vec<Arc<str>> {
        match self {
            Self::Tables(comparer) => comparer.targets(),
            Self::Messages(fold) => fold.targets(),
        }
    }

    /// Why a target cannot be compared.
    pub fn obstacle(&self, target: &str) -> Option<&str> {
        match self {
            Self::Tables(_) => None,
            Self::Messages(fold) => fold.obstacle(target),
        }
    }

    pub fn columns(&self, target: &str) -> Columns {
        match self {
            Self::Tables(comparer) => comparer.columns(target),
            Self::Messages(fold) => fold.columns(target),
        }
    }

    /// Spools what a target holds.
    pub fn scan(&mut self, sink: usize, target: &str, spool: &mut Spool) -> Result<(), Error> {
        match self {
            Self::Tables(comparer) => comparer.scan(target, &mut |digest| {
                spool.add((sink, target), Side::Target, &in_table(digest), None)
            }),
            Self::Messages(fold) => fold.scan((sink, target), spool),
        }
    }
}
