//! A trace of a job that failed holds what it failed on.

use plimsoll_embed::{
    BatchId, Commit, Error, ErrorKind, Event, Guarantee, MemoryStore, Part, Recording, Result, Run, Settings,
    Sink, SinkInfo, Trace,
};
use plimsoll_tests::support::create;
use plimsoll_tests::{Job, Server, replay};

#[test]
fn the_decoders_error_is_reproduced_from_the_raw_event() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE garbled; CREATE TABLE garbled.t (id INT PRIMARY KEY, s VARCHAR(9) CHARSET cp1250)",
    );
    let job = Job::jsonl(&server.url(), "garbled", 2);
    job.sync().ok();
    server.run("INSERT INTO garbled.t VALUES (1, 'fine'); INSERT INTO garbled.t VALUES (2, _cp1250 x'81')");
    job.sync().fails(1, &["column s of garbled.t"]);
    let text = replay(&job.trace(&[]), &[]).ok();
    let (steps, end) = text.split_once("\nfailure ").unwrap();
    assert!(steps.contains("it changes 1 row of garbled.t") && steps.contains("cannot be decoded"), "{text}");
    assert!(
        end.contains("column s of garbled.t") && end.contains("the decoder fails in the same way"),
        "{text}"
    );
    let redacted = replay(&job.trace(&["--redact"]), &[]).ok();
    assert!(redacted.contains("column s of garbled.t") && !redacted.contains("the decoder"), "{redacted}");
}

/// A sink with a bug: it cannot take one value.
struct Picky(&'static str);

impl Sink for Picky {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("picky", Guarantee::Atomic)
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        Ok(None)
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        let is_bad = |event| matches!(event, Event::Change(change) if change.after.unwrap().get(2).unwrap().as_str() == Some(self.0));
        if part.events().any(is_bad) {
            Err(Error::new(ErrorKind::Sink, format!("no room for {}", self.0)))
        } else {
            Ok(())
        }
    }

    async fn commit(&mut self, _: &Commit) -> Result<()> {
        Ok(())
    }
}

#[test]
fn an_embedders_sink_meets_the_batch_that_it_rejected_again() {
    let server = Server::shared();
    let folder = tempfile::tempdir().unwrap();
    create(server, "picky", 5);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let job = plimsoll_embed::Job::new(Settings::new(server.url(), ["picky.*"]))
            .record(Recording::new(folder.path()));
        let error = job.start(MemoryStore::default(), Picky("row 4")).unwrap().wait().await.unwrap_err();

        let trace = Trace::pack(folder.path()).unwrap();
        let replay = trace.replay().unwrap();
        let failure = replay.failure().unwrap();
        assert!(replay.is_sound() && *failure.error() == error, "{replay}");
        assert_eq!(failure.play_into(&mut Picky("row 4")).await, Err(error));
        assert_eq!(failure.play_into(&mut Picky("mended")).await, Ok(()));

        let redacted = trace.redacted().unwrap().replay().unwrap();
        assert!(redacted.is_sound() && !redacted.to_string().contains("row 4"), "{redacted}");
        assert_eq!(redacted.failure().unwrap().rejecting_sink(), None);
    });
}
