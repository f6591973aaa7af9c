//! The results as JUnit XML, which CI systems show.

use quick_xml::Writer;
use quick_xml::events::BytesText;
use waystation_crds::text::printable;

/// How one case has ended.
pub(super) struct Verdict {
    /// The name of its `RouteTest`.
    pub test: String,
    pub case: String,
    /// It has passed if there is none.
    pub faults: Vec<String>,
    /// It is written wrongly, and was not run.
    pub is_invalid: bool,
}

pub(super) fn report(verdicts: &[Verdict]) -> std::io::Result<Vec<u8>> {
    let mut xml = Writer::new_with_indent(br#"<?xml version="1.0" encoding="UTF-8"?>"#.to_vec(), ' ', 2);
    xml.create_element("testsuites").write_inner_content(|xml| {
        verdicts.chunk_by(|one, next| one.test == next.test).try_for_each(|verdicts| write_suite(xml, verdicts))
    })?;
    Ok(xml.into_inner())
}

fn write_suite(xml: &mut Writer<Vec<u8>>, verdicts: &[Verdict]) -> std::io::Result<()> {
    let errors = verdicts.iter().filter(|verdict| verdict.is_invalid).count();
    let failures = verdicts.iter().filter(|verdict| !verdict.faults.is_empty()).count() - errors;
    let mut suite = xml.create_element("testsuite").with_attribute(("name", verdicts[0].test.as_str()));
    for (name, count) in [("tests", verdicts.len()), ("failures", failures), ("errors", errors)] {
        suite = suite.with_attribute((name, count.to_string().as_str()));
    }
    suite.write_inner_content(|xml| verdicts.iter().try_for_each(|verdict| write_case(xml, verdict))).map(drop)
}

/// XML cannot hold most control characters, so they are written out as in a terminal.
fn write_case(xml: &mut Writer<Vec<u8>>, Verdict { test, case, faults, is_invalid }: &Verdict) -> std::io::Result<()> {
    let element =
        xml.create_element("testcase").with_attributes([("classname", test.as_str()), ("name", &printable(case))]);
    let lines = Vec::from_iter(faults.iter().map(|fault| printable(fault)));
    let Some(first) = lines.first() else { return element.write_empty().map(drop) };
    let write_fault = |xml: &mut Writer<Vec<u8>>| {
        let fault =
            xml.create_element(if *is_invalid { "error" } else { "failure" }).with_attribute(("message", &**first));
        fault.write_text_content(BytesText::new(&lines.join("\n"))).map(drop)
    };
    element.write_inner_content(write_fault).map(drop)
}
