//! Where the binary under test, earlier releases and the real parts are.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

/// Where `scripts/released.sh` puts release 0.2.0. The folder is named for the release's commit.
const PREVIOUS_RELEASE: &str = ".tools/released/e651c64";
/// The same for release 0.1.0.
const FIRST_RELEASE: &str = ".tools/released/688b0e3";

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the workspace")
}

/// The binary under test: `WAYSTATION_BIN`, or the one that was built with this executable's profile.
pub fn waystation() -> PathBuf {
    static BUILT: LazyLock<Result<PathBuf, String>> = LazyLock::new(built_waystation);
    match env::var_os("WAYSTATION_BIN") {
        Some(path) => std::path::absolute(path).expect("WAYSTATION_BIN is a path"),
        None => BUILT.clone().unwrap_or_else(|cause| panic!("{cause}: run `make build`, or set WAYSTATION_BIN")),
    }
}

fn built_waystation() -> Result<PathBuf, String> {
    let executable = env::current_exe().expect("the path of this executable");
    // A program is beside the binary, and a test is one folder below it, in `deps`.
    let folders = executable.ancestors().skip(1).take(2);
    let binary = folders.map(|folder| folder.join("waystation")).find(|path| path.is_file());
    let binary = binary.ok_or("the waystation binary is missing")?;
    check_fresh(&binary)?;
    Ok(binary)
}

/// Fails if a source has changed since `binary` was built. `cargo test` does not build another package's binary.
fn check_fresh(binary: &Path) -> Result<(), String> {
    // Cargo lists the sources beside the binary, as a rule for make.
    let rule = fs::read_to_string(binary.with_extension("d")).unwrap_or_default();
    let (_, sources) = rule.split_once(": ").ok_or("the waystation binary has no list of its sources")?;
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let built_at = modified(binary);
    // A space in a path has a backslash before it.
    for source in sources.replace("\\ ", "\0").split_whitespace().map(|source| source.replace('\0', " ")) {
        let changed_at = modified(Path::new(&source));
        if changed_at.is_none() || changed_at > built_at {
            return Err(format!("the waystation binary is stale, since {source} has changed"));
        }
    }
    Ok(())
}

/// The binary of the previous release, which a rolling upgrade starts from.
pub fn released_waystation() -> PathBuf {
    released(PREVIOUS_RELEASE, "waystation")
}

/// Where `scripts/released.sh --release` puts the optimised binary of the previous release. It may not be there yet.
pub fn optimised_release() -> PathBuf {
    repository().join(PREVIOUS_RELEASE).join("release/waystation")
}

/// The folder of the previous release's Helm chart.
pub fn released_chart() -> PathBuf {
    released(PREVIOUS_RELEASE, "chart")
}

/// The binary of the first release. What it stored must still open, but it cannot run beside the binary under test.
pub fn first_release() -> PathBuf {
    released(FIRST_RELEASE, "waystation")
}

fn released(folder: &str, name: &str) -> PathBuf {
    let path = repository().join(folder).join(name);
    assert!(path.exists(), "{} is missing: run `scripts/released.sh`", path.display());
    path
}

/// A program or a library from `.tools/bin`, or else from `PATH`.
pub fn tool(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    std::iter::once(repository().join(".tools/bin"))
        .chain(env::split_paths(&path))
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is missing: run `scripts/tools.sh {name}`"))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_binary_is_stale_once_a_source_is_newer_or_gone() {
        let folder = tempfile::tempdir().unwrap();
        let [binary, first, second] = ["waystation", "main.rs", "with space.rs"].map(|name| folder.path().join(name));
        let touch = |path: &Path, seconds| {
            fs::File::create(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        };
        touch(&first, 1);
        touch(&second, 1);
        touch(&binary, 2);
        assert!(check_fresh(&binary).unwrap_err().contains("no list"));

        let paths = [&binary, &first, &second].map(|path| path.display().to_string().replace(' ', "\\ "));
        fs::write(binary.with_extension("d"), format!("{}: {} {}\n", paths[0], paths[1], paths[2])).unwrap();
        assert_eq!(check_fresh(&binary), Ok(()));

        touch(&second, 3);
        assert!(check_fresh(&binary).unwrap_err().contains("with space.rs"));
        fs::remove_file(&first).unwrap();
        assert!(check_fresh(&binary).unwrap_err().contains("main.rs"));
    }
}
