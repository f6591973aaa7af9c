//! A starting NATS server can say that a stream does not exist, and nothing may be concluded from that.

use std::time::Duration;

use serde_json::json;
use waystation_message::Queue;

use crate::hub::{Reply, Setup, World};

fn deny_for_a_while(world: &mut World, queue: Queue) {
    let name = world.stream('a', queue).unwrap().name().to_owned();
    world.network.server.deny(&name, Duration::from_secs(15));
    world.run_for(Duration::from_secs(20));
}

#[test]
fn a_deleted_destination_whose_queue_is_denied_has_not_drained() {
    let destinations = vec![('a', json!({"offlineRetry": "1s"})), ('b', json!({}))];
    let setup = Setup { destinations, ..Setup::of(json!({})) };
    let mut world = World::start(&setup);
    world.receivers.answer(|_| Reply { status: 503, ..Reply::OK });
    world.post_all("a", 3);
    world.write_manifests(&Setup { destinations: setup.destinations[1..].into(), ..setup });
    world.poll_until("it is draining", |world| world.status('a')["reason"] == "Draining");

    deny_for_a_while(&mut world, Queue::Queue);

    world.receivers.answer(|_| Reply::OK);
    world.run_until("its backlog is delivered", |world| world.audit.delivered('a').len() == 3);
}

#[test]
fn a_key_stays_blocked_while_its_retry_queue_is_denied() {
    let mut world =
        World::start(&Setup::of(json!({"ordering": {}})).with(json!({"dispatcher": {"scanInterval": "1s"}})));
    world.receivers.answer(|request| Reply { status: if request.copy.number == 0 { 422 } else { 200 }, ..Reply::OK });
    world.post_all("a", 1);
    world.wait_for_queues('a', [0, 1, 0]);
    let name = world.stream('a', Queue::Retry).unwrap().name().to_owned();
    world.network.server.deny(&name, Duration::from_secs(15));
    world.run_for(Duration::from_secs(5));

    world.post_all("a", 1);
    world.run_for(Duration::from_secs(20));

    world.wait_for_queues('a', [0, 2, 0]);
    assert_eq!(world.receivers.requests(), 1);
}
