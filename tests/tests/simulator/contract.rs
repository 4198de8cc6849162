//! The contract suite, on the changelog and the mirror, and on sinks that break it.

use std::path::Path;
use std::sync::{Arc, Mutex};

use base64::Engine;
use plimsoll_engine::{
    BatchId, Column, Commit, Error, Guarantee, Part, Result, Run, Sink, SinkInfo, Table, TableName,
    UniqueIndex, Value,
};
use plimsoll_jsonl::JsonLines;
use plimsoll_sim::{Contents, Contract, Failure, Subject};
use plimsoll_storage::{Mirror, RocksStore, Snapshot, StateFolder};
use plimsoll_tests::Changelog;
use tempfile::TempDir;

fn orders() -> Table {
    let columns = [
        ("region", "smallint"),
        ("code", "varchar(12)"),
        ("ticket", "bigint unsigned"),
        ("total", "decimal(9,2)"),
        ("weight", "double"),
        ("placed", "datetime(3)"),
        ("state", "enum('new','paid')"),
        ("note", "text"),
        ("photo", "blob"),
    ];
    let columns = columns
        .iter()
        .enumerate()
        .map(|(index, (name, kind))| Column::new(*name, *kind, index > 2))
        .collect();
    let mut table =
        Table::new(TableName::new("shop", "or`ders"), columns, UniqueIndex::new("PRIMARY", vec![1, 0]));
    table.unique.push(UniqueIndex::new("ticket", vec![2]));
    table
}

struct File<F = TempDir>(F);

impl<F: AsRef<Path> + Send + Sync + 'static> Subject for File<F> {
    type Sink = JsonLines;

    fn connect(&self) -> Result<JsonLines> {
        // A process that has died holds no lock, but the thread of a dropped sink holds it for a moment.
        let path = self.0.as_ref().join("changes.jsonl");
        let is_free = || std::fs::File::open(&path).map_or(true, |file| file.try_lock().is_ok());
        (0..100)
            .take_while(|_| !is_free())
            .for_each(|_| std::thread::sleep(std::time::Duration::from_millis(5)));
        Ok(JsonLines::new(path))
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        let text = std::fs::read(self.0.as_ref().join("changes.jsonl")).unwrap();
        let mut held = None;
        let log = Changelog::fold(Changelog::committed(&text), |_, line| {
            held = line["id"].as_str().map(str::parse)
        });
        for (table, rows) in &log.tables {
            let types = log.schemas[table]["columns"]
                .as_array()
                .unwrap()
                .iter()
                .map(|column| column["type"].as_str().unwrap());
            for row in rows.values() {
                let photo = row.values().zip(types.clone()).find(|(_, kind)| *kind == "blob");
                let photo = photo.and_then(|(photo, _)| photo.as_str());
                let photo =
                    base64::engine::general_purpose::STANDARD.decode(photo.unwrap_or_default()).unwrap();
                let values = row.values().zip(types.clone()).map(|(value, kind)| match kind {
                    _ if value.is_null() => Value::Null,
                    "blob" => Value::Bytes(&photo),
                    "double" => Value::Double(value.as_f64().unwrap()),
                    "bigint unsigned" => Value::UInt(value.as_u64().unwrap()),
                    _ => value.as_str().map_or_else(|| Value::Int(value.as_i64().unwrap()), Value::Text),
                });
                contents.add(table, values);
            }
        }
        held.transpose()
    }
}

#[tokio::test]
async fn the_changelog_keeps_the_contract() -> Result<(), Failure> {
    Contract::new().seeds(5).check(async || File(TempDir::new().unwrap())).await?;
    Contract::new().seeds(5).tables([orders()]).check(async || File(TempDir::new().unwrap())).await
}

#[tokio::test]
async fn the_changelog_is_whole_after_a_kill() -> Result<(), Failure> {
    Contract::new().seeds(5).check_kills(async |folder: &Path| File(folder.to_owned())).await
}

struct Folder(TempDir, Mutex<Option<RocksStore>>);

impl Subject for Folder {
    type Sink = Mirror;

    fn connect(&self) -> Result<Mirror> {
        let (store, mirror) = StateFolder::lock(self.0.path())?.mirror()?;
        *self.1.lock().unwrap() = Some(store);
        Ok(mirror)
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        let snapshot = Snapshot::open(self.0.path())?.without_outdated();
        for table in snapshot.tables() {
            snapshot.rows(table, |row| {
                contents.add(&table.name.to_string(), row.values());
                Ok::<_, Error>(())
            })?;
        }
        snapshot.batch()
    }
}

#[tokio::test]
async fn the_mirror_keeps_the_contract() -> Result<(), Failure> {
    let folder = async || Folder(TempDir::new().unwrap(), Mutex::default());
    let store = |own: &Folder| own.1.lock().unwrap().take().unwrap();
    Contract::new().seeds(5).check_with_store(folder, store).await?;
    Contract::new().seeds(5).tables([orders()]).check_with_store(folder, store).await
}

/// A changelog that several processes may open at once, with one of the sink's duties left out.
#[derive(Clone)]
struct Careless {
    file: Arc<File>,
    sink: Arc<tokio::sync::Mutex<JsonLines>>,
    /// Otherwise it commits on top of any batch.
    ignores_epochs: bool,
    newest: Arc<Mutex<(u64, Option<BatchId>)>>,
    run: Option<Run>,
}

impl Subject for Careless {
    type Sink = Self;

    fn connect(&self) -> Result<Self> {
        Ok(self.clone())
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        self.file.read_back(contents).await
    }
}

impl Sink for Careless {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("careless", Guarantee::Atomic)
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.run = Some(run.clone());
        let mut sink = self.sink.lock().await;
        let held = sink.open(run).await?;
        *self.newest.lock().unwrap() = (run.epoch(), held);
        sink.resume(&[]).await.map(|()| held)
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.sink.lock().await.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let (epoch, held) = *self.newest.lock().unwrap();
        let mut checkpoint = commit.checkpoint().clone();
        if !self.ignores_epochs {
            self.run.as_ref().unwrap().check_epoch(epoch)?;
            checkpoint.previous = held;
        }
        self.sink.lock().await.commit(&Arc::new(checkpoint).into()).await?;
        self.newest.lock().unwrap().1 = Some(commit.id());
        Ok(())
    }
}

#[tokio::test]
async fn a_sink_that_does_not_fence_breaks_the_contract() {
    for (ignores_epochs, advice) in
        [(true, "`open` must record its epoch"), (false, "must call `check_follows`")]
    {
        let careless = async || {
            let file = Arc::new(File(TempDir::new().unwrap()));
            Careless {
                sink: Arc::new(file.connect().unwrap().into()),
                file,
                ignores_epochs,
                newest: Arc::default(),
                run: None,
            }
        };
        let failure = Contract::new().check(careless).await.unwrap_err().to_string();
        assert!(failure.contains(advice), "{failure}");
    }
}
