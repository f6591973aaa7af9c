//! Asking Kubernetes for a user's rights. When it cannot be asked, the answer is no.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule, Role};
use kube::api::{Api, ListParams, PostParams};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard, Semaphore, SemaphorePermit};
use tokio::time::Instant;
use waystation_api::{Permission, Right};
use waystation_crds::resource::SETTINGS_NAME;
use waystation_operator::kubernetes::{Scope, call};

use super::grants::Grants;
use super::limits::Limits;
use crate::error::ApiError;

const GROUP: &str = "waystation.dev";
/// How long an answer of the API server is used. A right that is revoked ends within this time.
pub(super) const REMEMBERED_FOR: Duration = Duration::from_secs(5);
/// The most reviews that are under way, and the most for one user. The reconciler shares the operator's account.
const MAX_REVIEWS: usize = 16;
const MAX_REVIEWS_OF_ONE: usize = 4;
/// The most calls of one user that wait for their rights to be checked.
const MAX_WAITING: usize = 32;
/// The most names in one namespace's roles that are asked about. A team could otherwise slow every other team down.
const MAX_NAMES: usize = 200;
/// No resource has a longer name.
const MAX_NAME_BYTES: usize = 253;
/// Once so many users are remembered, those with no call under way are forgotten.
const MAX_USERS: usize = 1000;

/// For each watched namespace, the names that some role has in its `resourceNames`.
type NamesInRoles = Arc<HashMap<String, BTreeSet<String>>>;

/// The API server, and what it has lately said.
pub(super) struct Rbac {
    scope: Scope,
    reviews: Semaphore,
    /// By all that the API server knows of each, in JSON.
    users: Mutex<HashMap<String, Arc<Known>>>,
    /// By [`line_of`].
    lines: Mutex<HashMap<String, Arc<Line>>>,
    names_in_roles: AsyncMutex<Option<(NamesInRoles, Instant)>>,
    limits: Limits,
}

struct Known {
    info: UserInfo,
    answers: Mutex<HashMap<Question, (bool, Instant)>>,
}

/// The calls that wait for their rights to be checked.
struct Line {
    waiting: Semaphore,
    checking: AsyncMutex<()>,
}

/// Whose line a user waits in. A team can make any number of ServiceAccounts and tokens, so those share their namespace's.
fn line_of(username: &str) -> &str {
    let is_account = username.starts_with("system:serviceaccount:");
    username.rsplit_once(':').filter(|_| is_account).map_or(username, |(namespace, _)| namespace)
}

/// A permission, a namespace, and a name unless it is about the whole namespace.
type Question = (Permission, String, Option<String>);

/// Someone who has signed in.
#[derive(Clone)]
pub(crate) struct User {
    rbac: Arc<Rbac>,
    known: Arc<Known>,
    line: Arc<Line>,
}

impl Rbac {
    pub(super) fn new(scope: Scope) -> Arc<Self> {
        Arc::new(Self {
            scope,
            reviews: Semaphore::new(MAX_REVIEWS),
            users: Mutex::default(),
            lines: Mutex::default(),
            names_in_roles: AsyncMutex::default(),
            limits: Limits::default(),
        })
    }

    pub(super) fn user(self: &Arc<Self>, info: UserInfo) -> User {
        let mut lines = self.lines.lock();
        lines.retain(|_, line| Arc::strong_count(line) > 1);
        let line = lines.entry(line_of(info.username.as_deref().unwrap_or_default()).into());
        let line = line.or_insert_with(|| Arc::new(Line { waiting: Semaphore::new(MAX_WAITING), checking: ().into() }));

        let mut users = self.users.lock();
        let is_full = users.len() >= MAX_USERS;
        users.retain(|_, known| Arc::strong_count(known) > 1 || (!is_full && known.has_fresh_answers()));
        let known = users.entry(serde_json::json!(info).to_string());
        let known = known.or_insert_with(|| Arc::new(Known { info, answers: Mutex::default() }));
        User { rbac: self.clone(), known: known.clone(), line: line.clone() }
    }

    /// Kubernetes cannot list a user's rights for anyone but the user. So a right for single Destinations is found by
    /// asking about each name that a role has, and not about each of thousands of Destinations.
    async fn names_in_roles(&self) -> Result<NamesInRoles, ApiError> {
        let mut remembered = self.names_in_roles.lock().await;
        if let Some((names, _)) = remembered.as_ref().filter(|(_, read_at)| read_at.elapsed() < REMEMBERED_FOR) {
            return Ok(names.clone());
        }
        let cluster_roles = call(Api::<ClusterRole>::all(self.scope.client.clone()).list(&from_cache())).await?;
        let everywhere = names_in(cluster_roles.items.into_iter().filter_map(|role| role.rules).flatten());
        let lists: Vec<_> = self.scope.namespaces().map(|namespace| self.names_in(namespace, &everywhere)).collect();
        let names: NamesInRoles = Arc::new(stream::iter(lists).buffered(MAX_REVIEWS_OF_ONE).collect().await);
        *remembered = Some((names.clone(), Instant::now()));
        Ok(names)
    }

    /// Roles that cannot be listed give no names, so that one team's roles cannot shut every other team out.
    async fn names_in(&self, namespace: &str, everywhere: &BTreeSet<String>) -> (String, BTreeSet<String>) {
        let roles = call(Api::<Role>::namespaced(self.scope.client.clone(), namespace).list(&from_cache())).await;
        let roles = roles.map(|list| list.items).unwrap_or_default();
        let own = names_in(roles.into_iter().filter_map(|role| role.rules).flatten());
        (namespace.into(), own.union(everywhere).take(MAX_NAMES).cloned().collect())
    }
}

impl Known {
    fn has_fresh_answers(&self) -> bool {
        self.answers.lock().values().any(|(_, asked_at)| asked_at.elapsed() < REMEMBERED_FOR)
    }
}

/// The API server answers such a list from its memory.
fn from_cache() -> ListParams {
    ListParams::default().match_any()
}

fn names_in(rules: impl Iterator<Item = PolicyRule>) -> BTreeSet<String> {
    let is_ours = |rule: &PolicyRule| rule.api_groups.iter().flatten().any(|group| group == GROUP || group == "*");
    let names = rules.filter(is_ours).filter_map(|rule| rule.resource_names).flatten();
    names.filter(|name| name.len() <= MAX_NAME_BYTES).collect()
}

impl User {
    pub(super) fn name(&self) -> &str {
        self.known.info.username.as_deref().unwrap_or_default()
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.rbac.limits
    }

    /// One user's calls are checked one at a time, so that someone with no right cannot keep the operator busy.
    pub(super) async fn wait_for_turn(&self) -> Result<(SemaphorePermit<'_>, MutexGuard<'_, ()>), ApiError> {
        let too_many = ApiError::new(429, "you have too many calls under way: try again in a moment");
        let place = self.line.waiting.try_acquire().or(Err(too_many))?;
        let turn = self.line.checking.lock().await;
        self.known.answers.lock().retain(|_, (_, asked_at)| asked_at.elapsed() < REMEMBERED_FOR);
        Ok((place, turn))
    }

    /// A permission in the hub's namespace, in words.
    pub(super) fn in_hubs_namespace(&self, permission: Permission) -> String {
        format!("{permission} in the namespace {}", self.rbac.scope.namespace)
    }

    pub(super) async fn may_on_hub(&self, permission: Permission) -> Result<bool, ApiError> {
        self.may((permission, self.rbac.scope.namespace.clone(), Some(SETTINGS_NAME.into()))).await
    }

    pub(super) async fn may_on_destination(
        &self,
        right: Right,
        namespace: &str,
        name: Option<&str>,
    ) -> Result<bool, ApiError> {
        self.may((right.on_destination(), namespace.into(), name.map(String::from))).await
    }

    /// Where the user has a right, of all the namespaces that the hub watches.
    pub(super) async fn grants(&self, right: Right) -> Result<Grants, ApiError> {
        self.grants_within(right, &self.rbac.scope.namespaces().map(String::from).collect()).await
    }

    /// Where the user has a right, within some namespaces.
    pub(super) async fn grants_within(&self, right: Right, namespaces: &BTreeSet<String>) -> Result<Grants, ApiError> {
        let whole = namespaces.iter().map(|namespace| (right.on_destination(), namespace.clone(), None));
        let allowed = self.allowed(whole.collect()).await?;
        let whole: BTreeSet<String> = allowed.into_iter().map(|(_, namespace, _)| namespace).collect();

        let names_in_roles = self.rbac.names_in_roles().await?;
        let mut singles = Vec::new();
        for namespace in namespaces.difference(&whole) {
            for name in names_in_roles.get(namespace).into_iter().flatten() {
                singles.push((right.on_destination(), namespace.clone(), Some(name.clone())));
            }
        }
        let allowed = self.allowed(singles).await?;
        let names = allowed.into_iter().filter_map(|(_, namespace, name)| Some((namespace, name?))).collect();
        Ok(Grants { namespaces: whole, names })
    }

    /// The questions to which the answer is yes.
    async fn allowed(&self, questions: Vec<Question>) -> Result<Vec<Question>, ApiError> {
        let ask = async |question: Question| Ok::<_, ApiError>(self.may(question.clone()).await?.then_some(question));
        let asked: Vec<_> = questions.into_iter().map(&ask).collect();
        let answers: Vec<_> = stream::iter(asked).buffer_unordered(MAX_REVIEWS_OF_ONE).try_collect().await?;
        Ok(answers.into_iter().flatten().collect())
    }

    async fn may(&self, question: Question) -> Result<bool, ApiError> {
        let remembered = self.known.answers.lock().get(&question).copied();
        if let Some((is_allowed, _)) = remembered.filter(|(_, asked_at)| asked_at.elapsed() < REMEMBERED_FOR) {
            return Ok(is_allowed);
        }
        let _place = self.rbac.reviews.acquire().await;
        let asked_at = Instant::now();
        let reviews = Api::<SubjectAccessReview>::all(self.rbac.scope.client.clone());
        let answer = call(reviews.create(&PostParams::default(), &self.review(question.clone()))).await?;
        let is_allowed = answer.status.is_some_and(|status| status.allowed);
        self.known.answers.lock().insert(question, (is_allowed, asked_at));
        Ok(is_allowed)
    }

    fn review(&self, (Permission { verb, resource, subresource }, namespace, name): Question) -> SubjectAccessReview {
        let UserInfo { username, uid, groups, extra } = self.known.info.clone();
        let attributes = ResourceAttributes {
            group: Some(GROUP.into()),
            verb: Some(verb.into()),
            resource: Some(resource.into()),
            subresource: subresource.map(String::from),
            namespace: Some(namespace),
            name,
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        SubjectAccessReview { spec, ..SubjectAccessReview::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_accounts_of_one_namespace_wait_in_one_line() {
        assert_eq!(line_of("system:serviceaccount:a:one"), line_of("system:serviceaccount:a:two"));
        assert_ne!(line_of("system:serviceaccount:a:one"), line_of("system:serviceaccount:b:one"));
        assert_ne!(line_of("oidc:one"), line_of("oidc:two"));
    }
}
