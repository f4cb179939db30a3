//! Configs of every dialect. One that loads is also converted, and an error is printed.
#![no_main]

use std::path::Path;

use rowyard_config::{Overrides, load_str, to_native};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // A config can name files to read, which must stay inside a folder that does not exist.
    if ["@/", "file:/", "../"].iter().any(|way_out| text.contains(way_out)) {
        return;
    }
    match load_str(text, Path::new("absent/fuzz"), &Overrides::default()) {
        Ok(pipelines) => _ = to_native(&pipelines),
        Err(error) => _ = error.to_string(),
    }
});
