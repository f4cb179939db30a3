//! Transaction ids and sets of them, in MySQL's form and in MariaDB's.

use std::collections::BTreeMap;
use std::fmt;

use crate::bytes::{Bytes, Malformed, Parsed};
use crate::value::number::write_int;
use crate::value::write_uuid;

/// One transaction's id.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Gtid {
    Mysql { origin: Origin, number: u64 },
    Mariadb { domain: u32, server: u32, number: u64 },
}

/// The server that first ran a transaction, and the tag that it was given.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Origin {
    uuid: [u8; 16],
    /// Padded with zeros.
    tag: [u8; 32],
}

impl Origin {
    pub fn new(uuid: [u8; 16], tag: &[u8]) -> Parsed<Self> {
        let mut origin = Self { uuid, ..Self::default() };
        let is_word = tag.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
            && !tag.first().is_some_and(u8::is_ascii_digit);
        let room = origin.tag.get_mut(..tag.len()).filter(|_| is_word);
        room.ok_or(Malformed("a GTID's tag is not a word"))?.copy_from_slice(tag);
        origin.tag.make_ascii_lowercase();
        Ok(origin)
    }

    fn tag(&self) -> &[u8] {
        Bytes(&self.tag).terminated()
    }

    fn write(&self, out: &mut Vec<u8>) {
        write_uuid(self.uuid, out);
        if self.tag[0] != 0 {
            out.push(b':');
            out.extend_from_slice(self.tag());
        }
    }
}

impl Gtid {
    /// Appends ASCII text.
    pub fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Mysql { origin, number } => {
                origin.write(out);
                out.push(b':');
                write_int(number, out);
            }
            Self::Mariadb { domain, server, number } => {
                for part in [domain, server] {
                    write_int(part, out);
                    out.push(b'-');
                }
                write_int(number, out);
            }
        }
    }
}

/// A set of transactions. MySQL's may have holes; MariaDB's is the latest of each domain.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct GtidSet {
    /// Sorted inclusive ranges that neither overlap nor touch.
    ranges: BTreeMap<Origin, Vec<(u64, u64)>>,
    /// The server and number.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let mut parts = entry.split(':');
            let head = parts.next()?;
            if head == entry {
                let [domain, server, number] = head.split('-').collect::<Vec<_>>()[..] else {
                    return None;
                };
                let latest = (server.parse().ok()?, number.parse().ok()?);
                set.domains.insert(domain.parse().ok()?, latest);
                continue;
            }
            let uuid = hex::decode(head.replace('-', "")).ok()?.try_into().ok()?;
            let mut origin = Origin::new(uuid, b"").ok()?;
            for part in parts {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) if first <= last => set.add_range(origin, first, last),
                    _ if part.is_empty() => return None,
                    _ => origin = Origin::new(uuid, part.as_bytes()).ok()?,
                }
            }
        }
        Some(set)
    }

    /// Whether it has ids of the other kind of server.
    pub fn is_foreign(&self, mariadb: bool) -> bool {
        if mariadb { !self.ranges.is_empty() } else { !self.domains.is_empty() }
    }

    /// Whether it is written as one GTID.
    pub fn is_single(&self) -> bool {
        let mut ranges = self.ranges.values().flatten();
        match (ranges.next(), ranges.next()) {
            (Some((first, last)), None) => first == last,
            _ => self.domains.len() == 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.domains.is_empty()
    }

    #[inline]
    pub fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::Mysql { origin, number } => self.add_range(origin, number, number),
            Gtid::Mariadb { domain, server, number } => {
                self.domains.insert(domain, (server, number));
            }
        }
    }

    /// Adds MySQL's transactions from `other`.
    pub fn extend(&mut self, other: &Self) {
        for (origin, ranges) in &other.ranges {
            ranges.iter().for_each(|(first, last)| self.add_range(*origin, *first, *last));
        }
    }

    fn add_range(&mut self, origin: Origin, mut first: u64, mut last: u64) {
        let ranges = self.ranges.entry(origin).or_default();
        let from = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let to = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
        if from < to {
            (first, last) = (first.min(ranges[from].0), last.max(ranges[to - 1].1));
            ranges[from] = (first, last);
            ranges.drain(from + 1..to);
        } else {
            ranges.insert(from, (first, last));
        }
    }

    pub fn includes(&self, other: &Self) -> bool {
        let has_range = |origin: &Origin, &(first, last): &(u64, u64)| {
            let own = self.ranges.get(origin).map_or(&[][..], Vec::as_slice);
            own.get(own.partition_point(|own| own.1 < last)).is_some_and(|own| own.0 <= first)
        };
        other.ranges.iter().all(|(origin, ranges)| ranges.iter().all(|r| has_range(origin, r)))
            && other.domains.iter().all(|(domain, (_, number))| self.has_number(*domain, *number))
    }

    fn has_number(&self, domain: u32, number: u64) -> bool {
        self.domains.get(&domain).is_some_and(|(_, reached)| *reached >= number)
    }

    /// What `other` lacks. For MariaDB, that is each domain in which it is behind.
    pub fn minus(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (origin, ranges) in &self.ranges {
            let taken = other.ranges.get(origin).map_or(&[][..], Vec::as_slice);
            for &(first, last) in ranges {
                let mut next = Some(first);
                let overlapping = &taken[taken.partition_point(|range| range.1 < first)..];
                for &(from, to) in overlapping.iter().take_while(|range| range.0 <= last) {
                    if let Some(next) = next.filter(|next| *next < from) {
                        rest.add_range(*origin, next, from - 1);
                    }
                    next = to.checked_add(1);
                }
                if let Some(next) = next.filter(|next| *next <= last) {
                    rest.add_range(*origin, next, last);
                }
            }
        }
        rest.domains = self.domains.clone();
        rest.domains.retain(|domain, (_, number)| !other.has_number(*domain, *number));
        rest
    }

    /// What is left of a MariaDB set without the ids that `other` has passed on their own server.
    pub fn minus_from_same_server(mut self, other: &Self) -> Self {
        self.domains.retain(|domain, (server, number)| {
            other
                .domains
                .get(domain)
                .is_none_or(|reached| reached.0 != *server || reached.1 < *number)
        });
        self
    }

    /// Reads MySQL's binary form.
    pub fn decode(mut body: Bytes<'_>) -> Parsed<Self> {
        let header = body.u64()?;
        let tagged = header >> 56 != 0;
        let mut set = Self::default();
        for _ in 0..if tagged { header << 8 >> 16 } else { header } {
            let uuid = body.array()?;
            let tag_length = if tagged { body.u8()? >> 1 } else { 0 };
            let origin = Origin::new(uuid, body.take(tag_length.into())?)?;
            for _ in 0..body.u64()? {
                let (first, end) = (body.u64()?, body.u64()?);
                if first < end {
                    set.add_range(origin, first, end - 1);
                }
            }
        }
        Ok(set)
    }

    /// MySQL's binary form. Servers before 8.3 know only the one without tags.
    pub fn encode(&self) -> Vec<u8> {
        let tagged = self.ranges.keys().any(|origin| !origin.tag().is_empty());
        let count = self.ranges.len() as u64;
        let mut out = if tagged { 1 << 56 | count << 8 | 1 } else { count }.to_le_bytes().to_vec();
        for (origin, ranges) in &self.ranges {
            out.extend(origin.uuid);
            if tagged {
                out.push((origin.tag().len() as u8) << 1);
                out.extend(origin.tag());
            }
            out.extend((ranges.len() as u64).to_le_bytes());
            for (first, last) in ranges {
                out.extend(first.to_le_bytes());
                out.extend(last.saturating_add(1).to_le_bytes());
            }
        }
        out
    }
}

/// As the servers read it, without spaces.
impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = Vec::new();
        for (origin, ranges) in &self.ranges {
            origin.write(&mut out);
            for (first, last) in ranges {
                out.push(b':');
                write_int(*first, &mut out);
                if last > first {
                    out.push(b'-');
                    write_int(*last, &mut out);
                }
            }
            out.push(b',');
        }
        for (&domain, &(server, number)) in &self.domains {
            Gtid::Mariadb { domain, server, number }.write(&mut out);
            out.push(b',');
        }
        out.pop();
        f.write_str(&String::from_utf8_lossy(&out))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn holes_and_tags_survive_text_and_binary() {
        let set = GtidSet::parse(&format!("{UUID}:42-45:1-40:Blue:7,\n{UUID}:47")).unwrap();
        assert_eq!(set.to_string(), format!("{UUID}:1-40:42-45:47,{UUID}:blue:7"));
        assert_eq!(GtidSet::decode(Bytes(&set.encode())).unwrap(), set);
        assert!(!set.includes(&GtidSet::parse(&format!("{UUID}:41")).unwrap()));
        for text in ["binlog.000001:4", "1-2", &format!("{UUID}:5-1"), &format!("{UUID}:")] {
            assert_eq!(GtidSet::parse(text), None, "{text}");
        }
    }

    #[test]
    fn mariadb_sets_compare_by_domain() {
        let set = |text| GtidSet::parse(text).unwrap();
        assert!(set("0-2-10,1-1-3").includes(&set("0-1-9")));
        assert_eq!(set("0-1-9,1-1-3").minus(&set("0-2-10")).to_string(), "1-1-3");
    }

    #[test]
    fn sets_agree_with_a_plain_set_of_numbers() {
        let mut rng = fastrand::Rng::with_seed(1);
        let set_of = |numbers: &[u64]| {
            let mut set = GtidSet::default();
            for &number in numbers {
                set.add(Gtid::Mysql { origin: Origin::default(), number });
            }
            set
        };
        for _ in 0..500 {
            let [a, b]: [Vec<u64>; 2] =
                [(); 2].map(|()| (0..rng.usize(..40)).map(|_| rng.u64(1..30)).collect());
            let rest: BTreeSet<u64> = a.iter().copied().filter(|n| !b.contains(n)).collect();
            assert_eq!(set_of(&b).includes(&set_of(&a)), rest.is_empty());
            assert_eq!(set_of(&a).minus(&set_of(&b)), set_of(&Vec::from_iter(rest)));
        }
    }
}
