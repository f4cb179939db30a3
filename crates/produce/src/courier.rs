//! Getting each batch acknowledged by its partition's leader, for as long as that takes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::api::{self, ProducerId, code};
use crate::batch::Pile;
use crate::board::{Board, Refusal, Trouble};
use crate::brokers::Brokers;
use crate::lane::{Lane, MOST_IN_FLIGHT, Verdict};
use crate::round::Place;

/// With more partitions, the answers might fill the sockets' buffers while requests are still
/// being written, and each side would wait for the other.
const MOST_PIPELINED_LANES: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Courier {
    brokers: Brokers,
    board: Arc<Board>,
    producer: Option<ProducerId>,
    lanes: HashMap<Place, Lane>,
    /// What went wrong since the last wave.
    trouble: Option<Trouble>,
}

/// The lanes that one broker leads, each with the number of its batches that are in flight.
type Load = Vec<(Place, usize)>;

impl Courier {
    pub fn new(brokers: Brokers, board: Arc<Board>) -> Self {
        Self { brokers, board, producer: None, lanes: HashMap::default(), trouble: None }
    }

    /// Returns when all is acknowledged, or the board is closed.
    pub fn deliver(&mut self, piles: Vec<Pile>, on_trial: bool) -> Result<(), Refusal> {
        let mut waiting: Vec<_> = piles.iter().map(|pile| pile.place).collect();
        let mut piles = Some(piles);
        let mut pause = Duration::ZERO;
        while !waiting.is_empty() && !self.board.is_closed() {
            self.brokers.prune();
            if let Some(producer) = self.producer_id(piles.iter().flatten().next())? {
                piles.take().into_iter().flatten().for_each(|pile| self.queue(pile, producer));
                self.find_leaders(&waiting)?;
                self.wave(&waiting, on_trial)?;
                waiting
                    .retain(|place| self.lanes.get(place).is_some_and(|l| !l.batches.is_empty()));
            }
            let trouble = self.trouble.take();
            self.board.post(|notes| notes.trouble.clone_from(&trouble));
            if trouble.is_some() {
                self.board.pause(pause);
                pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            }
        }
        Ok(())
    }

    fn queue(&mut self, Pile { place, topic, batches }: Pile, producer: ProducerId) {
        let lane = self.lanes.entry(place).or_insert_with(|| Lane::new(topic, place.1, producer));
        lane.batches = batches.into();
    }

    /// A refusal names the topic of `needing`.
    fn producer_id(&mut self, needing: Option<&Pile>) -> Result<Option<ProducerId>, Refusal> {
        if let (None, Some(pile)) = (self.producer, needing) {
            let answer = self.brokers.with_any(|broker| {
                api::producer_id(broker.call(api::INIT_PRODUCER_ID, api::put_init_producer_id)?)
            });
            match answer {
                Ok(Ok(producer)) => self.producer = Some(producer),
                Ok(Err(code)) if code::may_pass(code) => {
                    self.trouble = Some(Trouble::Answered(code))
                }
                Ok(Err(code)) => return Err(Refusal { code, topic: Arc::clone(&pile.topic) }),
                Err(error) => self.trouble = Some(unreachable(&error)),
            }
        }
        Ok(self.producer)
    }

    fn find_leaders(&mut self, places: &[Place]) -> Result<(), Refusal> {
        let lanes = places.iter().filter_map(|place| self.lanes.get(place));
        let mut names: Vec<_> = lanes.filter(|l| l.leader.is_none()).map(|l| &*l.topic).collect();
        names.dedup();
        if names.is_empty() {
            return Ok(());
        }
        let topics = match self.brokers.leaders(&names) {
            Ok(topics) => topics,
            Err(error) => {
                self.trouble = Some(unreachable(&error));
                return Ok(());
            }
        };
        let (mut codes, mut leaders) = (HashMap::default(), HashMap::default());
        for topic in &topics {
            codes.insert(&*topic.name, topic.code);
            leaders.extend(topic.leaders.iter().map(|&(index, id)| ((&*topic.name, index), id)));
        }
        for place in places {
            let Some(lane) = self.lanes.get_mut(place).filter(|lane| lane.leader.is_none()) else {
                continue;
            };
            let code = match (leaders.get(&(&*lane.topic, lane.partition)), codes.get(&*lane.topic))
            {
                (Some(&leader @ 0..), _) => {
                    lane.leader = Some(leader);
                    continue;
                }
                (Some(_), _) => code::LEADER_NOT_AVAILABLE,
                (None, None | Some(&code::NONE)) => code::UNKNOWN_TOPIC_OR_PARTITION,
                (None, Some(&code)) => code,
            };
            lane.put_off(code)?;
            self.trouble = Some(Trouble::Answered(code));
        }
        Ok(())
    }

    /// Sends to every leader before waiting for any, and reads every answer.
    fn wave(&mut self, places: &[Place], on_trial: bool) -> Result<(), Refusal> {
        let mut loads: BTreeMap<i32, Load> = BTreeMap::new();
        for place in places {
            if let Some(leader) = self.lanes.get(place).and_then(|lane| lane.leader) {
                loads.entry(leader).or_default().push((*place, 0));
            }
        }
        let sent: Vec<_> = loads.iter_mut().map(|(&id, load)| self.send(id, load)).collect();
        for ((&id, load), sent) in loads.iter().zip(sent) {
            match sent.and_then(|requests| self.receive(id, load, requests)) {
                Ok(answers) => self.settle(&answers, on_trial)?,
                Err(error) => {
                    self.trouble = Some(unreachable(&error));
                    let led = self.lanes.values_mut().filter(|lane| lane.leader == Some(id));
                    led.for_each(Lane::lose_leader);
                }
            }
        }
        Ok(())
    }

    /// The nth request holds the nth batch of each lane. Returns how many requests there are.
    fn send(&mut self, broker: i32, load: &mut Load) -> io::Result<usize> {
        let most = if load.len() > MOST_PIPELINED_LANES { 1 } else { MOST_IN_FLIGHT };
        for (place, count) in load.iter_mut() {
            *count = self.lanes.get_mut(place).map_or(0, |lane| lane.seal(most));
        }
        let requests = load.iter().map(|&(_, count)| count).max().unwrap_or(0);
        self.brokers.with(broker, |connection| {
            for request in 0..requests {
                let shipments: Vec<_> = in_request(load, request)
                    .filter_map(|place| self.lanes.get(&place)?.shipment(request))
                    .collect();
                connection.ask(api::PRODUCE, |out| api::put_produce(out, &shipments))?;
            }
            Ok(requests)
        })
    }

    /// The code for each batch in flight, those of each lane in order.
    fn receive(
        &mut self,
        broker: i32,
        load: &Load,
        requests: usize,
    ) -> io::Result<Vec<(Place, i16)>> {
        self.brokers.with(broker, |connection| {
            let mut answers = Vec::new();
            for request in 0..requests {
                let codes = HashMap::from_iter(api::receipts(connection.answer()?)?);
                for place in in_request(load, request) {
                    let code =
                        self.lanes.get(&place).and_then(|l| codes.get(&(&*l.topic, l.partition)));
                    answers.push((place, *code.ok_or_else(crate::wire::garbled)?));
                }
            }
            Ok(answers)
        })
    }

    fn settle(&mut self, answers: &[(Place, i16)], on_trial: bool) -> Result<(), Refusal> {
        let mut failed = HashSet::default();
        for &(place, code) in answers {
            let Some(lane) = self.lanes.get_mut(&place).filter(|_| !failed.contains(&place)) else {
                continue;
            };
            match lane.hear(code)? {
                Verdict::Taken => {}
                Verdict::Again => {
                    failed.insert(place);
                    self.trouble = Some(Trouble::Answered(code));
                }
                Verdict::TooLarge if on_trial => {
                    lane.discard()?;
                    self.board.post(|notes| notes.too_large = true);
                }
                Verdict::TooLarge => return Err(lane.refusal(code)),
            }
        }
        Ok(())
    }
}

fn in_request(load: &Load, request: usize) -> impl Iterator<Item = Place> {
    load.iter().filter(move |&&(_, count)| request < count).map(|&(place, _)| place)
}

fn unreachable(error: &io::Error) -> Trouble {
    Trouble::Unreachable(error.to_string())
}
