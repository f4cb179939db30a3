//! The sink: a topic for each target.

mod native;
mod outlet;
mod producer;
mod topics;
mod writer;

use std::sync::Arc;

use rowyard_engine::{Fault, Lanes, Parcel, Sink, SinkHost};
use rowyard_event::Progress;
use rowyard_format::Encoder;
use rowyard_settings::{MessageFormat, Oversize, SinkSettings};

use self::outlet::Outlet;
use self::producer::Recipe;
use self::topics::Topics;
use self::writer::Writer;
use crate::cluster::Cluster;

/// Connects to the sink's cluster.
pub fn sink(settings: &SinkSettings, host: Arc<dyn SinkHost>) -> Result<Box<dyn Sink>, Fault> {
    let encoder = Encoder::new(settings).map_err(Fault::definite)?;
    let cluster = cluster_of(settings)?;
    cluster.reach()?;
    let topics = Topics::new(&cluster, settings)?;
    let recipe = Recipe::new(cluster, settings, Arc::clone(&host));
    Ok(Box::new(KafkaSink {
        outlet: Outlet::new(recipe, None, settings.max_message_bytes)?,
        oversize: settings.oversize.unwrap_or(Oversize::Fail),
        records_keep_headers: settings.format == Some(MessageFormat::Raw),
        encoder,
        topics,
        host,
    }))
}

fn cluster_of(settings: &SinkSettings) -> Result<Cluster, Fault> {
    let SinkSettings { url, tls, sasl, properties, .. } = settings;
    Cluster::new(url, tls.as_ref(), sasl.as_ref(), properties.as_ref())
}

struct KafkaSink {
    host: Arc<dyn SinkHost>,
    topics: Topics,
    encoder: Encoder,
    outlet: Outlet,
    oversize: Oversize,
    records_keep_headers: bool,
}

impl Sink for KafkaSink {
    fn claim(&mut self, _source: &str, _lanes: &Lanes) -> Result<Progress, Fault> {
        Ok(Progress::new())
    }

    fn release(&mut self, _source: &str, _lanes: &[String]) {}

    fn write(&mut self, parcel: Parcel) -> Result<(), Fault> {
        let smallest = self.topics.prepare(writer::targets(&parcel).into_iter(), &*self.host)?;
        // The limit is on whole batches, and a producer has one batch size for all its topics.
        if let Some(bytes) = smallest.filter(|&bytes| bytes < self.outlet.recipe.batch_bytes) {
            self.flush()?;
            self.outlet.shrink_batches(bytes)?;
        }
        Writer {
            parcel: &parcel,
            topics: &self.topics,
            host: &*self.host,
            encoder: &mut self.encoder,
            outlet: &mut self.outlet,
            oversize: self.oversize,
            records_keep_headers: self.records_keep_headers,
        }
        .write()
    }

    fn flush(&mut self) -> Result<(), Fault> {
        self.outlet.producer.commit()
    }
}
