//! A disk whose power a test can cut, so that it forgets all that was not synced.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Process, as_root, eventually, output};

/// The image is a sparse file, so it takes only the room that is written to.
const IMAGE_BYTES: u64 = 10 << 30;

/// Mounts the image, gives it to the test's user, prints the process's id, and stays.
///
/// The machine itself keeps its power, so a write is safe once it has reached the image. `nobarrier` therefore loses
/// nothing, and spares the machine's own disk a flush for each sync.
const MOUNT_AND_STAY: &str = r#"mount -t ext4 -o loop,nobarrier,noinit_itable "$0" "$1" && chown "$2:$3" "$1" &&
    exec setpriv --reuid="$2" --regid="$3" --keep-groups sh -c 'echo "mounted $$" && exec sleep infinity'"#;

/// An ext4 image on a loop device. It needs root, or `sudo` with no password.
///
/// It is mounted in a mount namespace of its own, so nothing stays mounted once the test's processes have gone.
pub struct VolatileDisk {
    /// The process that keeps the namespace alive. Others reach the mount through its entry in `/proc`.
    holder: Process,
    /// Has the `image`, its `mount` point, and the link `top` to where others find the mount.
    folder: TempDir,
}

impl VolatileDisk {
    /// Mounts an empty disk.
    pub async fn mount() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let image = folder.path().join("image");
        File::create_new(&image).and_then(|file| file.set_len(IMAGE_BYTES)).expect("an empty image");
        fs::create_dir(folder.path().join("mount")).expect("a mount point");
        let mut format = as_root("mkfs.ext4");
        format.args(["-q", "-m0", "-E", "lazy_itable_init=1,lazy_journal_init=1"]).arg(image);
        output(format).await.success();
        Self { holder: attach(folder.path()).await, folder }
    }

    /// The disk's top folder. The path stays the same after a cut.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("top")
    }

    /// Drops every write that has not reached the image, and mounts it again. Kill the disk's users first.
    pub async fn cut_power(&mut self) {
        let image = self.folder.path().join("image").canonicalize().expect("the image's path");
        let mut shut_down = as_root("python3");
        shut_down.args(["-I", "-c", include_str!("shut_down_image.py")]).arg(&image).arg(self.path());
        output(shut_down).await.success();
        self.holder.kill();
        // While the loop device lives, a mount would get the same file system, still shut down.
        eventually("the image is let go", async || !is_attached(&image)).await;
        self.holder = attach(self.folder.path()).await;
    }
}

/// Mounts the folder's image, and points its link at the mount. Returns the process that holds the mount.
async fn attach(folder: &Path) -> Process {
    let mount_point = folder.join("mount");
    let owner = fs::metadata(folder).expect("the folder's owner");
    let mut command = as_root("unshare");
    command.args(["--mount", "sh", "-c", MOUNT_AND_STAY]).arg(folder.join("image")).arg(&mount_point);
    command.args([owner.uid(), owner.gid()].map(|id| id.to_string()));
    let mut holder = Process::spawn("unshare", command);
    let pid: u32 = eventually("the disk is mounted", async || {
        assert!(holder.is_running(), "cannot mount an ext4 image on a loop device: {}", holder.log());
        holder.log().lines().find_map(|line| line.strip_prefix("mounted ")?.parse().ok())
    })
    .await;
    symlink(format!("/proc/{pid}/root{}", mount_point.display()), folder.join("next")).expect("a link to the mount");
    fs::rename(folder.join("next"), folder.join("top")).expect("the link is replaced");
    holder
}

fn is_attached(image: &Path) -> bool {
    let devices = fs::read_dir("/sys/block").expect("the list of block devices").flatten();
    let mut files = devices.filter_map(|device| fs::read_to_string(device.path().join("loop/backing_file")).ok());
    files.any(|file| Path::new(file.trim_end()) == image)
}
