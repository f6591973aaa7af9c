//! Where the binary under test and the real parts are.

use std::env;
use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the workspace")
}

/// The binary under test: `WAYSTATION_BIN`, or the one that was built with this executable's profile.
pub fn waystation() -> PathBuf {
    if let Some(path) = env::var_os("WAYSTATION_BIN") {
        return std::path::absolute(path).expect("WAYSTATION_BIN is a path");
    }
    let executable = env::current_exe().expect("the path of this executable");
    (executable.ancestors().skip(1).take(2))
        .map(|folder| folder.join("waystation"))
        .find(|path| path.is_file())
        .expect("the waystation binary is missing: run `make build`, or set WAYSTATION_BIN")
}

/// A program from `.tools/bin`, or else from `PATH`.
pub fn tool(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    std::iter::once(repository().join(".tools/bin"))
        .chain(env::split_paths(&path))
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is missing: run `scripts/tools.sh {name}`"))
}
