//! A Data Hub config either is refused with a reason, or gives manifests that read back the same.
#![no_main]

use waystation_manifests::{Content, data_hub, parse, to_yaml};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    match data_hub::import(file) {
        Err(problems) => assert!(!problems.is_empty() && problems.iter().all(|problem| problem.line > 0)),
        Ok(imported) => {
            let yaml = to_yaml(&imported.destinations).expect("resources can be written");
            let manifests = parse(yaml.as_bytes()).expect("what import prints can be read");
            assert_eq!(manifests.len(), imported.destinations.len());
            for (manifest, destination) in manifests.into_iter().zip(imported.destinations) {
                assert!(matches!(manifest.content, Content::Destination(spec) if *spec == Ok(destination.spec)));
            }
        }
    }
});
