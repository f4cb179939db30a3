//! Records into JavaScript and back, without loss.
//!
//! A whole number beyond 2^53 is a BigInt. Any other is a double, which gets its old text back if
//! it returns with the same value: by its place, or, if it has more digits than a double keeps,
//! wherever the script has put it.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowyard_model::json::MAX_DEPTH;
use rowyard_model::{Data, ImageSide, Json, JsonMap, OPERATIONS, Record, operation_name};
use rquickjs::function::IntoArgs;
use rquickjs::object::Property;
use rquickjs::{
    Array, Coerced, Ctx, Exception, FromJs, Function, IntoJs, Object, Result, TypedArray, Value,
};

/// What a returned record may take, since one list can stand in it any number of times.
const MAX_RECORD_MIB: usize = 256;
/// A double keeps any number whose text is no longer.
const EXACT_DIGITS: usize = 15;

pub struct Exchange<'js> {
    ctx: Ctx<'js>,
    helpers: Object<'js>,
    /// The text of each long number by its double's bits; `None` if several share those.
    long_numbers: HashMap<u64, Option<String>>,
    bytes: usize,
}

impl<'js> Exchange<'js> {
    pub fn new(ctx: &Ctx<'js>, helpers: Object<'js>) -> Self {
        Self { ctx: ctx.clone(), helpers, long_numbers: HashMap::new(), bytes: 0 }
    }

    fn help<R: FromJs<'js>>(&self, name: &str, arguments: impl IntoArgs<'js>) -> Result<R> {
        self.helpers.get::<_, Function<'js>>(name)?.call(arguments)
    }

    fn refuse<T>(&self, why: &str) -> Result<T> {
        Err(Exception::throw_type(&self.ctx, why))
    }

    pub fn give(&mut self, record: &Record) -> Result<Object<'js>> {
        let given: Object<'js> = self.help("record", ())?;
        given.set("Position", TypedArray::<u8>::new_copy(self.ctx.clone(), &record.position)?)?;
        given.set("Operation", operation_name(record.operation))?;
        let metadata: Object<'js> = given.get("Metadata")?;
        for (key, value) in &record.metadata {
            define(&metadata, key, value.as_str().into_js(&self.ctx)?)?;
        }
        given.set("Key", self.give_data(&record.key)?)?;
        let payload: Object<'js> = given.get("Payload")?;
        let images = [
            ("Before", ImageSide::Before, &record.before),
            ("After", ImageSide::After, &record.after),
        ];
        for (name, side, data) in images {
            let image = self.give_data(data)?;
            for unsent in record.provenance.unsent(side).filter(|_| image.is_object()) {
                self.help::<()>("withhold", (image.clone(), unsent))?;
            }
            payload.set(name, image)?;
        }
        Ok(given)
    }

    fn give_data(&mut self, data: &Data) -> Result<Value<'js>> {
        match data {
            Data::Null => Ok(Value::new_null(self.ctx.clone())),
            Data::Raw(bytes) => {
                Ok(TypedArray::<u8>::new_copy(self.ctx.clone(), bytes)?.into_value())
            }
            Data::Structured(value) => self.give_json(value),
        }
    }

    fn give_json(&mut self, value: &Json) -> Result<Value<'js>> {
        let ctx = self.ctx.clone();
        Ok(match value {
            Json::Null => Value::new_null(ctx),
            Json::Bool(value) => Value::new_bool(ctx, *value),
            Json::String(text) => text.as_str().into_js(&ctx)?,
            Json::Number(text) => {
                let double: f64 = text.parse().unwrap_or(f64::NAN);
                if double.abs() >= 2f64.powi(53) && !text.contains(['.', 'e', 'E']) {
                    return self.help("bigint", (text.as_str(),));
                }
                let is_long = text.len() > EXACT_DIGITS && text.contains(['.', 'e', 'E']);
                if is_long || !double.is_finite() {
                    let known = self.long_numbers.entry(double.to_bits());
                    known.or_insert_with(|| Some(text.clone())).take_if(|known| known != text);
                }
                Value::new_number(ctx, double)
            }
            Json::Array(elements) => {
                let array = Array::new(ctx)?;
                for (index, element) in elements.iter().enumerate() {
                    array.set(index, self.give_json(element)?)?;
                }
                array.into_value()
            }
            Json::Object(members) => {
                let object = Object::new(ctx)?;
                for (name, member) in members.iter() {
                    define(&object, name, self.give_json(member)?)?;
                }
                object.into_value()
            }
        })
    }

    /// What `process` returned for `old`; `None` if it drops the record.
    pub fn take(&mut self, made: &Value<'js>, old: &Record) -> Result<Option<Record>> {
        if made.is_null() || made.is_undefined() {
            return Ok(None);
        }
        let (Some(made), true) = (made.as_object(), self.help("isRecord", (made.clone(),))?) else {
            return self.refuse("`process` must return its record, a new Record(), or null");
        };
        let operation = match made.get::<_, Coerced<String>>("Operation")?.0.as_str() {
            "" => old.operation,
            name => match OPERATIONS.iter().find(|(known, _)| *known == name) {
                Some((_, operation)) => *operation,
                None => return self.refuse("Operation must be create, update, delete or snapshot"),
            },
        };
        let position = match self.take_data(&made.get("Position")?, &Data::Null)? {
            Data::Raw(position) => position,
            _ => old.position.clone(),
        };
        let mut record = Record { position, operation, ..Record::default() };
        let metadata: Option<Object<'js>> = made.get("Metadata")?;
        for entry in metadata.iter().flat_map(Object::props::<String, Option<Coerced<String>>>) {
            let (key, value) = entry?;
            let value = value.map(|text| text.0).unwrap_or_default();
            self.charge(key.len() + value.len())?;
            record.metadata.insert(key, value);
        }
        let payload: Object<'js> = made.get("Payload")?;
        record.key = self.take_data(&made.get("Key")?, &old.key)?;
        record.before = self.take_data(&payload.get("Before")?, &old.before)?;
        record.after = self.take_data(&payload.get("After")?, &old.after)?;
        Ok(Some(record))
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.bytes += size_of::<(String, Json)>() + bytes;
        if self.bytes > MAX_RECORD_MIB << 20 {
            return self.refuse(&format!("the record is larger than {MAX_RECORD_MIB} MiB"));
        }
        Ok(())
    }

    fn take_bytes(&mut self, value: &Value<'js>) -> Result<Option<Vec<u8>>> {
        if !value.as_object().is_some_and(Object::is_typed_array::<u8>) {
            return Ok(None);
        }
        // The engine lends its buffers only to unsafe code.
        let characters: String = self.help("characters", (value.clone(),))?;
        self.charge(characters.len())?;
        Ok(Some(characters.chars().map(|c| c as u8).collect()))
    }

    fn take_data(&mut self, value: &Value<'js>, old: &Data) -> Result<Data> {
        if let Some(bytes) = self.take_bytes(value)? {
            return Ok(Data::Raw(bytes));
        }
        let old = if let Data::Structured(old) = old { Some(old) } else { None };
        match self.take_json(value, old, 0)? {
            Json::Null => Ok(Data::Null),
            Json::String(text) => Ok(Data::Raw(text.into_bytes())),
            object @ Json::Object(_) => Ok(Data::Structured(object)),
            _ => self.refuse("a key or a payload must be an object, RawData, text or null"),
        }
    }

    /// `old` is what stood in the same place.
    fn take_json(&mut self, value: &Value<'js>, old: Option<&Json>, depth: usize) -> Result<Json> {
        if depth >= MAX_DEPTH {
            return self.refuse("the record holds itself, or is nested too deeply");
        }
        self.charge(0)?;
        if value.is_null() || value.is_undefined() {
            Ok(Json::Null)
        } else if let Some(value) = value.as_bool() {
            Ok(Json::Bool(value))
        } else if let Some(double) = value.as_number() {
            self.number_text(double, old).map(Json::Number)
        } else if value.is_string() || value.is_big_int() {
            let text = value.get::<Coerced<String>>()?.0;
            self.charge(text.len())?;
            Ok(if value.is_string() { Json::String(text) } else { Json::Number(text) })
        } else if let Some(bytes) = self.take_bytes(value)? {
            Ok(Json::String(BASE64.encode(bytes)))
        } else if let Some(array) = value.as_array() {
            let old = if let Some(Json::Array(old)) = old { &old[..] } else { &[] };
            // `Array::len` panics on a length beyond 2^31.
            let length = array.as_object().get::<_, f64>("length")? as usize;
            let element = |index| self.take_json(&array.get(index)?, old.get(index), depth + 1);
            (0..length).map(element).collect::<Result<_>>().map(Json::Array)
        } else if let Some(object) = value.as_object().filter(|_| !value.is_function()) {
            match self.help::<Value<'js>>("plain", (value.clone(),))? {
                plain if plain.strict_eq(value) => self.take_object(object, old, depth),
                other => self.take_json(&other, None, depth + 1),
            }
        } else {
            self.refuse("a function or a symbol cannot be stored in a record")
        }
    }

    /// JavaScript moves keys that are numbers to the front, so the old order is restored.
    fn take_object(&mut self, it: &Object<'js>, old: Option<&Json>, depth: usize) -> Result<Json> {
        let old = old.and_then(Json::as_object).into_iter().flat_map(JsonMap::iter).enumerate();
        let old: HashMap<_, _> = old.map(|(place, (name, value))| (name, (place, value))).collect();
        let mut members = Vec::new();
        for member in it.props::<String, Value<'js>>() {
            let (name, value) = member?;
            let (place, old) = old.get(name.as_str()).copied().unzip();
            self.charge(name.len())?;
            let value = self.take_json(&value, old, depth + 1)?;
            members.push((place.unwrap_or(usize::MAX), (name, value)));
        }
        members.sort_by_key(|(place, _)| *place);
        Ok(Json::Object(members.into_iter().map(|(_, member)| member).collect()))
    }

    fn number_text(&self, double: f64, old: Option<&Json>) -> Result<String> {
        match (old, self.long_numbers.get(&double.to_bits())) {
            (Some(Json::Number(text)), _) if text.parse() == Ok(double) => Ok(text.clone()),
            (_, Some(Some(text))) => Ok(text.clone()),
            (_, Some(None)) => self.refuse(
                "a number was moved that JavaScript cannot tell from another in the record",
            ),
            _ if !double.is_finite() => {
                self.refuse("NaN and Infinity cannot be stored in a record")
            }
            _ if double == 0.0 || (1e-6..1e21).contains(&double.abs()) => Ok(double.to_string()),
            _ => Ok(format!("{double:e}")),
        }
    }
}

/// An assignment would take the name `__proto__` for the object's prototype.
fn define<'js>(object: &Object<'js>, name: &str, value: Value<'js>) -> Result<()> {
    object.prop(name, Property::from(value).writable().enumerable().configurable())
}
