//! Turns a PreEmptive Analytics Data Hub `Dispatch.config` into resources.

mod criteria;
mod importer;
mod sections;
mod tree;

use importer::Importer;
pub use tree::Problem;
use waystation_crds::resource::{Destination, DispatchSettings, SETTINGS_NAME, SettingsSpec};

/// The resources that do what a `Dispatch.config` says.
pub struct Import {
    /// The settings. They always state the retry schedule.
    pub settings: DispatchSettings,
    /// One resource for each `<destination>`, in the file's order.
    pub destinations: Vec<Destination>,
}

/// Converts a file, or lists all that is wrong with it. Nothing in the file is passed over in silence.
pub fn import(bytes: &[u8]) -> Result<Import, Vec<Problem>> {
    let root = tree::parse(bytes).map_err(|problem| vec![problem])?;
    let mut importer = Importer::default();
    if !sections::holds_sections(&root) {
        importer.report(&root, "the file has neither <settings> nor <destinations>");
    }
    importer.sections(&root);
    if !importer.problems.is_empty() {
        importer.problems.sort_by_key(|problem| problem.line);
        return Err(importer.problems);
    }
    let settings = DispatchSettings::new(SETTINGS_NAME, with_default_schedule(importer.settings));
    Ok(Import { settings, destinations: importer.destinations })
}

/// Writes out the Data Hub's own schedule where the file leaves it unsaid, since Waystation's defaults retry sooner.
fn with_default_schedule(mut settings: SettingsSpec) -> SettingsSpec {
    settings.offline_retry.get_or_insert_with(|| "1m".into());
    settings.error_retry.get_or_insert_with(|| "6h".into());
    settings.error_giveup.get_or_insert_with(|| "7d".into());
    settings
}

#[cfg(test)]
mod tests {
    use waystation_crds::config::Settings;

    use super::*;

    #[test]
    fn an_imported_hub_keeps_its_schedule() {
        for (config, first_retry) in
            [("<destinations/>", 21_600), ("<settings><errorRetry>9</errorRetry></settings>", 9)]
        {
            let imported = import(config.as_bytes()).ok().unwrap();
            let retries = Settings::compile(&imported.settings.spec).unwrap().retries;
            assert_eq!(retries.delay_after(1).as_secs(), first_retry);
            assert_eq!(retries.fixed_probe_delay(1).as_secs(), 60);
            assert_eq!(retries.error_giveup.as_secs(), 7 * 24 * 3600);
        }
    }

    #[test]
    fn every_broken_rule_is_reported_with_its_line() {
        let config = "<c>\r\n<settings><errorRetry>soon</errorRetry>\r\n<color/></settings>\r\n<destinations>\r\n\
            <destination id='a' url='ftp://h'/>\r\n<destination id='A' url='http://h' retries='2'>\r\n\
            <include/>\r\n<exclude><all/>\r\n<application id='x'/></exclude></destination></destinations></c>";
        let problems = import(config.as_bytes()).err().unwrap();
        let expected = [
            (2, "not a time span"),
            (3, "unknown element <color>"),
            (5, "http://"),
            (6, "unknown attribute retries"),
            (6, "already used on line 5"),
            (7, "cannot be empty"),
            (8, "cannot have siblings"),
            (9, "must be a child of <company>"),
        ];
        assert_eq!(problems.len(), expected.len(), "{problems:#?}");
        for (problem, (line, cause)) in problems.iter().zip(expected) {
            assert!(problem.line == line && problem.cause.contains(cause), "{problem}");
        }
    }

    #[test]
    fn what_editors_add_to_a_file_is_passed_over() {
        let config = "\n<?xml version='1.0'?>\n<!DOCTYPE c>\n<c xmlns='urn:hub' \
            xmlns:xsi='http://www.w3.org/2001/XMLSchema-instance'><settings xsi:type='s'>\
            <loopLimit><!-- two --><![CDATA[3]]></loopLimit></settings></c>";
        assert_eq!(import(config.as_bytes()).ok().unwrap().settings.spec.loop_limit, Some(3));
    }

    #[test]
    fn broken_xml_is_reported_with_its_line() {
        let deep = format!("{}{}", "<a>".repeat(100_000), "</a>".repeat(100_000));
        for (config, line, cause) in [
            ("\n<destinations>\n<destination url='http://h?a&b'/></destinations>", 3, "write & as &amp;"),
            ("<c>\n<settings>\n</c>", 3, "settings"),
            ("<c>\n<settings/>\n", 2, "never closed"),
            (&deep, 1, "nests too deeply"),
        ] {
            let problem = import(config.as_bytes()).err().unwrap().remove(0);
            assert!(problem.line == line && problem.cause.contains(cause), "{problem}");
        }
    }

    #[test]
    fn ids_stay_as_written_and_names_are_distinct() {
        let list = ["A b", "a.B", "a-b-2", "請求", "配送"].map(|id| format!("<destination id='{id}' url='http://h'/>"));
        let imported = import(format!("<destinations>{}</destinations>", list.concat()).as_bytes()).ok().unwrap();
        let names: Vec<_> = imported.destinations.iter().map(|d| d.metadata.name.clone().unwrap()).collect();
        assert_eq!(names, ["a-b", "a-b-2", "a-b-2-2", "destination", "destination-2"]);
        assert_eq!(imported.destinations[3].spec.id.as_deref(), Some("請求"));
    }
}
