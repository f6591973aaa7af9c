//! Who may call the admin API.
//!
//! There are two ways in:
//!
//! - **Loopback** has no login, and gives every right. In a cluster it takes a port-forward, which Kubernetes RBAC
//!   guards. On a machine, it answers only the user who runs the hub, and root.
//! - **The Service `waystation-admin`** takes a login or a ServiceAccount token. Kubernetes RBAC then decides.
//!
//! [`need_of`] says what each route needs, and [`authorize`] checks that before any route runs.
//!
//! | File | Job |
//! |---|---|
//! | `loopback`, `local_user` | Keeping web pages and other users away from loopback |
//! | `sign_in` | Serving signed-in callers |
//! | `logins`, `policy` | Finding out who calls, and whether a login can be trusted |
//! | `rbac`, `grants` | Asking Kubernetes for a user's rights, and what those come to |
//! | `limits` | Keeping one team from starving another |
//! | `caller`, `me` | What the routes know of their caller, and what callers may know of themselves |

mod caller;
mod grants;
mod limits;
mod local_user;
mod logins;
mod loopback;
mod me;
mod policy;
mod rbac;
mod sign_in;

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, RawPathParams, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use tokio::time::{Instant, timeout};
use waystation_api::{Permission, Right, Route};
use waystation_operator::Hub;

pub(crate) use self::caller::{Caller, Identity};
pub(crate) use self::grants::Reach;
use self::limits::{Places, hold_until_sent};
pub use self::local_user::is_owner_or_root;
pub use self::loopback::Callers;
pub(crate) use self::loopback::guard;
pub(crate) use self::me::me;
use self::rbac::User;
pub(crate) use self::sign_in::SignIn;
use crate::error::ApiError;
use crate::subject::Subject;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// The login and the rights are checked again if a call has waited this long for its place and its body.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

/// What a caller needs for a route.
#[derive(Clone, Copy)]
enum Need {
    /// Only to have signed in.
    Nothing,
    /// One of these rights for anything. The answer has only what the caller has them for.
    Somewhere(&'static [Right]),
    /// This right for the destination in the path.
    OnDestination(Right),
    /// The right to operate the whole hub.
    Operate,
}

fn need_of(route: Route) -> Need {
    match route {
        Route::Me => Need::Nothing,
        // Whoever may read a destination's messages can count them too, and read their last answers.
        Route::Status | Route::Chart | Route::Rates | Route::History => {
            Need::Somewhere(&[Right::Status, Right::Messages])
        }
        Route::Explain => Need::Somewhere(&[Right::Status]),
        Route::Search | Route::Story | Route::Content => Need::Somewhere(&[Right::Messages]),
        Route::Destination => Need::OnDestination(Right::Status),
        Route::Messages | Route::Message => Need::OnDestination(Right::Messages),
        Route::Retry | Route::RetryMessages => Need::OnDestination(Right::Retry),
        Route::Ping => Need::OnDestination(Right::Ping),
        Route::Enable => Need::OnDestination(Right::Enable),
        Route::Replay => Need::OnDestination(Right::Replay),
        Route::Cancel => Need::OnDestination(Right::Cancel),
        Route::Purge => Need::OnDestination(Right::Purge),
        Route::Resend => Need::OnDestination(Right::Resend),
        Route::Catalog | Route::Backup | Route::RestoreProgress | Route::Restore | Route::ForgetRestore => {
            Need::Operate
        }
    }
}

/// Refuses a call unless its caller has what the route needs. Otherwise it hands the route a [`Caller`].
pub(crate) async fn authorize(
    State((hub, route)): State<(Arc<Hub>, Route)>,
    Extension(identity): Extension<Identity>,
    path: RawPathParams,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (user, logins) = match identity {
        Identity::SignedIn(user, logins) => (user, logins),
        Identity::Owner(name) => {
            DefaultBodyLimit::max(body_limit(route, true)).apply(&mut request);
            request.extensions_mut().insert(Caller::owner(name));
            return Ok(next.run(request).await);
        }
    };
    let id = path.iter().find(|(name, _)| *name == "id").map_or("", |(_, id)| id);
    let (mut caller, is_owner) = check_rights(&hub, &user, route, id).await?;
    let checked_at = Instant::now();
    let places = if is_owner { Places::default() } else { user.limits().admit(caller.reach.team(), route).await? };
    let mut request = read_whole(request, body_limit(route, is_owner)).await?;
    // A caller can choose when their body ends, and so could keep a login or a right past its end.
    if checked_at.elapsed() > RECHECK_AFTER {
        logins.authenticate(request.headers()).await?;
        (caller, _) = check_rights(&hub, &user, route, id).await?;
    }
    request.extensions_mut().insert(Caller { _places: places.clone(), ..caller });
    Ok(hold_until_sent(next.run(request).await, places))
}

fn body_limit(route: Route, is_owner: bool) -> usize {
    match route {
        // This call needs no right and takes no place, so nothing else limits how many there are.
        Route::Me => 1 << 10,
        // Only an owner's request has room for the largest message that a hub accepts, in base64 too.
        Route::Explain | Route::Restore if is_owner => 48 << 20,
        _ => 2 << 20,
    }
}

async fn read_whole(mut request: Request, limit: usize) -> Result<Request, ApiError> {
    DefaultBodyLimit::max(limit).apply(&mut request);
    let (head, body) = request.into_parts();
    let reading = timeout(BODY_TIMEOUT, Bytes::from_request(Request::from_parts(head.clone(), body), &()));
    let body = reading.await.or(Err(ApiError::new(408, "the request's body has not come in time")))?;
    let body = body.map_err(|refusal| ApiError::new(refusal.status().as_u16(), refusal.body_text()))?;
    Ok(Request::from_parts(head, body.into()))
}

/// The caller, and whether they may operate the whole hub.
async fn check_rights(hub: &Hub, user: &User, route: Route, id: &str) -> Result<(Caller, bool), ApiError> {
    let _turn = user.wait_for_turn().await?;
    let mut caller = Caller::owner(user.name());
    caller.reach = match need_of(route) {
        Need::Nothing => Reach::nothing(),
        Need::Somewhere(rights) => reach_of_any(user, rights).await?,
        Need::OnDestination(right) => reach_of_one(hub, user, right, id).await?,
        Need::Operate if user.may_on_hub(Permission::OPERATE).await? => Reach::Everything,
        Need::Operate => return Err(forbidden(user, &user.in_hubs_namespace(Permission::OPERATE))),
    };
    // A dry run that chooses messages by their content would tell of that content.
    if matches!(route, Route::Replay | Route::Resend) {
        caller.refusal_to_read = reach_of_one(hub, user, Right::Messages, id).await.err();
    }
    Ok((caller, user.may_on_hub(Permission::OPERATE).await?))
}

async fn reach_of_any(user: &User, rights: &[Right]) -> Result<Reach, ApiError> {
    for right in rights {
        if user.may_on_hub(right.on_hub()).await? {
            return Ok(Reach::Everything);
        }
    }
    let mut grants = grants::Grants::default();
    for &right in rights {
        grants.add(user.grants(right).await?);
    }
    if grants.is_empty() {
        return Err(forbidden(user, &either_way(user, rights[0], "a namespace that the hub watches")));
    }
    Ok(Reach::Only(Arc::new(grants)))
}

async fn reach_of_one(hub: &Hub, user: &User, right: Right, id: &str) -> Result<Reach, ApiError> {
    if user.may_on_hub(right.on_hub()).await? {
        return Ok(Reach::Everything);
    }
    let subject = match Subject::find(hub, id).await {
        Err(ApiError { status: 404, .. }) => None,
        found => Some(found?),
    };
    if let Some((namespace, name)) = subject.as_ref().and_then(Subject::resource)
        && user.may_on_destination(right, namespace, name).await?
    {
        return Ok(Reach::one(namespace, name));
    }
    // An id that is another team's gets the same answer as one that is nobody's.
    let rights = either_way(user, right, "the Destination's namespace");
    Err(forbidden(user, &format!("{rights}; or else no destination has this id")))
}

/// The two permissions that give a right.
fn either_way(user: &User, right: Right, place: &str) -> String {
    format!("{} in {place}, or {}", right.on_destination(), user.in_hubs_namespace(right.on_hub()))
}

fn forbidden(user: &User, missing: &str) -> ApiError {
    ApiError::new(403, format!("{} lacks the right {missing}", user.name()))
}
