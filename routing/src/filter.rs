//! A destination's `include` and `exclude` lists.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::expression::Expression;
use super::{Fields, canonical};
use crate::Invalid;
use crate::invalid::{each, require};
use crate::resource::CriterionSpec;

#[derive(Clone)]
pub(crate) struct Filter {
    include: Vec<Criterion>,
    exclude: Vec<Criterion>,
}

#[derive(Clone)]
enum Criterion {
    All,
    Company { id: String, applications: Option<HashSet<String>> },
    Cel(Arc<Expression>),
}

/// Which entries a message met.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub included_by: Option<usize>,
    pub excluded_by: Option<usize>,
    /// Why expressions could not be evaluated. Each counted as not met.
    pub errors: Vec<Invalid>,
}

impl Verdict {
    pub fn matches(&self) -> bool {
        self.included_by.is_some() && self.excluded_by.is_none()
    }
}

impl Filter {
    pub(crate) fn compile(
        include: Option<&[CriterionSpec]>,
        exclude: Option<&[CriterionSpec]>,
    ) -> Result<Self, Invalid> {
        Ok(Self {
            include: include.map_or(Ok(vec![Criterion::All]), |entries| list("include", entries))?,
            exclude: exclude.map_or(Ok(Vec::new()), |entries| list("exclude", entries))?,
        })
    }

    pub(super) fn judge(&self, fields: &Fields<'_>) -> Verdict {
        let mut errors = Vec::new();
        let mut first_met = |name: &str, list: &[Criterion]| {
            list.iter().enumerate().position(|(n, criterion)| {
                let met = criterion.is_met(fields);
                met.map_err(|cause| errors.push(Invalid::new(format!("{name}[{n}].cel"), cause))).unwrap_or(false)
            })
        };
        let included_by = first_met("include", &self.include);
        let excluded_by = included_by.and_then(|_| first_met("exclude", &self.exclude));
        Verdict { included_by, excluded_by, errors }
    }

    pub(crate) fn describe(&self, include: bool, entry: usize) -> String {
        match if include { &self.include } else { &self.exclude }.get(entry) {
            Some(Criterion::Company { id, applications: None }) => format!("company {id}"),
            Some(Criterion::Company { id, .. }) => format!("company {id}, and one of its applications"),
            Some(Criterion::Cel(expression)) => format!("cel {}", expression.source),
            _ => "all".into(),
        }
    }

    /// The companies that a message must be from, if it must be from one.
    pub(super) fn companies(&self) -> Option<impl Iterator<Item = &str>> {
        let ids = self.include.iter().map(|criterion| match criterion {
            Criterion::Company { id, .. } => Some(id.as_str()),
            _ => None,
        });
        ids.collect::<Option<BTreeSet<_>>>().map(BTreeSet::into_iter)
    }

    pub(super) fn reads_ids(&self) -> bool {
        self.include.iter().chain(&self.exclude).any(|criterion| match criterion {
            Criterion::All => false,
            Criterion::Company { .. } => true,
            Criterion::Cel(expression) => expression.reads("company") || expression.reads("application"),
        })
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.include.iter().chain(&self.exclude).filter_map(|criterion| match criterion {
            Criterion::Cel(expression) => Some(&**expression),
            _ => None,
        })
    }
}

fn list(field: &str, entries: &[CriterionSpec]) -> Result<Vec<Criterion>, Invalid> {
    require(!entries.is_empty(), field, "must not be empty: leave it out instead")?;
    let all_alone = entries.len() == 1 || entries.iter().all(|entry| entry.all.is_none());
    require(all_alone, field, "all must be the list's only entry")?;
    each(field, entries, 1000, Criterion::compile)
}

impl Criterion {
    fn compile(spec: &CriterionSpec) -> Result<Self, Invalid> {
        let id = |field: &str, id: &str| {
            require((1..=256).contains(&id.chars().count()), field, "must have 1 to 256 characters")?;
            Ok(canonical(id))
        };
        require(spec.applications.is_none() || spec.company.is_some(), "applications", "needs company")?;
        match (spec.all, &spec.company, &spec.cel) {
            (Some(all), None, None) => require(all, "all", "can only be true").map(|()| Self::All),
            (None, Some(company), None) => {
                let applications = match spec.applications.as_deref() {
                    Some([]) => return Err(Invalid::new("applications", "must not be empty: leave it out instead")),
                    Some(ids) => Some(each("applications", ids, 1000, |text| id("", text))?.into_iter().collect()),
                    None => None,
                };
                Ok(Self::Company { id: id("company", company)?, applications })
            }
            (None, None, Some(cel)) => Expression::compile(cel).map(Self::Cel).map_err(|e| Invalid::new("cel", e)),
            _ => Err(Invalid::new("", "give exactly one of all, company and cel")),
        }
    }

    fn is_met(&self, fields: &Fields<'_>) -> Result<bool, String> {
        match self {
            Self::All => Ok(true),
            Self::Company { id, applications } => Ok(fields.company() == Some(id)
                && applications.as_ref().is_none_or(|ids| fields.application().is_some_and(|id| ids.contains(id)))),
            Self::Cel(expression) => expression.evaluate(fields),
        }
    }
}
