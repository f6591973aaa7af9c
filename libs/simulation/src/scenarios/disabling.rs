//! A destination stays disabled until someone enables it.

use std::time::Duration;

use serde_json::json;
use waystation_message::ENDPOINT;

use crate::hub::{PodName, Reply, Setup, World};

fn overwrite_report(world: &mut World, value: &'static str) {
    let mut state = world.network.server.stream("KV_WS_state").unwrap().records();
    let is_of_a_worker = |subject: &str| subject.contains(".report.") && !subject.ends_with(ENDPOINT);
    let subject = state.find(|record| is_of_a_worker(&record.subject)).unwrap().subject.to_string();
    drop(state);
    world.network.connect(Duration::ZERO).1.publish(subject.into(), None, None, value.into());
}

#[test]
fn a_report_that_is_lost_or_damaged_does_not_enable_a_destination() {
    for left in ["", "damaged"] {
        let mut world = World::start(&Setup::of(json!({"disableStatuses": [410]})));
        world.receivers.answer(|_| Reply { status: 410, ..Reply::OK });
        world.post_all("a", 1);
        world.poll_until("it is disabled", |world| world.status('a')["state"] == "Disabled");
        world.run_for(Duration::from_secs(3));
        world.receivers.answer(|_| Reply::OK);

        world.kill(PodName::Dispatcher(0));
        overwrite_report(&mut world, left);
        world.run_for(Duration::from_secs(3));
        world.start_pod(PodName::Dispatcher(0));
        world.run_for(Duration::from_secs(30));

        assert_eq!((&world.status('a')["state"], world.receivers.requests()), (&json!("Disabled"), 1), "{left:?}");
        world.act('a', "enable", &json!({}));
        world.run_until("the kept message is delivered", |world| world.audit.delivered('a') == [0]);
    }
}
