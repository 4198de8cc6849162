//! Keeps rows and secrets from other users of the machine, whatever the umask is. The crate is no API.
//!
//! What every user can reach is taken for the work of a default umask. What only a group can reach was shared on purpose.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

/// Makes a folder that only its owner can enter, and any parents that it lacks. One that exists is left as it is.
pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options that give a new file to its owner alone. One that exists keeps its mode.
pub fn file_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Creates or replaces a file durably and in one step: after a crash it holds the old contents or all that `write` wrote.
///
/// Only its owner can read the new file, unless `write` changes its mode.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    write(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    let file = draft.persist(&path)?;
    File::open(folder)?.sync_all()?;
    Ok(file)
}

/// Whether every user has some right to it.
pub fn is_open(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.mode() & OTHERS != 0)
}

/// Whether its group has rights that others lack, and will keep them when it is closed.
pub fn is_shared(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| closed_mode(path, &found) & GROUP != 0)
}

fn closed_mode(path: &Path, found: &Metadata) -> u32 {
    // With an access control list, the group's bits are the limit for all that it names.
    let has_list = || rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0][..]).is_ok();
    let is_chosen =
        found.mode() & OTHERS == 0 || found.gid() != rustix::process::getegid().as_raw() || has_list();
    found.mode() & 0o7777 & !(if is_chosen { OTHERS } else { GROUP | OTHERS })
}

/// Closes a file or a folder that [is open](is_open). A group that it was given keeps its rights.
///
/// A failure is only logged, since a volume may belong to another user, or have no modes.
pub fn close(path: &Path) {
    let Some(found) = fs::metadata(path).ok().filter(|found| found.mode() & OTHERS != 0) else { return };
    if let Err(why) = fs::set_permissions(path, Permissions::from_mode(closed_mode(path, &found))) {
        tracing::warn!("every user can read {}, and its mode cannot be changed: {why}", path.display());
    }
}

/// The same, with all that it holds. No link inside it is followed.
pub fn close_all(path: &Path) {
    if is_open(path) {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries.filter(|entry| !entry.path().is_symlink()).for_each(|entry| close_all(&entry.path()));
        close(path);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_is_replaced_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let fail = |file: &mut File| file.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into()));
        assert_eq!(replace_file(&path, fail).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        replace_file(&path, |file| file.write_all(b"new")).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn only_what_every_user_can_reach_is_closed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (before, after) in [(0o644, 0o600), (0o666, 0o600), (0o640, 0o640), (0o400, 0o400)] {
            fs::set_permissions(&file, Permissions::from_mode(before)).unwrap();
            assert_eq!(is_shared(file.path()), after == 0o640);
            close(file.path());
            assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, after);
        }
    }

    #[test]
    fn a_link_does_not_lead_out_of_a_folder_that_is_closed() {
        let [folder, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(&outside, folder.path().join("link")).unwrap();
        for path in [&folder, &outside] {
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
        close_all(folder.path());
        assert_eq!([&folder, &outside].map(|path| is_open(path.path())), [false, true]);
    }
}
