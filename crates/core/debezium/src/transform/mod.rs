//! Kafka Connect's and Debezium's transforms, on records whose values are not known yet.

mod fields;
mod flatten;
mod outbox;
mod partition;
mod payload;
mod topics;

use rowyard_connector::Error;
use rowyard_format::FormatError;
use rowyard_model::TargetRenamer;
use rowyard_route::internal::JavaRegex;

use self::outbox::SchemaNames;
use self::topics::{Merger, Replacer};
use crate::event::Event;
use crate::node::{Node, Record};
use crate::schema::Datum;
pub use crate::transform_settings::*;

/// `None` drops the message.
type Outcome = Result<Option<Record>, FormatError>;

#[derive(Debug)]
pub(crate) struct Transforms(Vec<Step>);

#[derive(Debug)]
struct Step {
    /// With what it must come to.
    test: Option<(Test, bool)>,
    action: Action,
}

#[derive(Debug)]
enum Test {
    Topic(JavaRegex),
    Header(String),
    Tombstone,
}

#[derive(Debug)]
enum Action {
    Flatten(Flatten),
    Rename(Replacer),
    Merge(Merger),
    Outbox(Outbox, Replacer, SchemaNames),
    Partition(PartitionBy),
    Extract(ExtractField),
    Key(KeyFromValue),
    Replace(ReplaceFields),
    Insert(InsertFields),
    Mask(MaskFields),
    Headers(HeadersFrom),
    Drop,
}

/// One pass of a record through the transforms.
pub(crate) struct Run<'a> {
    event: &'a Event<'a>,
    has_event: bool,
    /// The value of the column that names an outbox's topic.
    routed_by: Option<&'a str>,
    /// A transform has looked at the event, so the outcome holds for no other.
    pub has_looked: bool,
    /// The fields that a mask has found.
    pub masked: Vec<String>,
    /// Debezium's slips are wanted too.
    pub is_exact: bool,
}

impl<'a> Run<'a> {
    pub fn new(event: &'a Event<'a>, routed_by: Option<&'a str>) -> Self {
        Self {
            event,
            has_event: true,
            routed_by,
            has_looked: false,
            masked: Vec::new(),
            is_exact: false,
        }
    }

    /// A rehearsal, in which every value that is looked at is null.
    pub fn without_event(blank: &'a Event<'a>) -> Self {
        Self { has_event: false, ..Self::new(blank, None) }
    }

    fn look(&mut self, node: &Node) -> Result<Datum<'static>, FormatError> {
        self.has_looked = true;
        match self.has_event {
            true => node.value.get(self.event, &mut Vec::new()).map(Datum::into_owned),
            false => Ok(Datum::Null),
        }
    }
}

impl Transforms {
    pub fn new(settings: &[Transform]) -> Result<Self, Error> {
        let step = |(transform, number): (&Transform, u32)| {
            Step::new(transform).map_err(|error| {
                let remedy = error.suggestion().unwrap_or_default().to_owned();
                Error::fatal(format!("transform {number}: {}", error.cause())).remedy(remedy)
            })
        };
        settings.iter().zip(1..).map(step).collect::<Result<_, _>>().map(Self)
    }

    pub fn renames(&self) -> bool {
        self.0.iter().any(|step| step.action.renames())
    }

    /// Whether a row's key or partition comes from values that an update can change.
    pub fn place_by_values(&self) -> bool {
        self.0.iter().any(|step| matches!(step.action, Action::Key(_) | Action::Partition(_)))
    }

    pub fn masked_fields(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|step| match &step.action {
            Action::Mask(mask) => &mask.fields[..],
            _ => &[],
        })
    }

    pub fn apply(&self, mut record: Record, run: &mut Run<'_>) -> Outcome {
        for step in &self.0 {
            if step.takes(&record) {
                let Some(next) = step.action.apply(record, run)? else { return Ok(None) };
                record = next;
            }
        }
        Ok(Some(record))
    }

    /// The headers that a delete passes on to its tombstone. In Connect the two share one list,
    /// until a transform copies the delete; only `flatten` adds to the list itself.
    pub fn headers_left_by(&self, delete: &Record) -> Vec<(String, Node)> {
        let copies = |step: &&Step| match &step.action {
            Action::Partition(_) => false,
            Action::Rename(replacer) | Action::Merge(Merger { topic: replacer, .. }) => {
                replacer.apply(&delete.topic).is_some()
            }
            _ => true,
        };
        let first = self.0.iter().filter(|step| step.takes(delete)).find(copies);
        match (first.map(|step| &step.action), &delete.value) {
            (Some(Action::Flatten(flatten)), Some(envelope)) => flatten.headers_of(envelope),
            _ => Vec::new(),
        }
    }

    /// The last name of a topic, and the outbox that it passes, if it has a table's messages.
    fn follow(&self, topic: &str, routed_by: Option<&str>) -> (String, Option<&Outbox>) {
        let (mut record, mut passed) =
            (Record { topic: topic.to_owned(), ..Record::default() }, None);
        for step in self.0.iter().filter(|step| step.action.renames()) {
            let renamed = match (&step.action, routed_by) {
                _ if !step.takes(&record) => None,
                (Action::Rename(replacer) | Action::Merge(Merger { topic: replacer, .. }), _) => {
                    replacer.apply(&record.topic).filter(|topic| !topic.is_empty())
                }
                (Action::Outbox(outbox, replacer, _), Some(value)) if passed.is_none() => {
                    passed = Some(outbox);
                    Some(replacer.apply_or_keep(value))
                }
                _ => None,
            };
            record.topic = renamed.unwrap_or(record.topic);
        }
        (record.topic, passed)
    }
}

impl TargetRenamer for Transforms {
    fn column(&self, target: &str) -> Option<&str> {
        self.follow(target, Some("")).1.map(Outbox::route_by)
    }

    fn rename(&self, target: &str, value: Option<&str>) -> String {
        self.follow(target, value).0
    }
}

impl Step {
    fn new(own: &Transform) -> Result<Self, Error> {
        let own = own.clone();
        let actions = [
            own.flatten.map(|it| Ok(Action::Flatten(it))),
            own.rename_topic.map(|it| Replacer::new(&it).map(Action::Rename)),
            own.merge_topics.map(|it| Merger::new(it).map(Action::Merge)),
            own.outbox.map(|it| {
                Replacer::new(&it.topic())
                    .map(|topic| Action::Outbox(it, topic, SchemaNames::default()))
            }),
            own.partition.map(|it| Ok(Action::Partition(it))),
            own.extract_field.map(|it| Ok(Action::Extract(it))),
            own.key_from_value.map(|it| Ok(Action::Key(it))),
            own.replace_fields.map(|it| Ok(Action::Replace(it))),
            own.insert_fields.map(|it| it.check().map(|()| Action::Insert(it))),
            own.mask_fields.map(|it| Ok(Action::Mask(it))),
            own.headers_from.map(|it| it.check().map(|()| Action::Headers(it))),
            (own.drop == Some(true)).then_some(Ok(Action::Drop)),
        ];
        let action = only(
            actions,
            "it must do exactly one thing",
            "give each its own entry in `transforms`",
        )?;
        let test = match (own.when, own.unless) {
            (Some(_), Some(_)) => {
                return Err(Error::fatal("it has both `when` and `unless`").remedy("remove one"));
            }
            (Some(condition), None) => Some(Test::new(condition, true)?),
            (None, condition) => condition.map(|it| Test::new(it, false)).transpose()?,
        };
        // The topic of each row is shown, and guarded, before any message is made.
        if action.renames() && matches!(test, Some((Test::Header(_) | Test::Tombstone, _))) {
            return Err(Error::fatal(
                "it changes topics, so its condition can only be on the topic",
            )
            .remedy("remove the condition, or test the topic's name"));
        }
        Ok(Self { test, action })
    }

    fn takes(&self, record: &Record) -> bool {
        self.test.as_ref().is_none_or(|(test, wanted)| {
            let holds = match test {
                Test::Topic(pattern) => pattern.matches(&record.topic),
                Test::Header(name) => record.headers.iter().any(|(known, _)| known == name),
                Test::Tombstone => record.value.as_ref().is_none_or(Node::is_null),
            };
            holds == *wanted
        })
    }
}

impl Test {
    fn new(own: Condition, wanted: bool) -> Result<(Self, bool), Error> {
        let tests = [
            own.topic.map(|text| topics::regex(&text).map(|it| (Self::Topic(it), wanted))),
            own.header.map(|name| Ok((Self::Header(name), wanted))),
            own.tombstone.map(|is| Ok((Self::Tombstone, is == wanted))),
        ];
        only(
            tests,
            "its condition must test exactly one thing",
            "give `topic`, `header` or `tombstone`",
        )
    }
}

fn only<T>(
    all: impl IntoIterator<Item = Option<Result<T, Error>>>,
    cause: &str,
    remedy: &str,
) -> Result<T, Error> {
    let mut given = all.into_iter().flatten();
    given
        .next()
        .filter(|_| given.next().is_none())
        .unwrap_or_else(|| Err(Error::fatal(cause).remedy(remedy)))
}

impl Action {
    fn renames(&self) -> bool {
        matches!(self, Self::Rename(_) | Self::Merge(_) | Self::Outbox(..))
    }

    fn apply(&self, mut record: Record, run: &mut Run<'_>) -> Outcome {
        match self {
            Self::Drop => return Ok(None),
            Self::Flatten(flatten) => return flatten.apply(record),
            Self::Outbox(outbox, topic, names) => return outbox.apply(record, (topic, names), run),
            Self::Rename(replacer) => record.topic = replacer.apply_or_keep(&record.topic),
            Self::Merge(merger) => merger.apply(&mut record)?,
            Self::Partition(by) => by.apply(&mut record)?,
            Self::Extract(extract) => extract.apply(&mut record)?,
            Self::Key(key) => key.apply(&mut record)?,
            Self::Replace(replace) => replace.apply(&mut record)?,
            Self::Insert(insert) => insert.apply(&mut record, run)?,
            Self::Mask(mask) => mask.apply(&mut record, run)?,
            Self::Headers(headers) => headers.apply(&mut record)?,
        }
        Ok(Some(record))
    }
}

impl Transform {
    /// Those parts of the transforms that a key's bytes or its partition depend on.
    pub(crate) fn effect_on_keys(all: &[Self]) -> Vec<Self> {
        // A key that is made of the value depends on all that was done to that.
        let last = all.iter().rposition(|it| it.key_from_value.is_some()).unwrap_or(0);
        all[..last].iter().cloned().chain(all[last..].iter().filter_map(Self::own_effect)).collect()
    }

    fn own_effect(&self) -> Option<Self> {
        let of_key = |part: Option<Part>| part == Some(Part::Key);
        let own = self.clone();
        let key_of = |outbox: Outbox| {
            let columns =
                outbox.columns.map(|all| all.into_iter().filter(|it| it.place == Place::Partition));
            let columns = columns.map(Vec::from_iter).filter(|columns| !columns.is_empty());
            Outbox { key: outbox.key, columns, ..Outbox::default() }
        };
        let effect = Self {
            merge_topics: own.merge_topics,
            outbox: own.outbox.map(key_of),
            partition: own.partition,
            key_from_value: own.key_from_value,
            extract_field: own.extract_field.filter(|it| of_key(it.of)),
            replace_fields: own.replace_fields.filter(|it| of_key(it.of)),
            insert_fields: own.insert_fields.filter(|it| of_key(it.of)),
            mask_fields: own.mask_fields.filter(|it| of_key(it.of)),
            headers_from: own.headers_from.filter(|it| of_key(it.of) && it.moves == Some(true)),
            ..Self::default()
        };
        Step::new(&effect).is_ok().then_some(Self { when: own.when, unless: own.unless, ..effect })
    }
}

#[cold]
fn missing(transform: &str, field: &str) -> FormatError {
    FormatError {
        cause: format!("`{transform}` needs the field `{field}`, which the message does not have"),
        remedy: "correct the name, or limit the transform to its topics with a condition",
    }
}
