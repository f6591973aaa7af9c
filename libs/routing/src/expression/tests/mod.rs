//! Expressions, evaluated through a router as they are in ingest.

mod budget;
mod flaws;
mod functions;
mod language;
mod variables;

use http::HeaderMap;

use crate::budget::Allowance;
use crate::{Criterion, EvaluationError, Expression, Filter, HubSources, Request, Route, Router};

fn router(sources: &[&str]) -> Router {
    let route = |source: &&str| {
        let expression = Expression::compile(source).unwrap_or_else(|error| panic!("{source}: {error}"));
        let filter = Filter { include: vec![Criterion::Cel(expression)], exclude: Vec::new() };
        Route::of(filter)
    };
    Router::new(&HubSources::default(), sources.iter().map(route).collect())
}

fn request<'a>(headers: &'a HeaderMap, body: &'a str) -> Request<'a> {
    Request { method: "POST", headers, target: "/in?page=2", sender: "", body: body.as_bytes() }
}

/// The result of the first of `sources`, in a config that has all of them. An error means that it is undecided.
fn first_result(sources: &[&str], headers: &[(&str, &str)], body: &str) -> Result<bool, EvaluationError> {
    let router = router(sources);
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let fields = router.fields(request(&headers, body));
    let verdict = router.explain(&fields, &Allowance::until(&|| false)).unwrap().remove(0);
    let matches = verdict.matches();
    verdict.undecided.map_or(Ok(matches), |error| Err(error.failure))
}

fn result(source: &str, body: &str) -> Result<bool, EvaluationError> {
    first_result(&[source], &[], body)
}

/// Asserts that each expression has no flaw, and is true of the message.
#[track_caller]
fn assert_true(headers: &[(&str, &str)], body: &str, sources: &[&str]) {
    for source in sources {
        assert_eq!(first_result(&[source], headers, body), Ok(true), "{source}");
        assert_eq!(Expression::compile(source).unwrap().flaw_as_condition(), None, "{source}");
    }
}
