//! The node's folder: who the node is, and a folder for each of its jobs.
//!
//! Only a deletion removes a pinned job's state. The folder of a job that the node merely no longer hears of, as after the
//! loss of ZooKeeper's data, is moved to `retired/` when another job needs its name.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use plimsoll_cluster::Job;
use plimsoll_embed::{Error, ErrorKind, Result};
use plimsoll_job::config::{CONFIG_FILE, Config, OWNER_FILE};
use serde::{Deserialize, Serialize};

use crate::files::{self, failed};

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
    clustered: bool,
}

/// Whose a job's folder is.
#[derive(Serialize, Deserialize)]
struct Owner {
    id: String,
    /// Relative to that folder.
    state_dir: PathBuf,
}

pub(crate) struct Folders {
    /// With no link and no `..` in it.
    pub(crate) root: PathBuf,
    /// Held from reading a folder's owner until it is renamed.
    renaming: Mutex<()>,
}

/// They hold passwords and rows.
fn make_private(folder: &Path) -> Result<()> {
    plimsoll_private::create_folder(folder).map_err(|why| failed(folder, why))
}

impl Folders {
    pub(crate) fn new(root: &Path) -> Result<Self> {
        ["service", "jobs"].iter().try_for_each(|name| make_private(&root.join(name)))?;
        let root = root.canonicalize().map_err(|why| failed(root, why))?;
        Ok(Self { root, renaming: Mutex::default() })
    }

    /// The id that the folder was given at its first use.
    pub(crate) fn node_id(&self, clustered: bool) -> Result<String> {
        let path = self.root.join("service/node.json");
        let Some(known) = files::load::<Identity>(&path)? else {
            let identity = Identity { id: format!("{:016x}", crate::random()), clustered };
            return files::save(&path, &identity).map(|()| identity.id);
        };
        if known.clustered != clustered {
            let (was, how) =
                if known.clustered { ("a cluster's node", "with") } else { ("a lone node", "without") };
            return Err(Error::new(
                ErrorKind::Config,
                format!("{} is the folder of {was}", self.root.display()),
            )
            .with_remedy(format_args!("start it {how} --zookeeper, or give another --state-dir")));
        }
        Ok(known.id)
    }

    pub(crate) fn of(&self, name: &str) -> PathBuf {
        self.root.join("jobs").join(name)
    }

    fn retired(&self, name: &str, id: &str) -> PathBuf {
        self.root.join("retired").join(format!("{name}-{id}"))
    }

    /// Moves the folder with this name out of the way, if its owner's id is one that `must_go`.
    fn retire(&self, name: &str, must_go: impl Fn(&str) -> bool) -> Result<()> {
        let _renaming = self.renaming.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = self.of(name);
        let Some(owner) = files::load::<Owner>(&folder.join(OWNER_FILE))?.filter(|owner| must_go(&owner.id))
        else {
            return Ok(());
        };
        make_private(&self.root.join("retired"))?;
        fs::rename(&folder, self.retired(name, &owner.id)).map_err(|why| failed(&folder, why))
    }

    /// Makes the job's folder ready. One that holds the job's store also gets its config, for the commands.
    pub(crate) fn admit(&self, name: &str, job: &Job, config: &Config) -> Result<()> {
        self.retire(name, |id| id != job.id)?;
        let folder = self.of(name);
        if !folder.join(OWNER_FILE).exists() {
            make_private(&folder)?;
            let state_dir =
                config.state_dir.strip_prefix(&folder).map_err(|why| failed(&folder, why))?.to_owned();
            files::save(&folder.join(OWNER_FILE), &Owner { id: job.id.clone(), state_dir })?;
            File::open(self.root.join("jobs"))
                .and_then(|jobs| jobs.sync_all())
                .map_err(|why| failed(&folder, why))?;
        }
        let text = Config::file_text(&job.config);
        if job.pinned && fs::read_to_string(&config.path).ok().as_ref() != Some(&text) {
            files::replace(&config.path, text.as_bytes())?;
        }
        Ok(())
    }

    /// Removes a job's state and config. Its changelog is left in `retired/`.
    pub(crate) fn erase(&self, name: &str, id: &str) -> Result<()> {
        self.retire(name, |owner| owner == id)?;
        let folder = self.retired(name, id);
        let Some(owner) = files::load::<Owner>(&folder.join(OWNER_FILE))? else { return Ok(()) };
        let done = |outcome: io::Result<()>| match outcome {
            Err(why)
                if ![io::ErrorKind::NotFound, io::ErrorKind::DirectoryNotEmpty].contains(&why.kind()) =>
            {
                Err(failed(&folder, why))
            }
            _ => Ok(()),
        };
        done(fs::remove_file(folder.join(CONFIG_FILE)))?;
        done(fs::remove_dir_all(folder.join(owner.state_dir)))?;
        done(fs::remove_file(folder.join(OWNER_FILE)))?;
        done(fs::remove_dir(&folder))
    }
}
