//! The native file: reading it, writing it, and its JSON Schema.

mod externals;
mod keys;
mod masks;
mod rules;
mod schema;
mod steps;
mod unread;
mod values;
mod write;
mod yaml_text;

use std::collections::BTreeSet;

pub(crate) use masks::stars;
use rowyard_connector::{Connector, Registry, Secret, Settings};
use rowyard_route::internal::{Action, MaskKey, Route, Rules, SinkRules, SourceRules};
pub use schema::json_schema;
pub use write::to_native;
pub(crate) use write::unexpanded;

use self::keys::{Keys, Visitor, read_keys};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result};
use crate::tree::{Entry, Fields, Node};
use crate::variables::References;
use crate::{DeadLetters, Pipeline, endpoint};

const VERSION: u32 = 1;

/// The keys that say what a pipeline is.
#[derive(Clone, Default)]
struct Heading {
    name: Option<String>,
    enabled: Option<bool>,
    unsupported: Vec<String>,
}

impl Keys for Heading {
    fn keys(&mut self, v: &mut impl Visitor) -> Result<()> {
        v.key("name", &mut self.name, "Names the pipeline's state; the file's stem by default.")?;
        v.key("enabled", &mut self.enabled, "Whether `run` starts it; true by default.")?;
        v.key("unsupported", &mut self.unsupported, "What `convert` could not carry over. `run` refuses the pipeline until this is removed.")
    }
}

/// The keys of `dead-letters`, apart from `sink`.
impl Keys for DeadLetters {
    fn keys(&mut self, v: &mut impl Visitor) -> Result<()> {
        v.key("target", &mut self.target, "The topic, table or file; `dead-letters` by default.")?;
        v.key(
            "window",
            &mut self.window,
            "How many of the latest events to judge by; without it, failures never stop the run.",
        )?;
        v.key(
            "threshold",
            &mut self.threshold,
            "Stop once more than this many in the window have failed.",
        )
    }
}

pub(crate) fn read(documents: Vec<Node>, context: &Context<'_>) -> Result<Vec<Pipeline>> {
    let read = |(index, mut root): (usize, Node)| {
        let name = match index {
            0 => context.name.to_owned(),
            _ => format!("{}-{}", context.name, index + 1),
        };
        let unexpanded = References(context.connectors).read(&mut root, schema::schema_value);
        let mut pipeline = pipeline(&root, &name, context).map_err(|cause| {
            // A variable explains why a number or pattern on its line cannot be read.
            let line = |error: &Diagnostic| error.span.as_ref().map(|span| span.line());
            unexpanded.iter().find(|error| line(error) == line(&cause)).cloned().unwrap_or(cause)
        })?;
        pipeline.bind(context.connectors)?;
        pipeline.refused = unexpanded;
        pipeline.refused.extend(unread::refusals(&root, &pipeline, context));
        Ok(pipeline)
    };
    documents.into_iter().enumerate().map(read).collect()
}

fn pipeline(root: &Node, default_name: &str, context: &Context<'_>) -> Result<Pipeline> {
    let mut fields = root.fields()?;
    check_version(fields.get("version"))?;
    let mut pipeline = heading(&mut fields, default_name, context)?;
    let (sources, sinks, dead) =
        (fields.get("sources"), fields.get("sinks"), fields.get("dead-letters"));
    pipeline.rules = read_keys(&mut fields, context)?;
    // A place to keep anchors, and what editors add.
    fields.prefixed("x-");
    fields.prefixed("$schema");
    fields.finish()?;
    if let Some(tables) = root.get("default").and_then(|default| default.get("tables")) {
        return Err(tables
            .error("`default` takes the tables that no route names")
            .fix("remove `tables`, or move this into `routes`"));
    }
    if root.get("routes").or(root.get("default")).is_none() {
        pipeline.rules.default = Some(Route { origin: root.span.origin(), ..Route::default() });
    }
    for (name, node) in named(sources)? {
        let (rules, settings) = end(&context.connectors.sources, node, context)?;
        pipeline.add_source(
            SourceRules { name: name.string()?, origin: name.span.origin(), ..rules },
            settings,
        );
    }
    for (name, node) in named(sinks)? {
        let (rules, settings) = end(&context.connectors.sinks, node, context)?;
        pipeline.add_sink(
            SinkRules { name: name.string()?, origin: name.span.origin(), ..rules },
            settings,
        );
    }
    pipeline.dead_letters = dead.map(|node| dead_letters(node, &pipeline, context)).transpose()?;
    each_mask_key(&mut pipeline.rules, |key| {
        if key.value.is_none() {
            let cause =
                Secret::new(&key.text).reveal().err().map_or("it is empty".into(), |error| error.0);
            pipeline
                .missing
                .push(Diagnostic::new(format!("a mask has no secret: {cause}")).fix("supply it"));
        }
    });
    Ok(pipeline)
}

fn check_version(node: Option<&Node>) -> Result<()> {
    match node {
        Some(node) if node.number::<f64>()? != f64::from(VERSION) => Err(node
            .error(format!(
                "this release reads version {VERSION} of the file, not {}",
                node.text()?
            ))
            .fix("upgrade rowyard if a newer release wrote the file")),
        _ => Ok(()),
    }
}

fn heading(fields: &mut Fields<'_>, default_name: &str, context: &Context<'_>) -> Result<Pipeline> {
    let heading: Heading = read_keys(fields, context)?;
    let mut pipeline = Pipeline::new(heading.name.as_deref().unwrap_or(default_name));
    if let Some(name) = fields.get("name").filter(|name| name.as_text() != Some(&pipeline.name)) {
        return Err(name
            .error("the name must be fit for a folder")
            .fix("use letters, digits, `-` and `_`"));
    }
    pipeline.enabled = heading.enabled.unwrap_or(true);
    for (node, reason) in
        fields.get("unsupported").map_or(&[][..], Node::one_or_many).iter().zip(heading.unsupported)
    {
        pipeline.unsupported.push(node.error(reason).fix("remove this line to run without it"));
    }
    Ok(pipeline)
}

fn named(map: Option<&Node>) -> Result<&[Entry]> {
    map.map_or(Ok(&[]), |map| Ok(map.fields()?.node.entries()))
}

/// A source or sink: its URL alone, or a map of its rules and settings.
fn end<R: Keys, C: Connector + ?Sized>(
    kinds: &Registry<C>,
    node: &Node,
    context: &Context<'_>,
) -> Result<(R, Settings)> {
    if node.as_text().is_some() {
        let url = vec![(Node::scalar("url", &node.span), node.clone())];
        return Ok((R::default(), endpoint::read(kinds, url, &node.span, context.folder)?));
    }
    let mut fields = node.fields()?;
    let rules = read_keys(&mut fields, context)?;
    let entries = fields.unread().cloned().collect();
    let keys = BTreeSet::from_iter(kinds.all_keys().map(|(key, _)| key.as_str()).chain(["url"]));
    fields.ignore(&Vec::from_iter(keys));
    fields.finish()?;
    Ok((rules, endpoint::read(kinds, entries, &node.span, context.folder)?))
}

/// A sink that has settings and no rules.
#[derive(Clone, Default)]
struct NoRules;

impl Keys for NoRules {
    fn keys(&mut self, _: &mut impl Visitor) -> Result<()> {
        Ok(())
    }
}

fn dead_letters(node: &Node, pipeline: &Pipeline, context: &Context<'_>) -> Result<DeadLetters> {
    let mut fields = node.fields()?;
    let mut dead: DeadLetters = read_keys(&mut fields, context)?;
    let sink = fields.get("sink");
    fields.finish()?;
    let name = sink.and_then(Node::as_text);
    let known = pipeline.sinks.iter().find(|sink| Some(sink.name.as_str()) == name);
    dead.sink.settings = match (sink, known, &pipeline.sinks[..]) {
        (_, Some(sink), _) | (None, _, [sink]) => sink.settings.clone(),
        (None, _, []) => Settings::default(),
        (None, ..) => return Err(node.error("the pipeline has several sinks").fix("add `sink`")),
        (Some(sink), None, sinks) => match name
            .filter(|name| !name.contains([':', '$']) && *name != "-")
        {
            Some(name) => {
                let names: Vec<_> = sinks.iter().map(|sink| &sink.name).collect();
                return Err(sink.error(format!("no sink is named `{name}`")).suggest(name, &names));
            }
            None => end::<NoRules, _>(&context.connectors.sinks, sink, context)?.1,
        },
    };
    if dead.target.is_empty() {
        dead.target = "dead-letters".to_owned();
    }
    if dead.threshold > 0 && dead.threshold >= dead.window {
        return Err(node
            .error("`threshold` must be less than `window`")
            .fix("raise `window`, or remove both"));
    }
    Ok(dead)
}

fn each_mask_key(rules: &mut Rules, mut visit: impl FnMut(&mut MaskKey)) {
    rules.each_step_mut(|step| {
        if let Action::Mask { with, .. } = &mut step.action {
            with.key_mut().into_iter().for_each(&mut visit);
        }
    });
}
