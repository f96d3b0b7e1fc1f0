//! Claims a socket path: refuses a live socket, replaces a stale one, and cleans up after itself.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Who may reach a socket through the file system. The peer's uid is checked as well.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Owner,
    Everyone,
}

/// Removes the socket's file when dropped.
pub struct Claim {
    path: PathBuf,
    inode: u64,
}

impl Drop for Claim {
    fn drop(&mut self) {
        // A successor may have replaced it.
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Listens at `path`, without blocking.
pub fn listen(path: &Path, kind: SocketType, who: Audience) -> Result<(OwnedFd, Claim), String> {
    let shown = path.display();
    let failed = |error: std::io::Error| format!("cannot listen on {shown}: {error}");
    let address = SocketAddrUnix::new(path).map_err(|_| {
        format!("{shown} is too long for a Unix socket; choose a path under 108 bytes")
    })?;
    let (directory_mode, mode) = match who {
        Audience::Owner => (0o700, 0o600),
        Audience::Everyone => (0o755, 0o666),
    };

    let directory = path
        .parent()
        .filter(|p| !p.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    DirBuilder::new()
        .recursive(true)
        .mode(directory_mode)
        .create(directory)
        .map_err(failed)?;
    let owner = fs::metadata(directory).map_err(failed)?.uid();
    if owner != 0 && owner != rustix::process::geteuid().as_raw() {
        return Err(format!(
            "{} belongs to uid {owner}, who could replace the socket; choose a directory of your own",
            directory.display()
        ));
    }
    let _turn = take_turn(directory);

    let open = || {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        net::socket_with(AddressFamily::UNIX, kind, flags, None).map_err(|e| failed(e.into()))
    };
    if let Ok(file) = fs::symlink_metadata(path) {
        if !file.file_type().is_socket() {
            return Err(format!(
                "{shown} exists and is not a socket; choose another path"
            ));
        }
        match net::connect(open()?, &address) {
            Err(Errno::CONNREFUSED) => fs::remove_file(path).map_err(failed)?,
            Ok(()) | Err(Errno::AGAIN | Errno::PROTOTYPE) => {
                return Err(format!(
                    "another sidecar is already listening on {shown}; stop it, or choose another path"
                ));
            }
            Err(error) => return Err(failed(error.into())),
        }
    }

    let socket = open()?;
    net::bind(&socket, &address).map_err(|error| failed(error.into()))?;
    let inode = fs::symlink_metadata(path).map_err(failed)?.ino();
    let claim = Claim {
        path: path.to_owned(),
        inode,
    };
    fs::set_permissions(path, Permissions::from_mode(mode)).map_err(failed)?;
    net::listen(&socket, 1024).map_err(|error| failed(error.into()))?;
    Ok((socket, claim))
}

/// Keeps two sidecars that start together from each taking the other's new socket for a stale one.
/// Gives up after a second: whoever can read the directory can hold its lock.
fn take_turn(directory: &Path) -> Option<File> {
    let lock = File::open(directory).ok()?;
    for _ in 0..200 {
        if lock.try_lock().is_ok() {
            return Some(lock);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    None
}
