//! Protobuf, as Confluent's `ProtobufConverter` writes it, or else so that nothing is lost.

mod history;
mod schema;

use std::sync::Arc;

use prost::encoding::encode_varint;
use rowyard_connector::Error;
use rowyard_format::{FormatError, SchemaKind};

use self::history::{History, Outline};
use super::protobuf_wire::{Layout, Shape, Slot, close, open};
use super::registrar::{
    Absent, SchemaRegistry, frame, note_new_version, register, registry_of, unwritable,
};
use super::{Converter, Program, Subject, protobuf_wire};
use crate::event::Event;
use crate::node::{Node, Value};
use crate::schema::{Kind, Schema};

pub(super) fn compile(
    node: &Node,
    converter: &Converter,
    subject: Subject<'_>,
) -> Result<Box<dyn Program>, Error> {
    if node.is_null() {
        return Ok(Box::new(Absent));
    }
    let registry = registry_of(subject)?;
    let make = || lay_out(registry, subject, &node.schema).map(Arc::new);
    let layout = registry.registrar().protobuf.get(subject, &node.schema, make)?;
    let mut steps = vec![Step::Bytes(layout.frame.clone())];
    let message = match node.schema.kind {
        Kind::Struct(_) => node.clone(),
        _ => Node::of_fields([("value", node.clone())]),
    };
    add_fields(&layout.slots, &message, converter.null_as_default, &mut steps);
    let whole = Some(node.value.clone()).filter(|value| !matches!(value, Value::Fields(_)));
    Ok(Box::new(Compiled { whole, steps }))
}

/// Confluent numbers fields by position, so a dropped column gives its number to the next, and a
/// consumer takes one for the other. Here the subject's earlier schemas decide.
fn lay_out(
    registry: &dyn SchemaRegistry,
    subject: Subject<'_>,
    of: &Schema,
) -> Result<Layout, Error> {
    let registrar = registry.registrar();
    let draft = schema::translate(of, registrar, &History::default())?;
    let name = registrar.subject(subject, Some(&draft.full_name))?;
    let versions = registry.versions(&name)?;
    let outline = Outline::parse(&draft.text).map_err(|cause| {
        Error::fatal(format!("the schema of {} is not valid Protobuf: {cause}", draft.full_name))
            .remedy("rename the column, or write the messages as Avro")
    })?;
    let mut earlier = Vec::new();
    for version in versions {
        earlier.push((
            version.id,
            Outline::parse(&version.text).map_err(|cause| {
                Error::fatal(format!(
                "schema {} of subject {name} is not Protobuf that can be read, so the numbers of \
                 its fields cannot be kept: {cause}",
                version.id
            ))
            .remedy("delete that version of the subject, or route the table to a new topic")
            })?,
        ));
    }
    let (id, file) = match earlier.iter().position(|(_, it)| it.has_the_fields_of(&outline)) {
        Some(at) => {
            let (id, same) = earlier.swap_remove(at);
            (id, schema::translate(of, registrar, &History(vec![same]))?)
        }
        None => {
            let history = History(earlier.into_iter().map(|(_, outline)| outline).collect());
            let file = schema::translate(of, registrar, &history)?;
            let changes = || history.0.first().map(|latest| latest.changes_to(&outline));
            let id = register(registry, (&name, SchemaKind::Protobuf, &file.text), changes)?;
            if !history.0.is_empty() {
                note_new_version(subject);
            }
            (id, file)
        }
    };
    let mut frame = frame(id);
    // Which of the file's messages it is, in zigzag form; the first has a short way.
    match file.index {
        0 => frame.push(0),
        index => frame.extend([2, 2 * index]),
    }
    Ok(Layout { frame, slots: file.slots })
}

struct Compiled {
    /// The key or the value itself, if an event may make it null.
    whole: Option<Value>,
    steps: Vec<Step>,
}

enum Step {
    Bytes(Vec<u8>),
    Field(Arc<Slot>, Value),
    /// A message within, whose tag came before.
    Message(Vec<Step>),
}

fn add_fields(slots: &[Arc<Slot>], message: &Node, null_as_default: bool, steps: &mut Vec<Step>) {
    let fields: Vec<_> = message.fields().map(|(_, field)| field).collect();
    for slot in slots {
        let field = fields[slot.position].clone();
        let is_wanted = null_as_default || !field.schema.optional;
        let field = field.or_default(is_wanted);
        let (mut bytes, mut inner) = (Vec::new(), Vec::new());
        let step = match (&field.value, &slot.shape) {
            (Value::Constant(datum), _) if slot.write(datum, &mut bytes).is_ok() => None,
            (Value::Fields(_), Shape::Struct(slots)) => {
                encode_varint(slot.tag(protobuf_wire::DELIMITED), &mut bytes);
                add_fields(slots, &field, null_as_default, &mut inner);
                Some(Step::Message(inner))
            }
            _ => {
                bytes.clear();
                Some(Step::Field(Arc::clone(slot), field.value))
            }
        };
        match steps.last_mut() {
            Some(Step::Bytes(earlier)) => earlier.extend(bytes),
            _ => steps.extend((!bytes.is_empty()).then_some(Step::Bytes(bytes))),
        }
        steps.extend(step);
    }
}

fn run(
    steps: &[Step],
    event: &Event<'_>,
    scratch: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<(), FormatError> {
    for step in steps {
        match step {
            Step::Bytes(bytes) => out.extend_from_slice(bytes),
            Step::Field(slot, value) => {
                slot.write(&value.get(event, scratch)?, out).map_err(|unfit| match unfit {
                    protobuf_wire::Unfit::NullElement => FormatError {
                        cause: format!(
                            "`{}` has a NULL element, as no repeated field can",
                            slot.name
                        ),
                        remedy: "write Avro, or Protobuf without `style: debezium`",
                    },
                    unfit => unwritable(&slot.name, unfit == protobuf_wire::Unfit::Null),
                })?;
            }
            Step::Message(steps) => {
                let start = open(out);
                run(steps, event, scratch, out)?;
                close(start, out);
            }
        }
    }
    Ok(())
}

impl Program for Compiled {
    fn write(
        &self,
        event: &Event<'_>,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<bool, FormatError> {
        if let Some(whole) = &self.whole
            && whole.get(event, scratch)?.is_null()
        {
            return Ok(false);
        }
        run(&self.steps, event, scratch, out).map(|()| true)
    }
}
