//! Answers the dispatchers' requests for ServiceAccounts' tokens.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Api, PostParams};
use tokio::time::sleep;
use waystation_cluster::account_token::{self, AccountToken};

use super::scope::{AT_ONCE, Scope};
use crate::api_call::call;
use crate::hub::{Hub, TokenUser};
use crate::keys::Keys;

const LIFETIME: Duration = Duration::from_hours(1);
/// The shortest that the API server grants.
const SHORTEST_LIFETIME: Duration = Duration::from_mins(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Never returns. Only the leader runs it, since only the leader knows which config is in force.
pub(super) async fn serve(hub: &Hub, keys: &Keys, scope: &Scope) {
    let answer = async |request: async_nats::Message| {
        let user = str::from_utf8(&request.payload).ok().and_then(|hash| hub.token_users.lock().get(hash).cloned());
        let granted = match &user {
            Some(user) => grant(scope, user).await.map(|token| (&user.config, token)),
            None => Err("the operator has not put the destination's account in force".into()),
        };
        if let Some(reply) = request.reply {
            hub.nats.tell(reply, account_token::answer(&keys.dispatcher, granted)).await;
        }
    };
    loop {
        if let Ok(requests) = hub.nats.subscribe(account_token::subject(&hub.nats)).await {
            requests.for_each_concurrent(AT_ONCE, &answer).await;
        }
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

async fn grant(scope: &Scope, TokenUser { namespace, config }: &TokenUser) -> Result<AccountToken, String> {
    let account = config.account().ok_or("the destination has no account")?;
    if *namespace == scope.namespace && scope.own_accounts.contains(&account.name) {
        return Err(format!("{} is the hub's own account, which it never lends", account.name));
    }
    let accounts = Api::<ServiceAccount>::namespaced(scope.client.clone(), namespace);
    let request = async |audiences: Vec<String>, lifetime: Duration| {
        let expiration_seconds = Some(lifetime.as_secs().cast_signed());
        let spec = TokenRequestSpec { audiences, expiration_seconds, ..Default::default() };
        let request = TokenRequest { spec, ..Default::default() };
        let granted = call(accounts.create_token_request(&account.name, &PostParams::default(), &request)).await;
        granted.map_err(|error| error.to_string())
    };
    // The API server tells its own audiences only by filling them in. That token is thrown away.
    let of_api_server = request(Vec::new(), SHORTEST_LIFETIME).await?.spec.audiences;
    if of_api_server.is_empty() || of_api_server.contains(&account.audience) {
        return Err(format!("the API server itself would take a token for the audience {:?}", account.audience));
    }
    let TokenRequest { spec, status, .. } = request(vec![account.audience.clone()], LIFETIME).await?;
    let lifetime =
        spec.expiration_seconds.map_or(SHORTEST_LIFETIME, |seconds| Duration::from_secs(seconds.unsigned_abs()));
    Ok(AccountToken { text: status.ok_or("the API server has given no token")?.token, lifetime })
}
