//! The `<include>` and `<exclude>` trees, in which siblings mean *or* and a child means *and*.

use waystation_crds::resource::CriterionSpec;
use waystation_routing::canonical_id;

use super::importer::Importer;
use super::tree::Element;

impl Importer {
    pub(super) fn criteria(&mut self, list: &Element) -> Vec<CriterionSpec> {
        self.expect_only(list, &[]);
        if list.children.is_empty() {
            self.report(list, format_args!("<{}> cannot be empty", list.name));
        }
        let companies = self.children_named(list, "company");
        if companies.is_empty() {
            return vec![CriterionSpec { all: Some(true), ..CriterionSpec::default() }];
        }
        companies.into_iter().map(|company| self.company(company)).collect()
    }

    fn company(&mut self, company: &Element) -> CriterionSpec {
        let id = self.id(company);
        let mut applications = Vec::new();
        for application in self.children_named(company, "application") {
            applications.extend(self.id(application));
            // No element has the empty name, so this reports whatever an application holds besides `<all>`.
            self.children_named(application, "");
        }
        let applications = (!applications.is_empty()).then_some(applications);
        CriterionSpec { company: id, applications, ..CriterionSpec::default() }
    }

    /// Reads an `id` attribute. GUIDs come out bare, since YAML would take one in braces for a mapping.
    fn id(&mut self, element: &Element) -> Option<String> {
        self.expect_only(element, &["id"]);
        self.required(element, "id").map(canonical_id)
    }

    /// The children called `wanted`. The only other thing that `parent` may hold is a lone `<all>`.
    fn children_named<'a>(&mut self, parent: &'a Element, wanted: &str) -> Vec<&'a Element> {
        let (found, others): (Vec<_>, Vec<_>) = parent.children.iter().partition(|child| child.name == wanted);
        for child in others {
            match child.name.as_str() {
                "all" => {
                    self.expect_only(child, &[]);
                    if parent.children.len() > 1 {
                        self.report(child, "<all> cannot have siblings");
                    }
                    if !child.children.is_empty() {
                        self.report(child, "<all> cannot have children");
                    }
                }
                "company" => self.report(child, format_args!("<company> cannot be under <{}>", parent.name)),
                "application" => self.report(child, "<application> must be a child of <company>"),
                _ => self.unknown(child, parent),
            }
        }
        found
    }
}
