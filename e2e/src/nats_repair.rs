//! Repairs a NATS store as the chart does.

use std::path::Path;

use crate::command::waystation_command;
use crate::{Output, output, tool, waystation};

/// Runs the store's repair with these variables. It finds the tests' `nats-server` on its `PATH`.
pub async fn repair_store(store: &Path, variables: &[(&str, &str)]) -> Output {
    let mut command = waystation_command(&waystation());
    command.env("PATH", tool("nats-server").parent().expect("a folder")).envs(variables.iter().copied());
    command.arg("mend-nats-store").arg(store);
    output(command).await
}
