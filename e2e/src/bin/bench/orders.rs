//! The bodies that the benchmark posts: orders in JSON, no two alike.

use serde_json::{Value, json};

/// The bodies take at least this much together, so that no pack holds one twice.
const BYTES_IN_ALL: usize = 2 << 20;
const WORDS: [&str; 16] = [
    "blue", "steel", "large", "cotton", "lamp", "chair", "cable", "spare", "kit", "outdoor", "glass", "mini", "filter",
    "oak", "travel", "set",
];

/// Different bodies of exactly `bytes` each. They are the same in every run.
pub fn orders(bytes: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    Vec::from_iter((0..BYTES_IN_ALL / bytes).map(|_| order(&mut random, bytes)))
}

fn order(random: &mut fastrand::Rng, bytes: usize) -> String {
    let id = format!("{:032x}", random.u128(..));
    let mut order = json!({"kind": "order", "id": id, "customer": random.u32(..1_000_000), "items": [], "note": ""});
    let mut room = bytes - order.to_string().len();
    let mut items = Vec::new();
    loop {
        let item = item(random);
        let Some(left) = room.checked_sub(item.to_string().len() + usize::from(!items.is_empty())) else { break };
        room = left;
        items.push(item);
    }
    order["items"] = items.into();
    order["note"] = words(random, room)[..room].into();
    order.to_string()
}

fn item(random: &mut fastrand::Rng) -> Value {
    let price = f64::from(random.u16(..)) / 100.0;
    json!({"sku": format!("{:08x}", random.u32(..)), "name": words(random, 3), "count": random.u8(1..10), "price": price})
}

fn words(random: &mut fastrand::Rng, count: usize) -> String {
    Vec::from_iter((0..count).map(|_| WORDS[random.usize(..WORDS.len())])).join(" ")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_bodies_differ_and_are_json_of_exactly_the_size_asked_for() {
        for bytes in [1024, 65_536] {
            let bodies = orders(bytes);
            assert_eq!(HashSet::<_>::from_iter(&bodies).len(), bodies.len());
            for body in bodies {
                assert_eq!(body.len(), bytes);
                assert_eq!(serde_json::from_str::<Value>(&body).unwrap()["kind"], "order");
            }
        }
    }
}
