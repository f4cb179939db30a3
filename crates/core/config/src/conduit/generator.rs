//! The generator connector.

use std::collections::{BTreeMap, BTreeSet};

use rowyard_connector::Settings;
use rowyard_model::OPERATIONS;
use serde_json::{Value as Json, json};

use super::ends::Source;
use super::settings::{self, duration, exactly, items};
use crate::diagnostic::Result;
use crate::tree::{Fields, Node};

pub(super) fn source(fields: &mut Fields<'_>) -> Result<Source> {
    let keys = fields.node.entries().iter().filter_map(|(key, _)| key.as_text());
    let named = keys.filter_map(|key| Some(key.strip_prefix("collections.")?.split_once('.')?.0));
    let names: BTreeSet<_> = named.collect();
    let mut collections = Vec::new();
    if names.is_empty() || fields.get("format.type").is_some() {
        collections.push(collection(fields, None)?);
    }
    for name in &names {
        collections.push(collection(fields, Some(name))?);
    }
    fields.ignore(&["operations"]);
    let millis = |duration: std::time::Duration| duration.as_millis().max(1) as u64;
    let generator = json!({
        "collections": collections,
        "count": fields.number::<u64>("recordCount")?.filter(|count| *count > 0),
        "rate": rate(fields)?,
        "burst-ms": duration(fields, "burst.generateTime")?.map(millis),
        "pause-ms": duration(fields, "burst.sleepTime")?.map(millis),
    });
    Ok(Source {
        settings: Settings::at("generator:").with("generator", generator),
        collections: names.into_iter().map(str::to_owned).collect(),
        ..Source::default()
    })
}

fn rate(fields: &mut Fields<'_>) -> Result<Option<f64>> {
    match (settings::rate(fields, "rate")?, duration(fields, "readTime")?) {
        (Some(_), Some(_)) => {
            Err(fields.node.error("`rate` and `readTime` are both set").fix("keep `rate`"))
        }
        (rate, interval) => Ok(rate.or(interval.map(|interval| interval.as_secs_f64().recip()))),
    }
}

fn collection(fields: &mut Fields<'_>, name: Option<&str>) -> Result<Json> {
    let prefix = name.map(|name| format!("collections.{name}.")).unwrap_or_default();
    let operations = fields.get(&format!("{prefix}operations")).map(operations).transpose()?;
    let mut collection = json!({ "name": name, "operations": operations });
    let kinds = ["raw", "structured", "file"].map(|kind| (kind, kind));
    let kind = exactly(fields.require(&format!("{prefix}format.type"))?, &kinds)?;
    // Older releases had a path, or a list such as `id:int,name:string`, under this one key.
    let older = fields.get(&format!("{prefix}format.options"));
    if kind == "file" {
        let path =
            older.map_or_else(|| fields.require(&format!("{prefix}format.options.path")), Ok)?;
        collection["file"] = path.text()?.into();
        return Ok(collection);
    }
    let types = ["int", "string", "time", "bool", "duration"].map(|name| (name, name));
    let declared = fields.prefixed(&format!("{prefix}format.options.")).into_iter();
    let declared =
        declared.map(|(field, node)| Ok((field.to_owned(), node.choice(&types)?.to_owned())));
    let mut declared = declared.collect::<Result<BTreeMap<_, _>>>()?;
    if let Some(node) = older {
        for item in items(node)? {
            let (field, kind) = item.split_once(':').unwrap_or((item, ""));
            let kind = Node::scalar(kind.trim(), &node.span).choice(&types)?;
            declared.insert(field.trim().to_owned(), kind.to_owned());
        }
    }
    collection["fields"] = json!(declared);
    collection["raw"] = json!((kind == "raw").then_some(true));
    Ok(collection)
}

fn operations(node: &Node) -> Result<Vec<String>> {
    let known = OPERATIONS.map(|(name, _)| (name, name));
    let operation = |name| exactly(&Node::scalar(name, &node.span), &known).map(str::to_owned);
    items(node)?.into_iter().map(operation).collect()
}
