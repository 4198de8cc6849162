//! What a job tells a person in its log.

use std::num::NonZeroU64;
use std::time::{Duration, SystemTime};

use plimsoll_engine::run::Options;
use plimsoll_engine::{Repair, Resync};
use plimsoll_sim::plan::{Birth, Definition, Statement, TableSetup};

use crate::rig::{sleep, table, test, test_on};

#[test]
fn a_run_says_where_it_begins() {
    test(async |rig| {
        for (options, words) in [
            (Options::default(), "starting a new copy at binlog.000001:4"),
            (Options::default(), "resuming after batch"),
            (Options { resync: Some(Resync::All), ..Options::default() }, "copying every table again, from"),
            (
                Options { repair: Some(Repair::AllFromEnd), ..Options::default() },
                "comparing every table, from",
            ),
        ] {
            assert!(rig.logged(words).is_empty(), "{words}");
            rig.sync(options).await;
            assert_eq!(rig.logged(words).len(), 1, "{words}");
        }
        assert_eq!(rig.logged("to compare it with the source").len(), 1);
    });
}

#[test]
fn a_table_that_is_read_again_is_named_once_with_the_reason() {
    test_on(vec![table(8), TableSetup { absent: true, ..table(8) }], async |rig| {
        let job = rig.live(Options { rows_per_second: NonZeroU64::new(4), ..Options::default() }).await;
        let write = Definition::Unlogged(Statement::Update(0, 0));
        for (table, changes, said) in [
            (0, &[Definition::Rewrite][..], 1),
            (0, &[write, write, write], 2),
            (0, &[Definition::Truncate, Definition::AddColumn(0)], 2),
            (1, &[Definition::Create(Birth::Plain, 0)], 2),
        ] {
            changes.iter().for_each(|change| rig.define(table, *change));
            job.catch_up().await.unwrap();
            assert_eq!(rig.logged("again: a simulated statement").len(), said, "{changes:?}");
        }
        assert_eq!(rig.logged("reading sim.t0 again").len(), 2);
        rig.replica.lose_tail(&[], None, SystemTime::now());
        job.catch_up().await.unwrap();
        assert_eq!(rig.logged("reading every table again: the server may have lost").len(), 1);
    });
}

#[test]
fn a_copy_that_waits_for_a_proof_says_so_once_a_minute() {
    test(async |rig| {
        rig.replica.write(&[(0, Statement::Update(0, 0))], SystemTime::now() + Duration::from_secs(100));
        let job = rig.start(Options::default());
        sleep(70.0).await;
        let said = rig.logged("cannot prove its binlog visible yet");
        assert!(said.len() == 2 && said[0].contains("for 5 s") && said[1].contains("for 65 s"), "{said:?}");
        assert_eq!(job.status().waiting.unwrap(), "waiting for the source to prove its binlog visible");
        assert!(rig.state().source_calls < 70 * 200, "proofs are asked for with a pause");
        job.catch_up().await.unwrap();
        sleep(70.0).await;
        assert_eq!((job.status().waiting, rig.logged("cannot prove").len()), (None, 2));
    });
}
