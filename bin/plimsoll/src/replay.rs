//! `plimsoll replay`.

use std::io::{self, Write};
use std::path::Path;

use plimsoll_embed::{
    BatchId, Commit, Error, ErrorKind, Failure, Part, Result, Run, Sink, SinkInfo, Store, StoreWrite, Trace,
};
use plimsoll_jsonl::JsonLines;
use plimsoll_storage::{Mirror, RocksStore, StateFolder};

use crate::Outcome;

pub(crate) fn run(
    path: &Path,
    row: Option<&str>,
    until: Option<u64>,
    html: Option<&Path>,
) -> Result<Outcome> {
    let row = row.map(split_row).transpose()?;
    let trace = Trace::read(path)?;
    let (replay, texts) = quietly(|| {
        let replay = trace.replay()?;
        let mut texts = Vec::from_iter(until.map(|step| trace.state_at(step)).transpose()?);
        texts.extend(row.map(|(table, key)| trace.story(table, key)).transpose()?);
        if texts.is_empty() {
            let again = replay.failure().map(reproduce).transpose()?.flatten();
            texts.push(format!(
                "{replay}{}",
                again.map_or(String::new(), |again| format!("again      {again}\n"))
            ));
        }
        if let Some(out) = html {
            crate::trace::save(out, trace.html()?.as_bytes(), "a page", b"<!doctype html>")?;
        }
        Ok((replay, texts))
    })?;
    crate::printed(io::stdout().write_all(texts.join("\n").as_bytes()))?;
    if !replay.is_sound() && (row.is_some() || until.is_some()) {
        drop(writeln!(io::stderr(), "the replay finds a fault: run it with no option to see which"));
    }
    Ok(if replay.is_sound() { Outcome::Done } else { Outcome::Differs })
}

/// A replay catches the machine's assertions and reports them, so they are not printed as they happen.
pub(crate) fn quietly<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    std::panic::set_hook(hook);
    outcome.unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::State, "the trace is damaged: its steps make no sense")
            .with_remedy("make a new one"))
    })
}

/// A table's name may hold a colon, and so may its key.
fn split_row(row: &str) -> Result<(&str, &str)> {
    let is_key = |index: &usize| serde_json::from_str::<serde::de::IgnoredAny>(&row[index + 1..]).is_ok();
    let colons = || row.match_indices(':').map(|(index, _)| index);
    let index = colons().find(is_key).or(colons().next()).ok_or_else(|| {
        Error::new(ErrorKind::Config, format!("--row {row} names no key"))
            .with_remedy("write it as DB.TABLE:KEY, as in 'shop.orders:[42]'")
    })?;
    Ok((&row[..index], &row[index + 1..]))
}

/// Gives what the job failed on to the decoder, or to a new sink of the same kind.
fn reproduce(failure: &Failure) -> Result<Option<String>> {
    if let Some((table, reproduction, recorded)) = failure.undecoded() {
        return Ok(Some(match plimsoll_embed::decode_reproduction(reproduction)? {
            Err(error) if error.cause() == recorded.cause() => {
                "the decoder fails in the same way on the recorded row event".to_owned()
            }
            Err(error) => format!(
                "the decoder now fails otherwise on the recorded row event: {}",
                error.cause().escape_debug()
            ),
            Ok(_) => format!(
                "this release decodes the recorded row event of {}",
                table.name.to_string().escape_debug()
            ),
        }));
    }
    let Some(kind) = failure.rejecting_sink() else { return Ok(None) };
    let folder = tempfile::tempdir().map_err(crate::cannot_set_up)?;
    let outcome = match kind {
        "jsonl" => crate::runtime()?
            .block_on(failure.play_into(&mut JsonLines::new(folder.path().join("changes.jsonl")))),
        "mirror" => crate::runtime()?.block_on(async {
            let (store, mirror) = StateFolder::lock(folder.path())?.mirror()?;
            failure.play_into(&mut LoneMirror(store, mirror)).await
        }),
        _ => {
            return Ok(Some(
                "the trace holds the rejected batch: give it to your sink with `Failure::play_into`"
                    .to_owned(),
            ));
        }
    };
    Ok(Some(match outcome {
        Ok(()) => format!(
            "a new {kind} sink takes the rejected batch, so the cause lay in the old one's state or its surroundings"
        ),
        Err(error) => format!("a new {kind} sink rejects that batch too: {}", error.cause().escape_debug()),
    }))
}

/// A mirror with no job to save each batch's checkpoint, which it commits with the batch.
struct LoneMirror(RocksStore, Mirror);

impl Sink for LoneMirror {
    fn info(&self) -> SinkInfo {
        self.1.info()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.1.open(run).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.1.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let mut checkpoint = StoreWrite::default();
        checkpoint.batch = Some(commit.id().number);
        self.0.write(checkpoint).await?;
        self.1.commit(commit).await
    }
}
