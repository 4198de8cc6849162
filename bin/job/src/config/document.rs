//! Turns a config's text into a [`Config`], with the line of any error.

use std::num::NonZeroU64;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_embed::{
    Columns, Error, ErrorKind, Job, OnSchemaChange, Recording, Result, Settings, Start, Tls,
};
use plimsoll_kit::{Existing, Glob};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::file::{self, File, RowsChoice, SchemaChoice, SinkKind};
use super::{Config, RECORDING, STATE_DIR, SinkChoice, sink};
use crate::variables;

const SECTIONS: [&str; 7] = ["source", "sink", "snapshot", "columns", "recorder", "monitor", "tls"];
/// Each takes about 10 KiB. A plain name takes none.
const GLOBS_MAX: usize = 1000;
const RETRY_SECONDS: u64 = 300;
/// A trace is packed and replayed in memory.
const RECORDING_MAX_MIB: usize = 4096;

pub(super) struct Document<'a> {
    pub(super) path: &'a Path,
    pub(super) text: &'a str,
    /// Whether it came through the service's API, so that its author knows no file and need name no state folder.
    pub(super) is_submitted: bool,
}

impl Document<'_> {
    pub(super) fn parse(&self) -> Result<Config> {
        let mut root = DeTable::parse(self.text).map_err(|error| self.refusal(&error))?;
        self.check_sections(root.get_ref())?;
        if root.get_ref().values().map(|value| count_globs(value.get_ref())).sum::<usize>() > GLOBS_MAX {
            let why = format!(
                "it has more than {GLOBS_MAX} patterns with wildcards: write names out, or join patterns as in \"shop.{{a*,b*}}\""
            );
            return Err(self.error(0..0, &why));
        }
        let own_keys = sink::take_own_keys(root.get_mut());
        let file = File::deserialize(Deserializer::from(root)).map_err(|error| self.refusal(&error))?;
        let state_dir = match &file.state_dir {
            Some(path) => self.path(path)?,
            None if self.is_submitted => self.path.with_file_name(STATE_DIR),
            None => return Err(self.error(0..0, "missing field `state_dir`")),
        };
        let mut sink = self.sink(&file, own_keys)?;
        if let SinkChoice::Remote(remote) = &mut sink {
            remote.spill_into(state_dir.clone());
        }
        let sink_kind = file.sink.as_ref().map_or(SinkKind::Mirror, |sink| sink.get_ref().kind);
        if let Some(monitor) = file.monitor.as_ref().filter(|_| !self.is_submitted) {
            monitor.get_ref().check().map_err(|why| self.error(monitor.span(), &why.to_string()))?;
        }
        let mut source = Settings::new(file.source.url, file.source.tables);
        source.exclude = file.source.exclude;
        source.accept_cascades = file.source.accept_cascades;
        source.accept_crashes = file.source.accept_crashes;
        source.accept_binlog_filter = file.source.accept_binlog_filter;
        source.ignore_statements_on = file.source.ignore_statements_on;
        source.trust_swaps = file.source.trust_swaps;
        if let Some(start) = &file.source.start {
            source.start = self.start(start, &sink)?;
        }
        let adopts = matches!(&sink, SinkChoice::Remote(remote) if remote.target.existing == Existing::Adopt);
        // A sink that may come back empty must be able to begin with a copy, which takes over its keys just as well.
        let is_volatile = matches!(sink_kind, SinkKind::Redis);
        if adopts && !is_volatile && source.start == Start::default() {
            source.start = "now".parse()?;
        }
        let rate = |rows: Spanned<u64>| {
            NonZeroU64::new(*rows.get_ref()).ok_or_else(|| {
                self.error(rows.span(), "rows_per_second must be at least 1, or be left out for no limit")
            })
        };
        source.tls = file.source.tls.map(|tls| self.tls(&tls)).transpose()?;
        source.spill_dir = Some(state_dir.clone());
        if let SinkChoice::Remote(remote) = &mut sink {
            let Settings { url, tls, tables, exclude, .. } = source.clone();
            let captured =
                remote.target.captured.insert(plimsoll_kit::Captured::new(url, tls, tables, exclude));
            captured.drop_removed.clone_from(&file.source.drop_removed);
        }
        let mut recording = Recording::new(state_dir.join(RECORDING))
            .whole_rows(matches!(file.recorder.rows, Some(RowsChoice::Whole)));
        if let Some(size_mib) = self.count("max_mib", file.recorder.max_mib, RECORDING_MAX_MIB)? {
            recording = recording.max_bytes((size_mib as u64) << 20);
        }
        Ok(Config {
            recording: file.recorder.enabled.unwrap_or(true).then_some(recording),
            path: self.path.to_owned(),
            state_dir,
            sink,
            sink_kind: sink_kind.name(),
            monitor: file.monitor.map(Spanned::into_inner).unwrap_or_default(),
            adopts,
            source,
            drop_removed: file.source.drop_removed,
            columns: self.columns(file.columns)?,
            chunk_rows: self.count("chunk_rows", file.snapshot.chunk_rows, Job::CHUNK_ROWS_MAX)?,
            memory_mib: match file.memory_mib {
                Some(size) if !Job::MEMORY_MIB.contains(size.get_ref()) => {
                    let (least, most) = Job::MEMORY_MIB.into_inner();
                    return Err(
                        self.error(size.span(), &format!("memory_mib must be from {least} to {most}"))
                    );
                }
                size => size.map(Spanned::into_inner),
            },
            readers: self.count("readers", file.snapshot.readers, Job::READERS_MAX)?,
            rows_per_second: file.snapshot.rows_per_second.map(rate).transpose()?,
            on_schema_change: match file.source.on_schema_change {
                None | Some(SchemaChoice::Recopy) => OnSchemaChange::Recopy,
                Some(SchemaChoice::Stop) => OnSchemaChange::Stop,
            },
            retry_for: Duration::from_secs(file.source.retry_seconds.unwrap_or(RETRY_SECONDS)),
        })
    }

    /// Serde would take an array for a table, and give its entries to the keys in their order.
    fn check_sections(&self, table: &DeTable<'_>) -> Result<()> {
        table.iter().try_for_each(|(key, value)| match value.get_ref() {
            DeValue::Table(inner) => self.check_sections(inner),
            DeValue::Array(_) if SECTIONS.contains(&&**key.get_ref()) => {
                Err(self.error(value.span(), &format!("`{}` must be a table", key.get_ref())))
            }
            _ => Ok(()),
        })
    }

    fn start(&self, value: &Spanned<toml::Value>, sink: &SinkChoice) -> Result<Start> {
        let text = match value.get_ref() {
            toml::Value::String(text) => text.clone(),
            toml::Value::Datetime(time) => time.to_string(),
            _ => return Err(self.error(value.span(), "`start` must be a string or a time")),
        };
        let start = text.parse().map_err(|why: Error| self.error(value.span(), &why.to_string()))?;
        if start != Start::default() && matches!(sink, SinkChoice::Mirror) {
            let why = "a mirror begins empty, so it cannot have matched the source: `start` must be \"copy\"";
            return Err(self.error(value.span(), why));
        }
        Ok(start)
    }

    fn columns(&self, given: file::Columns) -> Result<Columns> {
        let mut columns = Columns::default();
        columns.exclude = given.exclude;
        columns.mask = given.mask;
        columns.allow = given.allow;
        if let Some(key) = given.mask_key {
            let text = key
                .get_ref()
                .as_str()
                .ok_or_else(|| self.error(key.span(), "`mask_key` must be a string"))?;
            text.clone_into(&mut columns.mask_key);
        }
        Ok(columns)
    }

    pub(super) fn tls(&self, files: &Spanned<file::Tls>) -> Result<Tls> {
        let file::Tls { mode, ca, server_name, cert, key } = files.get_ref();
        let mut tls = Tls::default();
        let parse = |mode: &Spanned<String>| {
            mode.get_ref().parse().map_err(|why: Error| self.error(mode.span(), why.cause()))
        };
        tls.mode = mode.as_ref().map(parse).transpose()?;
        tls.ca = ca.as_ref().map(|ca| self.path(ca)).transpose()?;
        tls.server_name.clone_from(server_name);
        tls.client = match (cert, key) {
            (Some(cert), Some(key)) => Some((self.path(cert)?, self.path(key)?)),
            (None, None) => None,
            _ => return Err(self.error(files.span(), "a client certificate needs both `cert` and `key`")),
        };
        Ok(tls)
    }

    pub(super) fn path(&self, path: &Spanned<PathBuf>) -> Result<PathBuf> {
        let text = path.get_ref().to_string_lossy();
        if text.trim().is_empty() {
            return Err(self.error(path.span(), "the path is empty"));
        }
        if text.starts_with('~') || text.contains("${") {
            return Err(
                self.error(path.span(), "~ and ${NAME} are not expanded in paths: write the path out")
            );
        }
        Ok(self.path.parent().unwrap_or(Path::new("")).join(path.get_ref()))
    }

    fn count(&self, name: &str, count: Option<Spanned<usize>>, max: usize) -> Result<Option<usize>> {
        match count {
            Some(count) if !(1..=max).contains(count.get_ref()) => {
                Err(self.error(count.span(), &format!("{name} must be from 1 to {max}")))
            }
            count => Ok(count.map(Spanned::into_inner)),
        }
    }

    /// The parser's own rendering quotes the line, which may hold the password. Its message quotes a text that is out of place,
    /// which may be any secret.
    pub(super) fn refusal(&self, error: &toml::de::Error) -> Error {
        let message = error.message();
        let unquoted = message.split_once(": string \"").and_then(|(lead, rest)| {
            Some(format!("{lead}: a string, expected {}", rest.rsplit_once("\", expected ")?.1))
        });
        self.error(error.span().unwrap_or_default(), unquoted.as_deref().unwrap_or(message))
    }

    pub(super) fn error(&self, span: Range<usize>, why: &str) -> Error {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        let file = if self.is_submitted { Path::new("the config") } else { self.path };
        Error::new(
            ErrorKind::Config,
            format!("{}, line {line}: {}", file.display(), variables::hide_passwords(why.trim())),
        )
        .with_remedy("correct the config; `plimsoll --help` shows one")
    }
}

fn count_globs(value: &DeValue<'_>) -> usize {
    match value {
        DeValue::String(text) => (!Glob::is_literal(text)).into(),
        DeValue::Array(values) => values.iter().map(|value| count_globs(value.get_ref())).sum(),
        DeValue::Table(table) => table.values().map(|value| count_globs(value.get_ref())).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "state_dir = \"state\"\n[source]\nurl = \"mysql://cdc:secret@localhost\"\ntables = [\"shop.*\"]\n";

    fn parse(text: &str) -> Result<Config> {
        Document { path: Path::new("jobs/a.toml"), text, is_submitted: false }.parse()
    }

    #[test]
    fn paths_are_relative_to_the_file_however_it_was_saved() {
        let text =
            format!("{CLEAN}start = \"copy\"\n[sink]\nkind = 'jsonl' # a file\npath = \"out/é.jsonl\"");
        for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', " \r\n"))] {
            let config = parse(&text).unwrap();
            assert_eq!(config.state_dir, Path::new("jobs/state"));
            assert!(matches!(config.sink, SinkChoice::Jsonl(path) if path == Path::new("jobs/out/é.jsonl")));
        }
        assert!(matches!(parse(CLEAN).unwrap().sink, SinkChoice::Mirror));
    }

    #[test]
    fn an_error_gives_its_line_and_never_the_password() {
        for (text, wanted) in [
            (format!("{CLEAN}tabels = []"), "line 5: unknown field `tabels`"),
            (format!("{CLEAN}password = \"secret\""), "line 5: unknown field `password`"),
            (format!("{CLEAN}start = \"now\""), "line 5: a mirror begins empty"),
            (format!("{CLEAN}start = 2026-01-02T03:04:05Z"), "line 5: a mirror begins empty"),
            (format!("{CLEAN}start = 5"), "line 5: `start` must be a string or a time"),
            (format!("{CLEAN}start = 'mysql://cdc:secret@localhost'"), "line 5: "),
            (format!("{CLEAN}on_schema_change = 'skip'"), "line 5: unknown variant `skip`"),
            (format!("{CLEAN}[snapshot]\nrows_per_second = 0"), "line 6: rows_per_second must be at least 1"),
            (format!("{CLEAN}[snapshot]\n\nreaders = 0"), "line 7: readers must be from 1 to 64"),
            (format!("{CLEAN}[sink]\nkind = \"jsonl\""), "line 5: a jsonl sink needs a `path`"),
            (
                format!("{CLEAN}[sink]\nkind = \"mirror\"\npath = \"x\""),
                "line 7: the mirror lives in state_dir",
            ),
            (format!("{CLEAN}name = 'eu'"), "line 5: `name` is for routes"),
            (format!("{CLEAN}[sink]\nkind = 'mirror'\ntopic = 'x'"), "line 7: unknown field `topic`"),
            (
                format!("{CLEAN}[sink]\nkind = 'mirror'\nurl = 'secret'"),
                "line 7: `url` is only for a sink that",
            ),
            (format!("{CLEAN}[columns]\nmask_key = ['secret']"), "line 6: `mask_key` must be a string"),
            (
                format!("{CLEAN}[columns]\nallow = 'secret'"),
                "line 6: invalid type: a string, expected a sequence",
            ),
            (format!("columns = [[], [], 'secret']\n{CLEAN}"), "line 1: `columns` must be a table"),
            (format!("memory_mib = 127\n{CLEAN}"), "line 1: memory_mib must be from 128 to 65536"),
            (
                format!("{CLEAN}exclude = [{}]", "'a.b*',".repeat(1001)),
                "line 1: it has more than 1000 patterns with wildcards",
            ),
            (format!("{CLEAN}[recorder]\nmax_mib = 0"), "line 6: max_mib must be from 1 to 4096"),
            (format!("{CLEAN}[recorder]\nrows = 'all'"), "line 6: unknown variant `all`"),
            (format!("{CLEAN}[source.tls]\ncert = \"x\""), "line 5: a client certificate needs both"),
            (format!("{CLEAN}[source.tls]\nmode = 'on'"), "line 6: the TLS mode must be disabled, "),
            (
                format!("{CLEAN}[sink]\nkind = 'redis'\nurl = 'secret'\ntls.mode = 'required'"),
                "line 8: this kind of sink has no TLS mode but verify-identity",
            ),
            (CLEAN.replace("\"state\"", "\"~/state\""), "line 1: ~ and ${NAME} are not expanded"),
            (CLEAN.replace("localhost\"", "localhost"), "line 3: "),
            (
                "state_dir = 'x'\nsource = 'mysql://cdc:a secret@b@localhost'".to_owned(),
                "line 2: invalid type",
            ),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.cause().starts_with(&format!("jobs/a.toml, {wanted}")), "{error}");
            assert!(!error.to_string().contains("secret"), "{error}");
        }
    }
}
