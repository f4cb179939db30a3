//! One kind of made-up record.

use fastrand::Rng;
use jiff::Timestamp;
use rowyard_connector::Error;
use rowyard_model::{COLLECTION, Data, Json, OPERATIONS, Operation, Record};

use crate::settings::GeneratedCollection;

/// Roughly what a record takes before its payload, and what a field adds.
const RECORD_BYTES: usize = 512;
const FIELD_BYTES: usize = 96;

type MakeValue = fn(&mut Rng, Timestamp) -> Json;

const FIELD_TYPES: [(&str, MakeValue); 5] = [
    ("int", |random, _| Json::Number(random.i64(0..).to_string())),
    ("string", |random, _| Json::String(word(random))),
    ("time", |_, now| Json::String(now.to_string())),
    ("bool", |random, _| Json::Bool(random.bool())),
    ("duration", |random, _| Json::Number((random.u64(..1000) * 1_000_000_000).to_string())),
];

pub struct Collection {
    name: Option<String>,
    operations: Vec<Operation>,
    fields: Vec<(String, MakeValue)>,
    is_raw: bool,
    /// Every payload, instead of the fields.
    file: Option<Vec<u8>>,
}

impl Collection {
    pub fn new(settings: &GeneratedCollection) -> Result<Self, Error> {
        let operations = settings.operations.iter().flatten().map(|name| find(&OPERATIONS, name));
        let fields = settings.fields.iter().flatten();
        let read = |path: &String| {
            std::fs::read(path)
                .map_err(|error| Error::fatal(format!("cannot read {path}: {error}")))
        };
        Ok(Self {
            name: settings.name.clone(),
            operations: operations.collect::<Result<_, _>>()?,
            fields: fields
                .map(|(name, kind)| Ok((name.clone(), find(&FIELD_TYPES, kind)?)))
                .collect::<Result<_, Error>>()?,
            is_raw: settings.raw == Some(true),
            file: settings.file.as_ref().map(read).transpose()?,
        })
    }

    pub fn record_bytes(&self) -> usize {
        RECORD_BYTES + self.file.as_ref().map_or(self.fields.len() * FIELD_BYTES, Vec::len)
    }

    pub fn record(&self, number: u64, now: Timestamp, random: &mut Rng) -> Record {
        let operation = random.choice(&self.operations).copied().unwrap_or_default();
        let collection = self.name.clone().map(|name| (COLLECTION.to_owned(), name));
        let created = ("opencdc.createdAt".to_owned(), now.as_nanosecond().to_string());
        Record {
            position: number.to_string().into_bytes(),
            operation,
            metadata: collection.into_iter().chain([created]).collect(),
            key: Data::Raw(word(random).into_bytes()),
            before: if operation.has_before() { self.payload(now, random) } else { Data::Null },
            after: if operation.has_after() { self.payload(now, random) } else { Data::Null },
            ..Record::default()
        }
    }

    fn payload(&self, now: Timestamp, random: &mut Rng) -> Data {
        if let Some(bytes) = &self.file {
            return Data::Raw(bytes.clone());
        }
        let members = self.fields.iter().map(|(name, make)| (name.clone(), make(random, now)));
        let object = Json::Object(members.collect());
        if self.is_raw {
            Data::Raw(object.to_string().into_bytes())
        } else {
            Data::Structured(object)
        }
    }
}

fn find<T: Copy>(known: &[(&str, T)], wanted: &str) -> Result<T, Error> {
    known.iter().find(|(name, _)| *name == wanted).map(|(_, found)| *found).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        Error::fatal(format!("the generator cannot make `{wanted}`"))
            .remedy(format!("use one of: {}", names.join(", ")))
    })
}

/// A few syllables that can be pronounced.
fn word(random: &mut Rng) -> String {
    let letters: [&[u8]; 2] = [b"bdfgklmnprstvz", b"aeiou"];
    let length = 2 * random.usize(2..=5);
    let picked = letters.iter().cycle().take(length).filter_map(|set| random.choice(*set));
    picked.map(|letter| char::from(*letter)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(operation: &str, kind: &str) -> GeneratedCollection {
        GeneratedCollection {
            name: Some("people".into()),
            operations: Some(vec![operation.into()]),
            fields: Some([("v".into(), kind.into())].into()),
            ..GeneratedCollection::default()
        }
    }

    fn record(settings: &GeneratedCollection) -> Record {
        Collection::new(settings).unwrap().record(7, Timestamp::UNIX_EPOCH, &mut Rng::with_seed(1))
    }

    #[test]
    fn the_operation_decides_which_images_there_are() {
        let delete = record(&settings("delete", "time"));
        assert_eq!((delete.table().table.as_str(), &delete.after), ("people", &Data::Null));
        let time = delete.before.members().unwrap().get("v").cloned();
        assert_eq!(time, Some(Json::String("1970-01-01T00:00:00Z".into())));
        let update = record(&GeneratedCollection { raw: Some(true), ..settings("update", "int") });
        assert!(
            matches!((&update.before, &update.after), (Data::Raw(old), Data::Raw(new)) if old != new)
        );
    }

    #[test]
    fn unknown_words_and_missing_files_are_refused() {
        assert!(Collection::new(&settings("upsert", "int")).is_err());
        assert!(Collection::new(&settings("create", "float")).is_err());
        let file = Some("no-such-file".to_owned());
        assert!(
            Collection::new(&GeneratedCollection { file, ..settings("create", "int") }).is_err()
        );
    }
}
