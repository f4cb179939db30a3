//! Conduit's OpenCDC record.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowyard_model::{Data, Json, JsonMap, OPERATIONS, Record, operation_name};

use crate::error::{FormatError, Result};
use crate::output::Append;

pub(crate) fn read(text: &str) -> Result<Record> {
    let mut fields = members(Some(Json::parse(text.as_bytes())?), "value")?;
    let operation = fields.get("operation").and_then(Json::as_str);
    let operation = OPERATIONS.iter().find(|(name, _)| Some(*name) == operation);
    let (_, operation) =
        *operation.ok_or_else(|| wrong("operation", "create, update, delete or snapshot"))?;
    let metadata = members(fields.remove("metadata"), "metadata")?;
    let entry = |(name, value): (&str, &Json)| {
        let value = value.as_str().ok_or_else(|| wrong("metadata", "an object of strings"))?;
        Ok((name.to_owned(), value.to_owned()))
    };
    let mut payload = members(fields.remove("payload"), "payload")?;
    Ok(Record {
        position: match read_data(&mut fields, "position")? {
            Data::Null => Vec::new(),
            Data::Raw(bytes) => bytes,
            Data::Structured(_) => return Err(wrong("position", "base64")),
        },
        operation,
        metadata: metadata.iter().map(entry).collect::<Result<_>>()?,
        key: read_data(&mut fields, "key")?,
        before: read_data(&mut payload, "before")?,
        after: read_data(&mut payload, "after")?,
        ..Record::default()
    })
}

fn wrong(field: &str, expected: &str) -> FormatError {
    FormatError::malformed(format!("the OpenCDC record's `{field}` is not {expected}"))
}

fn members(value: Option<Json>, name: &str) -> Result<JsonMap> {
    match value.unwrap_or_default() {
        Json::Null => Ok(JsonMap::default()),
        Json::Object(members) => Ok(members),
        _ => Err(wrong(name, "an object")),
    }
}

fn read_data(fields: &mut JsonMap, name: &str) -> Result<Data> {
    let data = match fields.remove(name).unwrap_or_default() {
        Json::Null => Some(Data::Null),
        Json::String(text) => BASE64.decode(text).ok().map(Data::Raw),
        object @ Json::Object(_) => Some(Data::Structured(object)),
        _ => None,
    };
    data.ok_or_else(|| wrong(name, "null, base64 or an object"))
}

pub(crate) fn write(record: &Record, out: &mut Vec<u8>) {
    out.put(br#"{"position":"#).base64(&record.position);
    out.put(br#","operation":"#).string(operation_name(record.operation));
    out.put(br#","metadata":"#).join(b"{}", &record.metadata, |(name, value), out| {
        out.string(name).put(b":").string(value);
    });
    write_data(&record.key, out.put(br#","key":"#));
    write_data(&record.before, out.put(br#","payload":{"before":"#));
    write_data(&record.after, out.put(br#","after":"#));
    out.put(b"}}");
}

fn write_data(data: &Data, out: &mut Vec<u8>) {
    match data {
        Data::Null => _ = out.put(b"null"),
        Data::Raw(bytes) => _ = out.base64(bytes),
        Data::Structured(value) => value.write_sorted(out),
    }
}
