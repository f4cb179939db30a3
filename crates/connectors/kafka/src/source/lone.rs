//! Reads a source's topics beside the run: outside its consumer group, and committing nothing.

use std::sync::Arc;
use std::time::Instant;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rowyard_connector::{Error, OffsetOrder, Source, SourceContext, SourceReport, Start};
use rowyard_model::{Batch, Events, Progress, SourceInfo};

use super::order::Offsets;
use super::start::StartAt;
use super::subscription::Subscription;
use crate::cluster::{Cluster, REQUEST_TIMEOUT, TICK, failure};
use crate::lone_decoder::LoneDecoder;
use crate::reader::{Partition, Polled, Reader, at, offset_list};
use crate::scan::{check, lone_reader, partitions_of};
use crate::settings::SourceSettings;

pub fn follower(settings: &SourceSettings, start: &Start) -> Result<Box<dyn Source>, Error> {
    Ok(Box::new(Follower { settings: settings.clone(), start: StartAt::new(Some(start))? }))
}

struct Follower {
    settings: SourceSettings,
    start: StartAt,
}

fn connect(settings: &SourceSettings) -> Result<(Reader, LoneDecoder), Error> {
    let cluster = Cluster::new(&settings.cluster)?;
    cluster.reach()?;
    Ok((lone_reader(&cluster)?, LoneDecoder::new(settings)?))
}

fn assign<'a>(
    reader: &Reader,
    from: impl Iterator<Item = (&'a Partition, Offset)>,
) -> Result<(), Error> {
    reader.consumer().assign(&offset_list(from)).map_err(|error| failure("read a topic", &error))
}

impl Source for Follower {
    fn run(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        let (reader, mut decoder) = connect(&self.settings)?;
        let topics = Subscription::new(&self.settings)?.resolve(reader.consumer().client())?;
        let partitions = partitions_of(&topics);
        let ends = reader.look_up(&partitions, Offset::End)?;
        let firsts = match &self.start {
            StartAt::Latest => ends.clone(),
            StartAt::Earliest => reader.look_up(&partitions, Offset::Beginning)?,
            StartAt::Time(millis) => reader.look_up(&partitions, at(*millis))?,
            StartAt::Offset(offset) => vec![Some(*offset); partitions.len()],
            StartAt::Partitions(offsets) => {
                partitions.iter().map(|it| offsets.get(&it.to_string()).copied()).collect()
            }
        };
        let offsets = firsts.into_iter().zip(ends).map(|(first, end)| first.or(end));
        assign(&reader, partitions.iter().zip(offsets.map(|it| it.map_or(Offset::End, at))))?;
        cx.report(SourceReport::CaughtUp);
        while !cx.stopping() {
            match reader.poll(TICK) {
                Some(Polled::Message(fetched)) => {
                    for events in decoder.fetched(&fetched)? {
                        cx.push(Batch::new(events, Progress::new()))?;
                    }
                }
                Some(Polled::Failed(code, _)) => check(code)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn order(&self) -> Arc<dyn OffsetOrder> {
        Arc::new(Offsets::default())
    }
}

/// The events of the message at each place, or none if it is gone.
pub fn read_again(
    settings: &SourceSettings,
    places: &[SourceInfo],
) -> Result<Vec<Vec<Events>>, Error> {
    let (reader, mut decoder) = connect(settings)?;
    places.iter().map(|place| read_one(&reader, &mut decoder, place)).collect()
}

fn read_one(
    reader: &Reader,
    decoder: &mut LoneDecoder,
    place: &SourceInfo,
) -> Result<Vec<Events>, Error> {
    let number = place.source_partition.rsplit_once('/').and_then(|(_, it)| it.parse().ok());
    let Some(number) = number else { return Ok(Vec::new()) };
    let partition = Partition { topic: place.log.clone(), number };
    assign(reader, [(&partition, at(place.offset))].into_iter())?;
    let start = Instant::now();
    while start.elapsed() < REQUEST_TIMEOUT {
        match reader.poll(TICK) {
            Some(Polled::Message(fetched)) if fetched.offset() == place.offset => {
                return decoder.fetched(&fetched);
            }
            Some(
                Polled::Message(_)
                | Polled::End(..)
                | Polled::Failed(Code::AutoOffsetReset | Code::UnknownTopicOrPartition, _),
            ) => return Ok(Vec::new()),
            Some(Polled::Failed(code, _)) => check(code)?,
            _ => {}
        }
    }
    Err(Error::retryable(format!("Kafka sends nothing of {partition}")))
}
