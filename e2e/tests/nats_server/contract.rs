//! A real server gives the answers that the simulation's fake JetStream is held to.

use waystation_e2e::Nats;
use waystation_jetstream::Transport;
use waystation_simulation::contract::Client;

async fn check(nats: Nats, case: impl AsyncFnOnce(&Client)) {
    let transport = Transport::Nats(nats.jetstream().await.client);
    case(&Client::new(transport, nats.nodes.len())).await;
}

mod on_one_server {
    async fn check(case: impl AsyncFnOnce(&super::Client)) {
        super::check(super::Nats::start().await, case).await;
    }

    waystation_simulation::contract_tests!(
        #[tokio::test]
        check
    );
}

mod on_three_servers {
    async fn check(case: impl AsyncFnOnce(&super::Client)) {
        super::check(super::Nats::cluster().await, case).await;
    }

    waystation_simulation::contract_tests!(
        #[tokio::test]
        check
    );
}
