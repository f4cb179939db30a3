//! The caller's side: filling rounds, handing them over, and waiting for them.

use std::io::Result;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, channel};
use std::thread;
use std::time::Duration;

use super::accumulator::{Accumulator, Record, Round};
use super::api::TransactionSettings;
use super::batch::{BatchBuilder, PartitionBatches};
use super::blocks::blocks;
use super::brokers::Brokers;
use super::codec::Codec;
use super::security::ClientSettings;
use super::sender::Sender;
use super::shared::{CloseOnDrop, Delivery, End, Refusal, Shared};

/// How long the last transaction is given to abort, or to become visible.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

/// A round's batches, whether it is a size probe, and the end of a transaction that follows it.
type Packed = (Vec<PartitionBatches>, bool, Option<End>);

/// Dropping it abandons what is not acknowledged.
pub struct Pipeline {
    accumulator: Accumulator,
    full: mpsc::Sender<Round>,
    shared: CloseOnDrop,
}

impl Pipeline {
    /// No batch of several messages holds more than `batch_bytes` of records. The start of
    /// transactions counts as a round, to be waited for.
    pub fn connect(client: ClientSettings, codec: Codec, batch_bytes: usize) -> Result<Self> {
        let shared = CloseOnDrop(Arc::new(Shared::default()));
        let transactions = client.transactions.clone();
        shared.0.update(|status| status.outstanding = usize::from(transactions.is_some()));
        let brokers = Brokers::reach(client, Arc::clone(&shared.0))?;
        let (full, to_build) = channel::<Round>();
        let (packed, to_deliver) = channel::<Packed>();

        let (spare, recycler) = blocks();
        let mut builder = BatchBuilder::new(codec, recycler);
        spawn("kafka-batches", &shared.0, move |_| {
            for Round { batches, is_size_probe, end, .. } in to_build {
                let _ = packed.send((builder.build(batches), is_size_probe, end));
            }
        })?;
        let mut sender = Sender::new(brokers, Arc::clone(&shared.0));
        spawn("kafka-sender", &shared.0, move |shared| {
            if let Err(refusal) = send_rounds(&mut sender, transactions, &to_deliver, shared) {
                shared.update(|status| status.refusal = Some(refusal));
            }
            let _ = sender.close();
        })?;
        Ok(Self { accumulator: Accumulator::new(batch_bytes, spare), full, shared })
    }

    #[inline]
    pub fn has_full_round(&self) -> bool {
        self.accumulator.has_full_round()
    }

    /// Adds a copy to its partition's open batch. `number` must always come with the same `topic`.
    #[inline]
    pub fn push<'a, H>(
        &mut self,
        (number, topic): (usize, &Arc<str>),
        partition: u32,
        record: Record<'a, H>,
    ) where
        H: Clone + Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    {
        self.accumulator.push((number as u32, partition as i32), topic, record);
    }

    pub fn forget_time(&mut self) {
        self.accumulator.forget_time();
    }

    /// Lets the broker refuse the present round, which must be one message, as too large.
    pub fn mark_size_probe(&mut self) {
        self.accumulator.round.is_size_probe = true;
    }

    /// Dispatches everything, as the last round of its transaction.
    pub fn end_transaction(&mut self, end: End) {
        self.accumulator.round.end = Some(end);
        self.dispatch_all();
    }

    /// Gives up what is not acknowledged, tries to abort the open transaction, and closes.
    pub fn abandon(&mut self) {
        self.shared.0.abandon();
        self.accumulator.close_all();
        self.accumulator.round = Round::default();
        // This wakes a sender that has nothing to do.
        self.end_transaction(End::Abort);
        self.shared.0.pause(CLOSE_PATIENCE, Shared::is_closed);
        self.shared.0.close();
    }

    /// Hands the closed batches over without waiting. To bound memory, [`Self::wait`] first.
    pub fn dispatch(&mut self) {
        let round = std::mem::take(&mut self.accumulator.round);
        if !round.batches.is_empty() || round.end.is_some() {
            self.shared.0.update(|status| status.outstanding += 1);
            // A builder that is gone has closed the pipeline, which the next wait reports.
            let _ = self.full.send(round);
        }
    }

    /// The same, with the open batches too.
    pub fn dispatch_all(&mut self) {
        self.accumulator.close_all();
        self.dispatch();
    }

    /// Waits until all but the last `rounds` that were dispatched are acknowledged.
    pub fn wait(&self, rounds: usize, patience: Duration) -> Delivery {
        self.shared.0.wait(rounds, patience)
    }
}

fn send_rounds(
    sender: &mut Sender,
    transactions: Option<TransactionSettings>,
    rounds: &Receiver<Packed>,
    shared: &Shared,
) -> std::result::Result<(), Refusal> {
    if let Some(settings) = transactions {
        sender.start_transactions(settings)?;
        shared.update(|status| status.outstanding -= 1);
    }
    for (partitions, is_size_probe, end) in rounds {
        sender.deliver(partitions, is_size_probe)?;
        // The round may then be incomplete, and must not be committed.
        if shared.is_ending() {
            break;
        }
        if let Some(end) = end {
            sender.end_transaction(end)?;
        }
        shared.update(|status| status.outstanding -= 1);
    }
    Ok(())
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Shared) + Send + 'static,
) -> Result<()> {
    let shared = CloseOnDrop(Arc::clone(shared));
    thread::Builder::new().name(name.to_owned()).spawn(move || work(&{ shared }.0)).map(drop)
}
