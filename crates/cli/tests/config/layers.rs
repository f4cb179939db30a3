//! Imports point from `cli` to `connectors` to `kits` to `core`, and never between connectors.
//! Within a crate they make no circle between sibling modules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const LAYERS: [&str; 3] = ["core", "kits", "connectors"];
/// What speaks to a server.
const CLIENTS: [&str; 7] =
    ["mysql", "openssl", "postgres", "postgres-protocol", "rdkafka", "socket2", "ureq"];
/// The siblings that do import each other, under their parent. This list may only shrink.
const CIRCLES: [(&str, &str); 2] = [
    // Go prints a struct by its fields, and a field such as `.String` prints its value.
    ("rowyard-expr/template", "print value"),
    // Some steps of a script read the table, and then run a script of their own.
    ("rowyard-sql-sink/write", "book changes holders run script"),
];

struct Crate {
    name: String,
    layer: usize,
    folder: PathBuf,
    dependencies: Vec<String>,
}

fn crates() -> Vec<Crate> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let in_layer = |(layer, name)| {
        fs::read_dir(root.join(name)).unwrap().map(move |entry| {
            let folder = entry.unwrap().path();
            let manifest: toml::Table =
                fs::read_to_string(folder.join("Cargo.toml")).unwrap().parse().unwrap();
            let name = manifest["package"]["name"].as_str().unwrap().to_owned();
            let dependencies =
                manifest["dependencies"].as_table().unwrap().keys().cloned().collect();
            Crate { name, layer, folder, dependencies }
        })
    };
    LAYERS.into_iter().enumerate().flat_map(in_layer).collect()
}

fn sources_with(folder: &Path, text: &str) -> Vec<PathBuf> {
    let files = crate::support::files(folder.join("src")).into_iter();
    files
        .filter(|file| fs::read_to_string(file).is_ok_and(|source| source.contains(text)))
        .collect()
}

#[test]
fn a_crate_uses_only_what_is_below_it() {
    let crates = crates();
    assert!(crates.len() > 10);
    for user in &crates {
        for name in user.dependencies.iter().filter(|name| name.starts_with("rowyard")) {
            let used = crates.iter().find(|used| used.name == *name);
            let is_below = used.is_some_and(|used| used.layer <= user.layer.min(1));
            // A connector is written against the contracts, and config knows no engine.
            let is_hidden = ["rowyard-engine", "rowyard-config"].contains(&name.as_str());
            assert!(is_below && !is_hidden, "{} uses {name}", user.name);
        }
    }
}

#[test]
fn the_core_reaches_no_server() {
    for core in crates().iter().filter(|it| it.layer == 0) {
        let client = core.dependencies.iter().find(|name| CLIENTS.contains(&name.as_str()));
        assert_eq!(client, None, "in {}", core.name);
        assert_eq!(sources_with(&core.folder, "TcpStream"), [] as [PathBuf; 0]);
    }
}

#[test]
fn the_program_names_connectors_only_in_its_list() {
    let program = Path::new(env!("CARGO_MANIFEST_DIR"));
    for connector in crates().iter().filter(|it| it.layer == 2) {
        let path = format!("{}::", connector.name.replace('-', "_"));
        assert_eq!(sources_with(program, &path), [program.join("src/connectors.rs")], "{path}");
    }
}

/// The names that lead to a module or an item.
type Names = Vec<String>;

/// Each module of a crate but its tests, with the paths in its outermost `use` lines.
fn modules(folder: &Path) -> BTreeMap<Names, Vec<Names>> {
    let statement = Regex::new(r"(?m)^(?:pub[a-z()]* )?use [^;]*;").unwrap();
    let token = Regex::new(r"as [[:word:]]+|[[:word:]]+|[{},;]").unwrap();
    let root = folder.join("src");
    let mut modules = BTreeMap::<Names, Vec<Names>>::new();
    for file in crate::support::files(root.clone()) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let Some(name) = name.strip_suffix(".rs").filter(|it| !it.contains("tests")) else {
            continue;
        };
        let names = name.split('/').filter(|it| !["lib", "main", "mod"].contains(it));
        let paths = modules.entry(names.map(str::to_owned).collect()).or_default();
        let source = fs::read_to_string(&file).unwrap();
        for found in statement.find_iter(&source) {
            let (_, tree) = found.as_str().split_once("use ").unwrap();
            let (mut path, mut braces) = (Names::new(), vec![0]);
            for word in token.find_iter(tree).map(|it| it.as_str()) {
                match word {
                    "{" => braces.push(path.len()),
                    "," | "}" | ";" => {
                        if path.len() > braces[braces.len() - 1] {
                            paths.push(path.clone());
                        }
                        braces.truncate(braces.len() - usize::from(word == "}"));
                        path.truncate(braces[braces.len() - 1]);
                    }
                    _ if word.starts_with("as ") => {}
                    _ => path.push(word.to_owned()),
                }
            }
        }
    }
    modules
}

/// The module that defines what `path` names in the module `at`, through any re-exports.
fn home(modules: &BTreeMap<Names, Vec<Names>>, mut at: Names, path: &[String]) -> Names {
    for (index, name) in path.iter().enumerate() {
        let mut child = at.clone();
        child.push(name.clone());
        match name.as_str() {
            "crate" => at.clear(),
            "super" => at.truncate(at.len() - 1),
            "self" => {}
            _ if modules.contains_key(&child) => at = child,
            // It is in another crate.
            _ if index == 0 => break,
            _ => match modules[&at].iter().find(|import| import.last() == Some(name)) {
                Some(import) => return home(modules, at, import),
                None => break,
            },
        }
    }
    at
}

/// The modules that import themselves by way of siblings. A module's children count as part of it.
fn in_circles(folder: &Path) -> Vec<String> {
    let modules = modules(folder);
    let mut edges = BTreeSet::new();
    for (user, paths) in &modules {
        for used in paths.iter().map(|path| home(&modules, user.clone(), path)) {
            if let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) {
                edges.insert((user[..=fork].join("/"), used[..=fork].join("/")));
            }
        }
    }
    let returns = |start: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start.clone()]);
        while let Some(at) = next.pop() {
            let onward = edges.iter().filter(|(from, _)| *from == at).map(|(_, to)| to.clone());
            next.extend(onward.filter(|to| seen.insert(to.clone())));
        }
        seen.contains(start)
    };
    modules.keys().map(|names| names.join("/")).filter(returns).collect()
}

#[test]
fn sibling_modules_import_one_way() {
    let mut folders = Vec::from_iter(crates().into_iter().map(|it| (it.name, it.folder)));
    folders.push(("rowyard".to_owned(), env!("CARGO_MANIFEST_DIR").into()));
    let mut found = BTreeSet::<String>::new();
    for (name, folder) in &folders {
        found.extend(in_circles(folder).iter().map(|module| format!("{name}/{module}")));
    }
    for (parent, names) in CIRCLES {
        for module in names.split(' ').map(|name| format!("{parent}/{name}")) {
            assert!(found.remove(&module), "{module} is in no circle: take it off the list");
        }
    }
    assert!(found.is_empty(), "{found:?} import each other: move what they share below them");
}
