//! A small disk that a test can fill.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Process, eventually, tool};

/// A tmpfs of a fixed size. It is mounted in a user namespace of its own, so it needs no root and leaves nothing behind.
pub struct SmallDisk {
    /// The process that keeps the namespace alive. Others reach the mount through its entry in `/proc`.
    holder: Process,
    mount_point: TempDir,
}

impl SmallDisk {
    /// Mounts an empty disk of this many mebibytes.
    pub async fn mount(mebibytes: u32) -> Self {
        let mount_point = TempDir::new().expect("a temporary folder");
        let script = format!("mount -t tmpfs -o size={mebibytes}m none \"$0\" && echo mounted && exec sleep 3600");
        let mut command = Command::new(tool("unshare"));
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(mount_point.path());
        let mut holder = Process::spawn("unshare", command);
        eventually("the disk is mounted", async || {
            assert!(holder.is_running(), "cannot mount a tmpfs in a user namespace: {}", holder.log());
            holder.log().lines().any(|line| line == "mounted")
        })
        .await;
        Self { holder, mount_point }
    }

    /// The disk's top folder.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.pid(), self.mount_point.path().display()).into()
    }

    /// Takes up all the free space.
    pub fn fill(&self) {
        let mut ballast = File::create(self.path().join("ballast")).expect("a file on the disk");
        let error = io::copy(&mut io::repeat(0), &mut ballast).expect_err("the disk has an end");
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    /// Gives back this many mebibytes of what [`Self::fill`] took.
    pub fn free(&self, mebibytes: u64) {
        let path = self.path().join("ballast");
        let length = fs::metadata(&path).expect("a disk that was filled").len();
        let ballast = File::options().write(true).open(path).expect("the ballast opens");
        ballast.set_len(length.saturating_sub(mebibytes << 20)).expect("the ballast shrinks");
    }
}
