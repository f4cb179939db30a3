//! The source: topics read in a consumer group, with a source partition for each partition.

mod assignment;
mod batcher;
mod broadcast;
mod commit;
mod cursor;
mod gate;
mod group;
mod hold;
mod lone;
mod member;
mod membership;
mod monitor;
mod order;
mod position;
mod repeats;
mod resume;
mod session;
mod start;
mod subscription;

use std::collections::BTreeMap;
use std::sync::Arc;

use rowyard_connector::{Error, Finding, OffsetOrder, Source, SourceContext};
use rowyard_format::WriterZone;
use rowyard_registry::Client;

use self::batcher::Decoding;
use self::group::Group;
pub use self::lone::{follower, read_again};
use self::member::Member;
use self::order::Offsets;
use self::session::Session;
use self::start::{StartAt, StartOffsets};
use self::subscription::Subscription;
use crate::admin::Admin;
use crate::claim_checks::ClaimChecks;
use crate::cluster::Cluster;
use crate::findings::{refusal, warning};
use crate::registry;
use crate::settings::SourceSettings;

/// Checks the settings. Connecting is left to [`Source::run`].
pub fn open(settings: &SourceSettings) -> Result<Box<dyn Source>, Error> {
    let start = StartAt::new(settings.start.as_ref())?;
    let (settings, carryover) = (settings.clone(), Carryover::default());
    Ok(Box::new(KafkaSource { settings, start, start_offsets: None, carryover }))
}

pub(crate) fn validate(settings: &SourceSettings) -> Result<(), Error> {
    StartAt::new(settings.start.as_ref())?;
    Subscription::new(settings).map(drop)
}

/// What would stop or spoil reading the topics. It joins no group.
pub fn findings(settings: &SourceSettings) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::from_iter(StartAt::new(settings.start.as_ref()).err().map(refusal));
    findings.extend(registry::finding(settings.registry.as_ref()));
    let cluster = Cluster::new(&settings.cluster)?;
    cluster.reach()?;
    let admin = Admin::new(&cluster, false)?;
    match Subscription::new(settings)?.resolve(admin.client()) {
        Err(error) => findings.push(refusal(error)),
        Ok(counts) if counts.is_empty() => {
            findings.push(warning(
                subscription::NO_MATCH,
                "write a pattern that matches whole topic names",
            ));
        }
        Ok(_) => {}
    }
    if cluster.property("isolation.level") == Some("read_uncommitted") {
        findings.push(warning(
            "messages of aborted transactions would be routed",
            "remove the property isolation.level",
        ));
    }
    Ok(findings)
}

struct KafkaSource {
    settings: SourceSettings,
    start: StartAt,
    /// Kept from the first connection.
    start_offsets: Option<StartOffsets>,
    carryover: Carryover,
}

/// What one connection leaves for the next.
#[derive(Default)]
struct Carryover {
    member: Member,
    order: Arc<Offsets>,
    /// By source partition, the era in which a message differed from the one that was read at its
    /// offset.
    diverged: BTreeMap<String, u32>,
}

impl Source for KafkaSource {
    fn run(&mut self, cx: &mut dyn SourceContext) -> Result<(), Error> {
        let subscription = Subscription::new(&self.settings)?;
        let cluster = Cluster::new(&self.settings.cluster)?;
        cluster.reach()?;
        let registry = self.settings.registry.as_ref().map(Client::new).transpose()?;
        let claims = self.settings.claim_checks.as_ref().map(ClaimChecks::open).transpose()?;
        let zone = WriterZone::of(self.settings.time_zone.as_deref());
        let (pipeline, source) = cx.names();
        let name =
            self.settings.group.clone().unwrap_or_else(|| format!("rowyard.{pipeline}.{source}"));
        let group = Group::open(cluster, name, subscription)?;
        // Joining would already take partitions from the others.
        self.carryover.member.apply(&group, cx)?;
        group.join()?;
        let topics = group.topic_ids()?;
        let start_offsets = match self
            .start_offsets
            .take()
            .filter(|start_offsets| start_offsets.is_of(&topics))
        {
            Some(start_offsets) => start_offsets,
            None => {
                StartOffsets::look_up(&group, topics, self.start.clone(), &cx.resume().progress)?
            }
        };
        let start_offsets = self.start_offsets.insert(start_offsets);
        let decoding = Decoding {
            format: self.settings.format,
            registry: registry.as_ref(),
            zone: zone.as_ref(),
            compression: self.settings.value_compression,
            claims: claims.as_ref(),
            follows_watermarks: self.settings.whole_transactions != Some(false),
        };
        Session::new(&group, start_offsets, &mut self.carryover, decoding, cx)?.run()
    }

    fn order(&self) -> Arc<dyn OffsetOrder> {
        self.carryover.order.clone()
    }
}
