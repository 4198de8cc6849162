//! Cascades are worked out with no re-read wherever they can be. The oracle allows one whenever the config has changed.

use std::num::NonZeroU64;
use std::time::{Instant, SystemTime};

use plimsoll_engine::run::Options;
use plimsoll_engine::source::Action;
use plimsoll_engine::{Guarantee, Handle, OnSchemaChange, SinkInfo, TableName};
use plimsoll_sim::plan::{Birth, Definition, LinkSetup, Refuser, Setup, Statement, TableSetup};

use crate::rig::{Rig, seconds_since, setup, sleep, table, test_with};

const MISSED: &str = "reading sim.t1 again: a cascade into it";

/// `t1` refers to `t0`, with two rows for each of its first four keys. `t2` stands apart.
fn family(tables: [TableSetup; 3]) -> Setup {
    let link = LinkSetup {
        child: 1,
        parent: 0,
        on_delete: Action::Cascade,
        on_update: Action::Cascade,
        is_in_key: false,
        has_dependents: false,
    };
    Setup { links: vec![link], ..setup(tables.into()) }
}

fn delete_parent(rig: &Rig, key: u8) {
    rig.replica.write(&[(0, Statement::Delete(key))], SystemTime::now());
}

/// How many children there are once the job has caught up, and how often they have been read again.
async fn children(rig: &Rig, job: &Handle) -> (usize, usize) {
    job.catch_up().await.unwrap();
    let count = rig.state().rows["sim.t1"].len();
    (count, rig.logged(MISSED).len())
}

#[test]
fn cascades_are_worked_out_from_the_sink_unless_it_distrusts_its_rows() {
    for (distrusts, deletes) in [(false, 2), (true, 1), (true, 2)] {
        test_with(family([table(8); 3]), &[], async |rig| {
            rig.sync(Options::default()).await;
            rig.state().after_read_back =
                distrusts.then_some(|holdings| holdings.distrust(&TableName::new("sim", "t1")));
            (0..deletes).for_each(|key| delete_parent(&rig, key));
            let wanted = (8 - 2 * usize::from(deletes), usize::from(distrusts));
            assert_eq!(children(&rig, &rig.start(Options::default())).await, wanted);
        });
    }
}

#[test]
fn a_missed_cascade_into_a_sink_that_cannot_be_read_back_is_a_new_copy_or_a_stop() {
    for on_schema_change in [OnSchemaChange::Recopy, OnSchemaChange::Stop] {
        test_with(family([table(8); 3]), &[], async |rig| {
            rig.state().info = Some(SinkInfo::new("test", Guarantee::Atomic));
            rig.sync(Options::default()).await;
            delete_parent(&rig, 0);
            let outcome = rig.start(Options { on_schema_change, ..Options::default() }).catch_up().await;
            assert_eq!(outcome.is_err(), on_schema_change == OnSchemaChange::Stop);
            assert_eq!(rig.state().copies.len(), 3 + usize::from(outcome.is_ok()));
        });
    }
}

#[test]
fn a_parent_that_is_not_delivered_is_followed_through_its_ddl() {
    for is_parked in [false, true] {
        test_with(family([table(8); 3]), &[], async |rig| {
            let mut options = Options::default();
            if is_parked {
                rig.sync(Options::default()).await;
                options.park.push("sim.t0".to_owned());
            } else {
                rig.state().settings.excluded.push(TableName::new("sim", "t0"));
            }
            let job = rig.live(options).await;
            let before = rig.state().catalog_reads;
            rig.define(0, Definition::Create(Birth::IfAbsent, 0));
            rig.define(0, Definition::AddColumn(0));
            delete_parent(&rig, 0);
            assert_eq!(children(&rig, &job).await, (6, 0));
            assert_eq!(rig.state().catalog_reads, before);

            for (birth, key) in [(Birth::IfAbsent, 1), (Birth::Unlogged, 2)] {
                rig.define(0, Definition::Drop);
                job.catch_up().await.unwrap();
                rig.define(0, Definition::Create(birth, 6));
                let (count, rereads) = children(&rig, &job).await;
                sleep(3.0).await;
                delete_parent(&rig, key);
                assert_eq!(children(&rig, &job).await, (count - 2, rereads), "{birth:?}");
            }
        });
    }
}

#[test]
fn a_child_is_left_out_while_its_parent_is_and_is_taken_up_with_it() {
    let absent = TableSetup { absent: true, ..table(8) };
    test_with(family([absent, absent, table(8)]), &[], async |rig| {
        let job = rig.live(Options::default()).await;
        let left_out = async || {
            job.catch_up().await.unwrap();
            Vec::from_iter(job.status().left_out().map(|(name, _)| name.table.clone()))
        };
        sleep(30.0).await;
        rig.define(0, Definition::Create(Birth::Plain, 2));
        rig.define(0, Definition::Spoil(Refuser::Catalog));
        assert_eq!(left_out().await, ["t0"]);
        rig.define(1, Definition::Create(Birth::Plain, 2));
        assert_eq!(left_out().await, ["t0", "t1"]);

        let before = rig.state().catalog_reads;
        rig.define(2, Definition::Drop);
        sleep(55.0).await;
        assert_eq!(rig.state().catalog_reads, before);
        let held = rig.state().held;
        sleep(70.0).await;
        assert_eq!(rig.state().held, held);
        assert_eq!(rig.state().catalog_reads, before + 2, "they are tried again once a minute");

        rig.define(0, Definition::Rewrite);
        assert!(left_out().await.is_empty());
        assert_eq!(rig.state().rows["sim.t1"].len(), 2);
        let before = rig.state().catalog_reads;
        sleep(130.0).await;
        assert_eq!(rig.state().catalog_reads, before);
    });
}

#[test]
fn a_child_that_is_made_with_a_refused_parent_is_left_out_at_once() {
    let absent = TableSetup { absent: true, ..table(8) };
    test_with(family([absent, absent, table(8)]), &[], async |rig| {
        let job = rig.live(Options::default()).await;
        (0..2).for_each(|table| rig.define(table, Definition::Create(Birth::Plain, 2)));
        rig.define(0, Definition::Spoil(Refuser::Catalog));
        job.catch_up().await.unwrap();
        assert_eq!(job.status().left_out().count(), 2);
    });
}

#[test]
fn a_new_child_of_a_parent_that_is_not_streamed_begins_another_run() {
    test_with(family([table(8), TableSetup { absent: true, ..table(8) }, table(8)]), &[], async |rig| {
        rig.state().settings.excluded.push(TableName::new("sim", "t0"));
        let job = rig.live(Options::default()).await;
        rig.define(1, Definition::Create(Birth::Plain, 4));
        job.catch_up().await.unwrap();
        assert_eq!(rig.state().copies, ["sim.t2", "sim.t1"]);
        assert!(rig.state().runs > 1);
        let (_, rereads) = children(&rig, &job).await;
        (0..8).for_each(|key| delete_parent(&rig, key));
        assert_eq!(children(&rig, &job).await.1, rereads);
    });
}

#[test]
fn a_child_is_read_again_once_the_job_has_left_a_server_that_skips_cascades() {
    test_with(family([table(8); 3]), &[], async |rig| {
        rig.state().settings.skips_cascades = true;
        rig.sync(Options::default()).await;
        rig.sync(Options::default()).await;
        assert!(rig.state().findings.is_empty());
        rig.state().settings.skips_cascades = false;
        for _ in 0..2 {
            rig.sync(Options::default()).await;
            assert_eq!(rig.state().findings, ["compared sim.t1"]);
        }
    });
}

#[test]
fn a_child_is_copied_and_kept_by_one_read() {
    // With a key of integers, it could be copied from its kept rows anyway.
    test_with(family([TableSetup { text_key: true, ..table(8) }; 3]), &[], async |rig| {
        let began = Instant::now();
        rig.sync(Options { rows_per_second: NonZeroU64::new(4), ..Options::default() }).await;
        assert!(seconds_since(began) < 7.0, "24 rows at 4 a second");
    });
}

#[test]
fn a_parent_that_comes_back_empty_is_looked_up() {
    test_with(family([table(8); 3]), &[], async |rig| {
        rig.state().settings.excluded.push(TableName::new("sim", "t0"));
        let job = rig.live(Options::default()).await;
        rig.define(0, Definition::Drop);
        job.catch_up().await.unwrap();
        sleep(3.0).await;
        let before = rig.state().catalog_reads;
        rig.define(0, Definition::Create(Birth::IfAbsent, 0));
        sleep(3.0).await;
        assert!(rig.state().catalog_reads > before);
    });
}

#[test]
fn a_child_is_read_again_when_a_run_has_to_follow_a_key_that_the_last_did_not() {
    test_with(family([table(8); 3]), &[], async |rig| {
        for ignores_keys in [false, true] {
            rig.state().settings.ignores_stored_keys = ignores_keys;
            let job = rig.live(Options::default()).await;
            rig.update(2);
            job.catch_up().await.and(job.stop().await).unwrap();
        }
        assert!(rig.state().findings.is_empty());
        rig.state().settings.ignores_stored_keys = false;
        let job = rig.live(Options::default()).await;
        assert_eq!(rig.state().findings, ["compared sim.t1"]);
        delete_parent(&rig, 0);
        assert_eq!(children(&rig, &job).await, (6, 0));
    });
}
