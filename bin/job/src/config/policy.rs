//! What a config that is submitted to the service may reach.

use std::path::{Component, Path, PathBuf};

use plimsoll_embed::{Error, ErrorKind, Result};

use super::secrets::{password_of, variable};
use super::{Config, SinkChoice};

/// The files of the service's own in a job's folder.
pub const CONFIG_FILE: &str = "config.toml";
pub const OWNER_FILE: &str = "job.json";

const PATH_MAX_BYTES: usize = 255;

/// What the operator allows.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The environment variables that may be read.
    pub variables: Vec<String>,
    /// The files, and the folders of files, that may be read. Each is absolute.
    pub files: Vec<PathBuf>,
}

/// Only the path's text is looked at, so a refusal tells nothing of what is there.
fn is_within(path: &Path, folder: &Path) -> bool {
    path.starts_with(folder) && !path.components().any(|part| part == Component::ParentDir)
}

fn refuse(cause: impl std::fmt::Display, remedy: &str) -> Result<()> {
    Err(Error::new(ErrorKind::Config, cause).with_remedy(remedy))
}

impl Policy {
    /// `folder` is the job's own.
    pub(super) fn check(&self, config: &Config, folder: &Path) -> Result<()> {
        config.monitor.check_submitted()?;
        let mut taken = Vec::from([CONFIG_FILE, OWNER_FILE].map(|name| folder.join(name)));
        let (changelog, remote) = match &config.sink {
            SinkChoice::Mirror => (None, None),
            SinkChoice::Jsonl(path) => (Some(("sink.path", path)), None),
            SinkChoice::Remote(remote) => (None, Some(&remote.target)),
        };
        for (key, path) in [("state_dir", &config.state_dir)].into_iter().chain(changelog) {
            if !is_within(path, folder) {
                let remedy = "give a relative path with no `..`, such as \"state\" or \"changes.jsonl\"";
                return refuse(format_args!("{key} is outside the job's own folder"), remedy);
            }
            let text = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
            if text.len() > PATH_MAX_BYTES || text.contains(char::is_control) {
                let remedy = "give a plain name, such as \"state\" or \"changes.jsonl\"";
                return refuse(
                    format_args!("{key} has a control character, or over {PATH_MAX_BYTES} bytes"),
                    remedy,
                );
            }
            if taken.iter().any(|other| other.starts_with(path) || path.starts_with(other)) {
                let remedy = "give state_dir and sink.path names of their own, such as \"state\" and \"changes.jsonl\"";
                return refuse(format_args!("{key} overlaps another of the job's files"), remedy);
            }
            taken.push(path.clone());
        }
        // Some Redis clients take a lone user for the password, and a user is not masked.
        if config.sink_kind == "redis"
            && remote.is_some_and(|to| to.url.contains('@') && password_of(&to.url).is_none())
        {
            return refuse(
                "sink.url has a user and no password",
                "write redis://:PASSWORD@host, or redis://USER:@host",
            );
        }
        let sides = [("source", &config.source.url, &config.source.tls)];
        for (side, url, tls) in sides.into_iter().chain(remote.map(|to| ("sink", &to.url, &to.tls))) {
            let secret =
                if variable(url).is_some() { url } else { password_of(url).map_or("", |range| &url[range]) };
            self.check_variables(&format!("{side}.url"), url, secret)?;
            let Some(tls) = tls else { continue };
            let mut files = tls.ca.iter().chain(tls.client.iter().flat_map(|(cert, key)| [cert, key]));
            if !files.all(|file| self.files.iter().any(|allowed| is_within(file, allowed))) {
                let remedy = "give an absolute path that `plimsoll serve --allow-files` covers";
                return refuse(
                    format_args!("{side}.tls names a file that the operator has not allowed"),
                    remedy,
                );
            }
        }
        self.check_variables("mask_key", &config.columns.mask_key, &config.columns.mask_key)
    }

    /// A variable may stand only for the whole of `secret`, since messages show the other parts of `text`.
    fn check_variables(&self, key: &str, text: &str, secret: &str) -> Result<()> {
        let name = variable(secret);
        if text.matches("${").count() > usize::from(name.is_some()) {
            let remedy = "use ${NAME} for a whole password, a whole URL or the whole mask_key";
            return refuse(format_args!("{key} has a variable where the service takes none"), remedy);
        }
        match name.filter(|name| !self.variables.iter().any(|allowed| allowed == name)) {
            Some(name) => refuse(
                format_args!(
                    "{key} reads the environment variable {name}, which the operator has not allowed"
                ),
                "name it in `plimsoll serve --allow-env`",
            ),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn submit(top: &str, url: &str, more: &str) -> Result<Config> {
        let policy = Policy { variables: vec!["OK".to_owned()], files: vec!["/allowed".into()] };
        let text = format!("{top}\n[source]\nurl = '{url}'\ntables = ['a.*']\n{more}");
        Config::submitted(&text, Path::new("/node/jobs/a"), &policy)
    }

    const URL: &str = "mysql://cdc:secret@localhost";

    #[test]
    fn a_job_writes_only_in_its_own_folder() {
        assert_eq!(submit("", URL, "").unwrap().state_dir, Path::new("/node/jobs/a/state"));
        for path in ["out/x", "./x", "/node/jobs/a/x"] {
            submit("", URL, &format!("[sink]\nkind = 'jsonl'\npath = '{path}'")).unwrap();
            submit(&format!("state_dir = '{path}'"), URL, "").unwrap();
        }
        for path in [
            "../b/x",
            "x/../../b",
            "/node/jobs/ab",
            "/x",
            ".",
            "./",
            "config.toml",
            "job.json/x",
            &"x".repeat(256),
        ] {
            submit("", URL, &format!("[sink]\nkind = 'jsonl'\npath = '{path}'")).unwrap_err();
            submit(&format!("state_dir = '{path}'"), URL, "").unwrap_err();
        }
        submit("", URL, "[sink]\nkind = 'jsonl'\npath = 'state/lock'").unwrap_err();
    }

    #[test]
    fn a_job_reads_only_what_is_allowed() {
        submit("", URL, "tls = { ca = '/allowed/ca.pem' }").unwrap();
        for files in
            ["ca = '/allowed/../x'", "ca = 'x'", "ca = '/allowed2'", "cert = '/allowed/c', key = '/k'"]
        {
            assert!(
                submit("", URL, &format!("tls = {{ {files} }}")).unwrap_err().cause().contains("not allowed")
            );
        }
        for url in ["${OK}", "mysql://cdc:${OK}@localhost"] {
            submit("", url, "[columns]\nmask_key = '${OK}'").unwrap();
            assert!(submit("", &url.replace("OK", "NO"), "").unwrap_err().cause().contains("NO"));
        }
        for url in
            ["mysql://${OK}@localhost", "mysql://cdc:${OK}@${OK}", "mysql://cdc:x${OK}@h", "${OK}${NO}"]
        {
            assert!(submit("", url, "").unwrap_err().cause().contains("takes none"), "{url}");
        }
        submit("", URL, "[columns]\nmask_key = '${NO}'").unwrap_err();
    }
}
