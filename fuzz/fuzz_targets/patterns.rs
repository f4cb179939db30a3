//! Table patterns and target names. The lines are a syntax, a pattern, a target and a table.
#![no_main]

use rowyard_route::internal::{ColumnPattern, Pattern, PatternText};
use rowyard_route::{Matching, Router, Rule, TableName};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [syntax, pattern, target, name] = text.splitn(4, '\n').collect::<Vec<_>>()[..] else {
        return;
    };
    let (schema, table) = name.split_once('.').unwrap_or(("", name));
    let name = TableName::new(schema, table);
    let test = |text| _ = Pattern::new(text).map(|pattern| pattern.matches(&name));
    let route = |rule: Result<Rule, _>| {
        _ = rule.and_then(|rule| Router::new([rule], Matching::All)?.route(&name));
    };
    match syntax {
        "f" => route(Rule::filter(&Vec::from_iter(pattern.split(' ')), target)),
        "r" => route(Rule::regex(pattern, target)),
        "j" => route(Rule::flink(pattern, target, Some("<>"))),
        "s" => test(PatternText::FlinkSelector(pattern.into())),
        "p" => test(PatternText::Parts { schema: pattern.into(), table: target.into() }),
        _ => _ = ColumnPattern::parse(&[pattern, target]),
    }
});
