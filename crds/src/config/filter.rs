//! Validates a destination's `include` and `exclude` lists.

use std::collections::HashSet;

use waystation_routing::{Criterion, Expression, Filter, canonical_id};

use crate::Invalid;
use crate::invalid::{compile_each, require};
use crate::resource::{CriterionSpec, DestinationSpec};

const MAX_ENTRIES: usize = 1000;
const EMPTY_LIST: &str = "must not be empty: leave it out instead";

pub(super) fn compile(spec: &DestinationSpec) -> Result<Filter, Invalid> {
    let include = match &spec.include {
        Some(entries) => criteria("include", entries)?,
        None => vec![Criterion::All],
    };
    let exclude = match &spec.exclude {
        Some(entries) => criteria("exclude", entries)?,
        None => Vec::new(),
    };
    Ok(Filter { include, exclude })
}

fn criteria(field: &str, entries: &[CriterionSpec]) -> Result<Vec<Criterion>, Invalid> {
    require(!entries.is_empty(), field, EMPTY_LIST)?;
    let has_all = entries.iter().any(|entry| entry.all.is_some());
    require(entries.len() == 1 || !has_all, field, "all must be the list's only entry")?;
    compile_each(field, entries, MAX_ENTRIES, criterion)
}

fn criterion(spec: &CriterionSpec) -> Result<Criterion, Invalid> {
    require(spec.applications.is_none() || spec.company.is_some(), "applications", "needs company")?;
    match (spec.all, &spec.company, &spec.cel) {
        (Some(true), None, None) => Ok(Criterion::All),
        (Some(false), None, None) => Err(Invalid::new("all", "can only be true")),
        (None, Some(company), None) => {
            let applications = spec.applications.as_deref().map(applications).transpose()?;
            Ok(Criterion::Company { id: id("company", company)?, applications })
        }
        (None, None, Some(source)) => {
            Expression::compile(source).map(Criterion::Cel).map_err(|error| Invalid::new("cel", error))
        }
        _ => Err(Invalid::new("", "give exactly one of all, company and cel")),
    }
}

fn applications(ids: &[String]) -> Result<HashSet<String>, Invalid> {
    require(!ids.is_empty(), "applications", EMPTY_LIST)?;
    let ids = compile_each("applications", ids, MAX_ENTRIES, |text| id("", text))?;
    Ok(ids.into_iter().collect())
}

fn id(field: &str, text: &str) -> Result<String, Invalid> {
    require((1..=256).contains(&text.chars().count()), field, "must have 1 to 256 characters")?;
    Ok(canonical_id(text))
}
