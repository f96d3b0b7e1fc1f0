//! Leaves root behind. A container can be given capabilities and host directories only as root.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::path::Path;

use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid};

/// For NUMA placement, which seccomp profiles tie to it, and for mapping DSA portals.
const KEPT: CapabilitySet = CapabilitySet::SYS_NICE.union(CapabilitySet::SYS_RAWIO);
const NEEDED: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP);

/// Gives each directory to `user` and root's group, with its mode, and becomes `user` for good.
/// Capabilities belong to threads, so call this before there is a second one.
pub fn become_user(user: u32, directories: &[(&Path, u32)]) -> Result<(), String> {
    let held = thread::capabilities(None).map_err(|error| error.to_string())?;
    if !held.effective.contains(NEEDED) {
        return Err(
            "--user needs root, with the capabilities CHOWN, SETUID, SETGID and SETPCAP".into(),
        );
    }
    let failed = |path: &Path, error| format!("cannot take over {}: {error}", path.display());
    for &(path, _) in directories {
        fs::create_dir_all(path)
            .and_then(|()| check_ours(path, user))
            .and_then(|()| chown(path, Some(user), Some(0)))
            .map_err(|error| failed(path, error))?;
    }
    switch(user, held.permitted & KEPT)
        .map_err(|error| format!("cannot become uid {user}: {error}"))?;
    directories.iter().try_for_each(|&(path, mode)| {
        fs::set_permissions(path, Permissions::from_mode(mode)).map_err(|error| failed(path, error))
    })
}

/// A socket placed directly in `/run` must not cost the host that directory.
fn check_ours(directory: &Path, user: u32) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let file = entry.metadata()?;
        if file.uid() != user && !file.file_type().is_socket() {
            return Err(io::Error::other(format!(
                "it holds {:?} of uid {}; give the sidecar a directory of its own",
                entry.file_name(),
                file.uid()
            )));
        }
    }
    Ok(())
}

fn switch(user: u32, kept: CapabilitySet) -> rustix::io::Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        // The kernel refuses to speak of those that it does not have.
        if !kept.contains(capability)
            && thread::capability_is_in_bounding_set(capability) == Ok(true)
        {
            thread::remove_capability_from_bounding_set(capability)?;
        }
    }
    let (uid, gid) = (Uid::from_raw(user), Gid::from_raw(user));
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, sets)?;
    thread::set_no_new_privs(true)
}
