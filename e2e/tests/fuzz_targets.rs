//! The targets in `fuzz/`, compiled with the workspace and run on a few samples.
//!
//! `fuzz/` is a workspace of its own, and building it would compile most dependencies a second time. So this file
//! includes its sources, and stands in for `libfuzzer_sys`.

#![cfg(test)]
// Each target is a crate in `fuzz/`, where its `#![no_main]` belongs.
#![allow(unused_attributes)]

extern crate self as libfuzzer_sys;

use std::fs;

use waystation_e2e::data_hub::{CONFIG, JSON, SOAP};
use waystation_e2e::repository;

/// Makes a function `run` of a target.
#[macro_export]
macro_rules! fuzz_target {
    (|$input:ident: $type:ty| $body:block) => {
        pub(crate) fn run($input: $type) $body
    };
}

#[path = "../../fuzz/fuzz_targets/backup.rs"]
mod backup;
#[path = "../../fuzz/fuzz_targets/bulk.rs"]
mod bulk;
#[path = "../../fuzz/fuzz_targets/envelope.rs"]
mod envelope;
#[path = "../../fuzz/fuzz_targets/fields.rs"]
mod fields;
#[path = "../../fuzz/fuzz_targets/history.rs"]
mod history;
#[path = "../../fuzz/fuzz_targets/import.rs"]
mod import;
#[path = "../../fuzz/fuzz_targets/jwt.rs"]
mod jwt;
#[path = "../../fuzz/fuzz_targets/pack.rs"]
mod pack;
#[path = "../../fuzz/fuzz_targets/split.rs"]
mod split;
#[path = "../../fuzz/fuzz_targets/template.rs"]
mod template;
#[path = "../../fuzz/fuzz_targets/timespan.rs"]
mod timespan;
#[path = "../../fuzz/fuzz_targets/via.rs"]
mod via;

/// The assertions are the targets' own.
#[test]
fn every_target_holds_for_the_samples() {
    for text in ["", "1h30m", "1.1 hub", "${body.a}", "[1, {}]", CONFIG, JSON, SOAP] {
        for run in [backup::run, envelope::run, fields::run, history::run, import::run, pack::run, split::run, via::run]
        {
            run(text.as_bytes());
        }
        template::run((text, "/a?b=c", JSON.as_bytes()));
        for run in [bulk::run, jwt::run, timespan::run] {
            run(text);
        }
    }
}

#[test]
fn every_target_is_included_here_and_the_fuzz_manifest_has_what_it_needs() {
    let fuzz = repository().join("fuzz");
    let manifest = fs::read_to_string(fuzz.join("Cargo.toml")).unwrap();
    for after in manifest.split("path = \"").skip(1) {
        let (path, _) = after.split_once('"').unwrap();
        assert!(fuzz.join(path).exists(), "fuzz/Cargo.toml names {path}");
    }
    for target in fs::read_dir(fuzz.join("fuzz_targets")).unwrap().map(Result::unwrap) {
        let path = format!("fuzz_targets/{}", target.file_name().display());
        assert!(include_str!("fuzz_targets.rs").contains(&path), "this file lacks {path}");
        assert!(manifest.contains(&path), "fuzz/Cargo.toml lacks {path}");
        let source = fs::read_to_string(target.path()).unwrap();
        for after in source.split("waystation_").skip(1) {
            let (name, _) = after.split_once("::").unwrap();
            assert!(manifest.contains(&format!("waystation-{name} =")), "fuzz/Cargo.toml lacks waystation-{name}");
        }
    }
}
