//! A mask reaches all of the users' data that the machine holds, takes and gives, so that a redacted trace has none.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plimsoll_engine::machine::{Input, Limits, Mask};
use plimsoll_engine::run::{Activity, Options};
use plimsoll_engine::{Error, Row, Table};
use plimsoll_sim::plan::{Birth, Definition, Refuser, Statement, TableSetup};

use crate::rig::{sleep, table, test_on};

/// What the model's keys, texts, schemas, notes, GTIDs and refusals have in them.
const DATA: [&str; 7] = ["a0", "'é", "seat", "executed", "1000", "cannot be followed", "simulated statement"];

struct Eraser;

impl Mask for Eraser {
    fn row(&mut self, _: Row<'_>, _: &[usize], _: &mut Vec<u8>) {}

    fn cells(&mut self, cells: &mut Vec<u8>) {
        cells.clear();
    }

    fn sort_key(&mut self, sort: &mut Vec<u8>) {
        sort.clear();
    }

    fn table(&mut self, table: &mut Arc<Table>) {
        let table = Arc::make_mut(table);
        table.columns.clear();
        table.unique.clear();
    }

    fn text(&mut self, text: &mut String) {
        text.clear();
    }

    fn error(&mut self, error: &mut Error) {
        *error = Error::new(error.kind(), "");
    }

    fn is_for_rows_only(&self) -> bool {
        false
    }
}

/// A value's hash is made from all its bytes. Numbers are passed over.
struct Search;

impl Hasher for Search {
    fn write(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        assert!(!DATA.iter().any(|data| text.contains(data)), "{text}");
    }

    fn write_u64(&mut self, _: u64) {}

    fn finish(&self) -> u64 {
        0
    }
}

fn check<T: Clone + Hash>(value: &T, mask: impl FnOnce(&mut T)) -> T {
    let mut masked = value.clone();
    mask(&mut masked);
    masked.hash(&mut Search);
    masked
}

fn watch(activity: Activity<'_>) {
    match activity {
        Activity::Begin(start, ..) => {
            let mut start = start.clone();
            start.mask(&mut Eraser);
            start.progress.hash(&mut Search);
        }
        Activity::Input(machine, input) => {
            check(machine, |machine| machine.mask(&mut Eraser));
            if let Input::Rows { sort_keys: Some(keys), .. } =
                check(input, |input| machine.mask_input(input, &mut Eraser))
            {
                assert!(keys.iter().all(<[u8]>::is_empty));
            }
        }
        Activity::Requests(requests) => {
            requests.iter().for_each(|request| drop(check(request, |request| request.mask(&mut Eraser))))
        }
        Activity::Output(machine, output) => {
            drop(check(output, |output| output.mask(machine.view().rewrite, &mut Eraser)))
        }
        _ => {}
    }
}

#[test]
fn nothing_of_the_users_is_left_after_a_mask() {
    let keyed = TableSetup { text_key: true, ..table(5) };
    test_on(
        vec![keyed, TableSetup { keyless: true, ..keyed }, TableSetup { absent: true, ..keyed }],
        async |rig| {
            // The transactions that follow then have GTIDs from 10000 on.
            (0..9999).for_each(|_| rig.replica.write(&[], SystemTime::now()));
            rig.state().watcher = Some(watch);
            let limits = Limits { chunk_rows: 2, ..Limits::default() };
            let job =
                rig.start(Options { limits, rows_per_second: NonZeroU64::new(2), ..Options::default() });
            for _ in 0..16 {
                sleep(0.3).await;
                rig.replica
                    .write(&[(0, Statement::Update(0, 4))], SystemTime::now() + Duration::from_millis(200));
            }
            // The catalog's answer waits in the machine while the stream is behind it.
            rig.state().call_seconds = 0.1;
            rig.define(0, Definition::Rewrite);
            sleep(0.1).await;
            rig.state().is_stream_silent = true;
            sleep(0.2).await;
            rig.update(0);
            sleep(3.0).await;
            rig.state().is_stream_silent = false;
            rig.define(2, Definition::Create(Birth::Plain, 1));
            rig.define(2, Definition::Spoil(Refuser::Catalog));
            job.catch_up().await.unwrap();
            for change in [Definition::AddColumn(1), Definition::Rewrite] {
                rig.define(0, change);
                job.catch_up().await.unwrap();
            }
        },
    );
}
