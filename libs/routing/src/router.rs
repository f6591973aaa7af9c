//! Which destinations get a message, and under which ordering key.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ring::digest::{Context, SHA256};

use crate::body::document::Members;
use crate::body::{self};
use crate::budget::Allowance;
use crate::expression::{Purpose, Values, Variables};
use crate::failure::Interrupted;
use crate::fields::Fields;
use crate::filter::{Filter, FilterError, Verdict};
use crate::index::Index;
use crate::origin::Origin;
use crate::plan::Plan;
use crate::request::{IsSecret, Request};
use crate::source::{HubSources, Source};

/// Routing that takes more steps than these two allow is costly. See [`Router::ordinary_allowance`].
const ORDINARY_STEPS: u64 = 50_000;
const ORDINARY_STEPS_PER_EXPRESSION: u64 = 100;

/// One tenant's filters may take this many steps together, and more for each expression and for a large body.
const TENANT_STEPS: u64 = 5_000;
const BODY_BYTES_PER_TENANT_STEP: u64 = 8;

/// What the router needs to know of one destination.
#[derive(Clone)]
pub struct Route {
    /// Which messages the destination gets.
    pub filter: Arc<Filter>,
    /// How their keys are made, if the destination is ordered.
    pub ordering_key: Option<OrderingKey>,
    /// The origin of the messages that it is offered. `None` is either.
    pub origin: Option<Origin>,
    /// The senders whose messages it is offered. `None` is all of them.
    pub senders: Option<Arc<BTreeSet<String>>>,
    /// The tenant whose steps its filter uses. Without one, it uses the caller's allowance.
    pub tenant: Option<Arc<str>>,
    /// The headers that its filter and its ordering key may not read. Every route of a router that has this must have the same.
    pub is_secret: Option<IsSecret>,
}

impl Route {
    /// A route that is offered every message whole, and has no order.
    pub fn of(filter: impl Into<Arc<Filter>>) -> Self {
        Self { filter: filter.into(), ordering_key: None, origin: None, senders: None, tenant: None, is_secret: None }
    }

    /// The filter never sees a message that the destination is not offered, so its errors tell nothing about one.
    fn judge(&self, variables: &Variables<'_, '_>) -> Result<Verdict, Interrupted> {
        let sender = variables.fields().request().sender;
        let is_offered = self.origin.is_none_or(|origin| origin == Origin::of(sender))
            && self.senders.as_ref().is_none_or(|senders| senders.contains(sender));
        if !is_offered {
            return Ok(Verdict { is_withheld: true, ..Verdict::default() });
        }
        self.filter.judge(&variables.masking(self.is_secret.as_ref()))
    }

    fn key_sources(&self) -> impl Iterator<Item = &Source> + Clone {
        self.ordering_key.iter().flat_map(|key| &key.sources)
    }

    fn key(&self, fields: &Fields<'_>) -> Option<u128> {
        self.ordering_key.as_ref()?.hash(fields, self.is_secret.as_ref())
    }
}

/// The recipe for an ordered destination's keys.
#[derive(Clone)]
pub struct OrderingKey {
    /// The key is the values of these sources together. With none, all messages share one key.
    pub sources: Vec<Source>,
    /// Non-durable copies get keys of their own, so that a backlog from when the destination was durable cannot
    /// hold them up.
    pub is_durable: bool,
}

/// The routing table for one config.
pub struct Router {
    routes: Vec<Route>,
    plan: Plan,
    index: Index,
    /// For each route that is a tenant's, that tenant's position in `tenant_steps`.
    tenant_of: Vec<Option<usize>>,
    tenant_steps: Vec<u64>,
    expression_count: u64,
    may_read_body: bool,
}

/// Where a message goes. A destination is named by its position in the list that the router was made from.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Routing {
    /// The destinations that get the message, or that may.
    pub matches: Vec<Match>,
}

/// A destination that gets a message, or that may.
#[derive(Debug, PartialEq, Eq)]
pub struct Match {
    /// The destination's position.
    pub destination: usize,
    /// A hash of the ordering key, if the destination is ordered.
    pub key: Option<u128>,
    /// How far its filter has got.
    pub standing: Standing,
}

/// What a filter has made of a message that it has not turned down.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// The message is wanted.
    #[default]
    Matched,
    /// The filter has not been run to its end, and that must be done before delivery.
    Deferred,
    /// The filter cannot decide, so the message must be neither sent nor lost.
    Undecided(Arc<FilterError>),
}

impl Router {
    /// Builds the table for the destinations that have these `routes`.
    pub fn new(sources: &HubSources, routes: Vec<Route>) -> Self {
        let index = Index::new(routes.iter().map(|route| (&*route.filter, route.is_secret.as_ref())));
        let mut members = Members::default();
        let mut expression_count = 0;
        for route in &routes {
            for (_, expression) in route.filter.expressions() {
                members.add(expression.members());
                expression_count += 1;
            }
        }
        let key_sources = routes.iter().flat_map(Route::key_sources);
        let may_read_body = !key_sources.clone().chain(&sources.kept).all(Source::is_in_head)
            || routes.iter().any(|route| route.filter.may_read_body());
        let plan = Plan::new(sources, key_sources, members);
        let (tenant_of, tenant_steps) = steps_of_tenants(&routes);
        Self { routes, plan, index, tenant_of, tenant_steps, expression_count, may_read_body }
    }

    /// The same table, in which every filter runs to its end on the caller's allowance.
    #[must_use]
    pub fn deciding_all(mut self) -> Self {
        self.tenant_of.fill(None);
        self
    }

    /// Wraps a request for the other methods. Nothing is parsed yet.
    pub fn fields<'a>(&'a self, request: Request<'a>) -> Fields<'a> {
        Fields::new(request, &self.plan)
    }

    /// Whether just reading this body could take long enough to hold up other work on the same thread.
    pub fn is_slow_to_read(&self, request: &Request<'_>) -> bool {
        let key_is_in_head = || self.plan.sources.idempotency_key_of(request.sender).iter().all(Source::is_in_head);
        (self.may_read_body || !key_is_in_head()) && body::is_slow_to_read(request.headers, request.body)
    }

    /// An allowance that is enough for ordinary filters, and too small to hold up other work.
    pub fn ordinary_allowance(&self) -> Allowance<'static> {
        Allowance::steps(ORDINARY_STEPS + ORDINARY_STEPS_PER_EXPRESSION * self.expression_count)
    }

    /// Finds a message's destinations, unless the `allowance` ends first. No tenant's filter can end it.
    pub fn route(&self, fields: &Fields<'_>, allowance: &Allowance<'_>) -> Result<Routing, Interrupted> {
        let values = Values::default();
        let variables = Variables::new(Purpose::Routing, fields, &values, allowance);
        let mut routing = Routing::default();
        let for_body = fields.request.body.len() as u64 / BODY_BYTES_PER_TENANT_STEP;
        let mut tenant_steps: Vec<u64> = self.tenant_steps.iter().map(|steps| steps + for_body).collect();
        let candidates = self.index.candidates(fields, variables);
        // The first filter to read the body is granted steps for it, and the caller's allowance must get those.
        let trusted = candidates.clone().filter(|&position| self.tenant_of[position].is_none());
        let of_tenants = candidates.filter(|&position| self.tenant_of[position].is_some());
        for position in trusted.chain(of_tenants) {
            let route = &self.routes[position];
            let verdict = match self.tenant_of[position] {
                Some(tenant) => allowance.charge_to(&mut tenant_steps[tenant], || route.judge(&variables)).ok(),
                None => Some(route.judge(&variables)?),
            };
            let standing = match verdict {
                None => Standing::Deferred,
                Some(Verdict { undecided: Some(error), .. }) => Standing::Undecided(Arc::new(error)),
                Some(verdict) if verdict.matches() => Standing::Matched,
                Some(_) => continue,
            };
            routing.matches.push(Match { destination: position, key: route.key(fields), standing });
        }
        if fields.sources_have_overflowed() {
            self.key_each_tenant_alone(fields, &mut routing.matches, allowance)?;
        }
        Ok(routing)
    }

    /// Makes the tenants' keys again, from one reading of the body for each tenant. What the keys of others ask for
    /// then cannot make a tenant's key fail.
    fn key_each_tenant_alone(
        &self,
        shared: &Fields<'_>,
        matches: &mut [Match],
        allowance: &Allowance<'_>,
    ) -> Result<(), Interrupted> {
        let mut of_tenant: HashMap<&str, Vec<&mut Match>> = HashMap::new();
        for found in matches {
            let route = &self.routes[found.destination];
            if let Some(tenant) = &route.tenant
                && route.key_sources().any(Source::reads_body_variable)
            {
                of_tenant.entry(tenant).or_default().push(found);
            }
        }
        let unused = HubSources::default();
        for matches in of_tenant.into_values() {
            allowance.take_for_rereading(shared.body().size()).or(Err(Interrupted))?;
            let key_sources =
                Vec::from_iter(matches.iter().flat_map(|found| self.routes[found.destination].key_sources()));
            let hub_sources =
                if key_sources.iter().any(|source| source.reads_ids()) { &self.plan.sources } else { &unused };
            let plan = Plan::new(hub_sources, key_sources.into_iter(), Members::default());
            let own = Fields::new(shared.request, &plan);
            for found in matches {
                found.key = self.routes[found.destination].key(&own);
            }
        }
        Ok(())
    }

    /// The verdict of every destination's filter, in order.
    pub fn explain(&self, fields: &Fields<'_>, allowance: &Allowance<'_>) -> Result<Vec<Verdict>, Interrupted> {
        let values = Values::default();
        let variables = Variables::new(Purpose::Explaining, fields, &values, allowance);
        self.routes.iter().map(|route| route.judge(&variables)).collect()
    }
}

/// Numbers the tenants. Returns each route's tenant, and each tenant's steps for one message.
fn steps_of_tenants(routes: &[Route]) -> (Vec<Option<usize>>, Vec<u64>) {
    let mut numbers = HashMap::new();
    let mut tenant_of = Vec::new();
    let mut steps = Vec::new();
    for route in routes {
        let number = route.tenant.as_ref().map(|tenant| *numbers.entry(tenant).or_insert(steps.len()));
        if let Some(number) = number {
            steps.resize(numbers.len(), TENANT_STEPS);
            steps[number] += ORDINARY_STEPS_PER_EXPRESSION * route.filter.expressions().count() as u64;
        }
        tenant_of.push(number);
    }
    (tenant_of, steps)
}

impl OrderingKey {
    /// The hash is stored with each message, so the way in which it is made must never change.
    fn hash(&self, fields: &Fields<'_>, is_secret: Option<&IsSecret>) -> Option<u128> {
        let mut hash = Context::new(&SHA256);
        hash.update(&[self.is_durable.into()]);
        for source in &self.sources {
            // A value that cannot be read counts as none, so such messages keep their order among themselves.
            let value = fields.masked_value(source, is_secret).ok().flatten().unwrap_or_default();
            hash.update(&(value.len() as u64).to_be_bytes());
            hash.update(value.as_bytes());
        }
        hash.finish().as_ref().first_chunk().copied().map(u128::from_be_bytes)
    }
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, HeaderName};
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::Expression;
    use crate::filter::Criterion;

    fn route(include: &[String]) -> Route {
        let include = include.iter().map(|source| Criterion::Cel(Expression::compile(source).unwrap())).collect();
        Route::of(Filter { include, exclude: Vec::new() })
    }

    fn candidates(routes: Vec<Route>, header: (&str, &str), body: &str) -> Vec<usize> {
        let router = Router::new(&HubSources::default(), routes);
        let headers = HeaderMap::from_iter([(header.0.parse().unwrap(), header.1.parse().unwrap())]);
        let fields = router.fields(Request {
            method: "POST",
            headers: &headers,
            target: "/",
            sender: "",
            body: body.as_bytes(),
        });
        let (values, allowance) = (Values::default(), router.ordinary_allowance());
        router.index.candidates(&fields, Variables::new(Purpose::Routing, &fields, &values, &allowance)).collect()
    }

    #[test]
    fn routing_on_company_is_a_look_up() {
        let route = |number| {
            let include = vec![Criterion::Company { id: format!("c{number}"), applications: None }];
            Route::of(Filter { include, exclude: Vec::new() })
        };
        assert_eq!(candidates((0..1000).map(route).collect(), ("x-ri-cid", "c617"), ""), [617]);
    }

    #[test]
    fn only_the_filters_that_name_a_messages_value_are_run() {
        for filter in [
            "body.to.customer == 'c#'",
            "body['id'] == #",
            "headers['X-Customer'] in ['c#', 'd#']",
            "'c#' == body.to.customer || body.to.customer == 'd#'",
            "body.type == 'order' && has(body.to) && body.to.customer == 'c#' && body.id > 0",
        ] {
            let routes = (0..40).map(|number| route(&[filter.replace('#', &number.to_string())])).collect();
            let body = r#"{"type": "order", "id": 17, "to": {"customer": "c17"}}"#;
            assert_eq!(candidates(routes, ("x-customer", "c17"), body), [17], "{filter}");
        }
    }

    fn condition() -> impl Strategy<Value = String> {
        let place = select(&["body.a", "body['b'].c", "headers['X-Secret']", "path"][..]);
        let test = select(
            &[
                "# == 'x'",
                "'y' == #",
                "# == 1",
                "# == 1.0",
                "# in ['x', 2]",
                "# in []",
                "# == 'hidden'",
                "# > 1",
                "has(body.b)",
            ][..],
        );
        (place, test).prop_map(|(place, test)| test.replace('#', place))
    }

    fn expression() -> impl Strategy<Value = String> {
        let further = prop::collection::vec((select(&[" && ", " && ", " || "][..]), condition()), 0..3);
        (condition(), further)
            .prop_map(|(first, further)| further.iter().fold(first, |text, (joint, next)| text + joint + next))
    }

    fn body() -> impl Strategy<Value = String> {
        let value = || select(&[r#""x""#, r#""y""#, "1", "1.0", "2", "null", "[]", "{}", "18446744073709551617"][..]);
        let shape =
            select(&[r#"{"a": A, "b": {"c": C}}"#, r#"{"a": A, "b": C}"#, r#"{"b": {"c": C}}"#, "A", "{", ""][..]);
        (shape, value(), value()).prop_map(|(shape, a, c)| shape.replace('A', a).replace('C', c))
    }

    proptest! {
        #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_index_changes_no_result(
            filters in prop::collection::vec((prop::collection::vec(expression(), 1..3), any::<bool>()), 150),
            messages in prop::collection::vec((body(), select(&["x", "y"][..]), select(&["application/json", "text/plain"][..])), 30),
        ) {
            let is_secret: IsSecret = Arc::new(|name: &HeaderName| name == "x-secret");
            let masked = |(include, is_masked): &(Vec<String>, bool)| Route { is_secret: is_masked.then(|| is_secret.clone()), ..route(include) };
            let router = Router::new(&HubSources::default(), filters.iter().map(masked).collect());
            for (body, secret, content_type) in messages {
                let headers = [("x-secret", secret), ("content-type", content_type)];
                let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
                let request = Request { method: "POST", headers: &headers, target: "/", sender: "", body: body.as_bytes() };
                let allowance = Allowance::until(&|| false);

                let routed = router.route(&router.fields(request), &allowance).unwrap().matches;
                let mut routed = Vec::from_iter(routed.iter().map(|found| (found.destination, found.standing == Standing::Matched)));
                routed.sort_unstable();

                let verdicts = router.explain(&router.fields(request), &allowance).unwrap();
                let wanted = verdicts.iter().enumerate().filter(|(_, verdict)| verdict.matches() || verdict.undecided.is_some());
                prop_assert_eq!(routed, Vec::from_iter(wanted.map(|(position, verdict)| (position, verdict.matches()))), "{}", body);
            }
        }
    }
}
