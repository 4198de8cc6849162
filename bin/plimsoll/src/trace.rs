//! `plimsoll trace`.

use std::io::{self, Write};
use std::path::Path;

use indicatif::HumanBytes;
use plimsoll_embed::{Error, ErrorKind, Result, Trace};
use plimsoll_job::config::Config;

pub(crate) fn run(config: &Config, out: &Path, redacts: bool) -> Result<()> {
    let mut trace = Trace::pack(config.recording_dir())?;
    if redacts {
        trace = crate::replay::quietly(|| trace.redacted())?;
    }
    // A slip of the hand must not cost the config or the changelog.
    save(out, trace.as_bytes(), "a trace", b"plimsoll trace\n")?;
    let holds = if redacts {
        "It holds no key and no value."
    } else {
        "It holds keys and may hold values: --redact leaves them out."
    };
    drop(writeln!(
        io::stderr(),
        "wrote {} ({}). {holds}",
        out.display(),
        HumanBytes(trace.as_bytes().len() as u64)
    ));
    Ok(())
}

/// Writes a private file, in place of none but an empty one or one of the same `kind`, which begins with `mark`.
pub(crate) fn save(path: &Path, bytes: &[u8], kind: &str, mark: &[u8]) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        let read = std::fs::File::open(path)
            .and_then(|file| io::copy(&mut io::Read::take(file, mark.len() as u64), &mut start));
        if read.is_err() || !mark.starts_with(&start) {
            return Err(Error::new(
                ErrorKind::Config,
                format!("{} is there already, and is not {kind}", path.display()),
            )
            .with_remedy("name another file, or remove that one"));
        }
        plimsoll_private::close(path);
    }
    let file = plimsoll_private::file_options().write(true).create(true).truncate(true).open(path);
    file.and_then(|mut file| file.write_all(bytes)).map_err(|why| {
        Error::new(ErrorKind::State, format!("cannot write {}: {why}", path.display()))
            .with_remedy("check the path, its permissions and its disk")
    })
}
