//! Each story is the shortest way to a bug that a seed has found. Unlike a seed, it keeps its meaning when the workload changes.
//! The last is one that is too slow for a seed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_engine::Op;
use tokio::time::{sleep, timeout};

use super::ddl::Ddl;
use super::dialect::DIALECTS;
use super::job::{self, Job};
use super::node::{self, Node, Settings};
use super::oracle::{Options, Verdict};
use super::start::Takeover;
use super::transaction::{Body, CAPTURED, Step, Write};
use super::world::World;
use super::{CATCH_UP_WITHIN, Outcome, queries, simulate, workload};
use crate::{Relay, Relays};

/// Long enough for a relay to connect and to catch up, and too short for it to notice a reset.
const A_WHILE: Duration = Duration::from_secs(2);

/// Tells a story on each dialect, with no faults but its own, and gives what came of it.
fn on_each_dialect(story: impl AsyncFn(&World, &Relays) -> Verdict) -> Vec<Outcome> {
    let calm = async |world: &World, folder: &Path| {
        world.state().is_calm = true;
        let relays = Relays::new(folder, 1 << 20);
        timeout(CATCH_UP_WITHIN, story(world, &relays)).await.unwrap_or(Err("it does not end".to_owned()))
    };
    let outcomes = Vec::from_iter((0..DIALECTS.len() as u64).map(|seed| simulate(seed, None, calm)));
    for Outcome { verdict, trace, .. } in &outcomes {
        assert_eq!(*verdict, Ok(()), "{trace:#?}");
    }
    outcomes
}

fn commit(world: &World, id: i32, body: Body) {
    world.change(|state| {
        let unix_seconds = state.unix_seconds();
        let unix_micros = state.unix_micros();
        let node = state.primary();
        node.log(node.run(id as usize, body, 0, unix_seconds), unix_micros);
        node.finish_all();
    });
}

fn row(id: i32) -> Write {
    Write::new(CAPTURED, Op::Insert, id..id + 1, 1)
}

fn insert(world: &World, id: i32) {
    commit(world, id, Body::Plain(vec![Step::Write(row(id))]));
}

/// Crashes a server that does not sync, and starts it again. The transactions after `kept_bytes` get the state `lost`.
fn crash(world: &World, kept_bytes: u64, lost: node::State) {
    world.change(|state| {
        workload::remember(state, false);
        state.reach("a crash without syncs");
        let unix_seconds = state.unix_seconds();
        state.primary().lose_tail(kept_bytes, lost);
        state.primary().start(unix_seconds);
    });
}

async fn start_relay(world: &World, relays: &Relays) -> Relay {
    let relay = relays.keep_through(job::connector(world), &job::settings()).unwrap();
    sleep(A_WHILE).await;
    relay
}

#[test]
fn a_job_that_is_past_a_lost_tail_reports_the_gap_also_from_a_relay_that_was_not() {
    let outcomes = on_each_dialect(async |world, relays| {
        world.state().primary().settings.is_synced = false;
        drop(start_relay(world, relays).await);
        let kept_bytes = world.state().primary().end().offset;
        insert(world, 1);
        let mut job = Job::new(world, 0, false);
        job.run(relays).await?;
        crash(world, kept_bytes, node::State::Undone);
        insert(world, 2);
        job.uses_relay = true;
        job.run(relays).await
    });
    assert!(outcomes.iter().all(|outcome| outcome.reached.contains(&"a gap takes back what was delivered")));
}

#[test]
fn a_relay_that_has_not_noticed_a_reset_does_not_vouch_for_the_new_binlog() {
    let outcomes = on_each_dialect(async |world, relays| {
        let _relay = start_relay(world, relays).await;
        world.change(workload::reset);
        insert(world, 1);
        Job::new(world, 0, true).run(relays).await
    });
    for Outcome { reached, trace, .. } in outcomes {
        assert!(!reached.contains(&"is not the file that the job was reading"), "{trace:#?}");
    }
}

#[test]
fn a_gtid_that_was_given_out_twice_is_noticed_on_a_mariadb_node_with_another_id() {
    let outcomes = on_each_dialect(async |world, relays| {
        let settings = world.state().primary().settings;
        if !settings.dialect.is_mariadb() {
            return Ok(());
        }
        insert(world, 1);
        let mut job = Job::new(world, 0, false);
        job.run(relays).await?;
        insert(world, 2);
        job.run(relays).await?;
        sleep(A_WHILE).await;
        // A node with the same id takes over without the last transaction, and its own replica then does with all of its.
        for (server_id, count) in [(settings.server_id, 1), (7, 2)] {
            world.change(|state| {
                let mut node =
                    Node::new(state.nodes.len(), Settings { server_id, ..settings }, state.unix_seconds());
                for entry in &state.primary().entries[..count] {
                    node.log(Arc::clone(&entry.transaction), entry.unix_micros);
                }
                state.primary().kill();
                state.nodes.push(node);
                state.reach("a replica that is behind");
            });
            insert(world, 2 + count as i32);
        }
        job.run(relays).await
    });
    for (dialect, Outcome { trace, .. }) in DIALECTS.iter().zip(outcomes) {
        let is_refused =
            trace.iter().any(|line| line.contains("has given the GTID 0-1-2 to another transaction"));
        assert_eq!(is_refused, dialect.is_mariadb(), "{trace:#?}");
    }
}

#[test]
fn a_swap_is_not_trusted_after_a_gap_that_may_hide_an_alter() {
    on_each_dialect(async |world, relays| {
        world.state().primary().settings.is_synced = false;
        let mut job = Job::new(world, 0, false);
        job.options = Options { gives_lineage: false, trusts_swaps: true };
        insert(world, 1);
        job.run(relays).await?;
        commit(world, 2, Body::Ddl(Ddl::CreateWorking));
        commit(world, 3, Body::Ddl(Ddl::AlterWorking(3)));
        let kept_bytes = world.state().primary().end().offset;
        commit(world, 4, Body::Ddl(Ddl::AlterWorking(4)));
        crash(world, kept_bytes, node::State::Unlogged);
        commit(world, 5, Body::Ddl(Ddl::Swap));
        job.run(relays).await
    });
}

#[test]
fn an_xa_commit_does_not_take_the_rows_of_an_older_transaction_from_before_a_gap() {
    // A job that begins after the crash finds the older PREPARE by a search.
    for begins_before in [true, false] {
        on_each_dialect(async |world, relays| {
            world.state().primary().settings.is_synced = false;
            let mut job = Job::new(world, 0, false);
            insert(world, 1);
            if begins_before {
                job.run(relays).await?;
            }
            commit(world, 2, Body::XaPrepare(b'a', vec![Step::Write(row(2))]));
            let kept_bytes = world.state().primary().end().offset;
            commit(world, 3, Body::XaRollback(b'a'));
            commit(world, 4, Body::XaPrepare(b'a', vec![Step::Write(row(4))]));
            crash(world, kept_bytes, node::State::Unlogged);
            insert(world, 5);
            job.run(relays).await?;
            commit(world, 6, Body::XaCommit(b'a'));
            job.run(relays).await
        });
    }
}

#[test]
fn a_position_that_is_found_by_gtids_or_by_time_lies_before_a_crash_that_follows_it() {
    for is_time in [false, true] {
        let outcomes = on_each_dialect(async |world, relays| {
            world.state().primary().settings.is_synced = false;
            world.state().primary().settings.has_gtids = true;
            insert(world, 1);
            let position = world.state().primary().end();
            sleep(A_WHILE).await;
            let time = Timestamp::from_second(world.state().unix_seconds().into()).unwrap();
            let gtids = format!("{},", queries::position(world.state().primary(), |_| true));
            insert(world, 2);
            crash(world, position.offset, node::State::Unlogged);
            world.change(workload::rotate);
            insert(world, 3);
            let mut job = Job::new(world, 0, false);
            let start = if is_time { time.to_string() } else { gtids };
            job.takeover = Some(Takeover { start, node: 0, wanted: Ok(position) });
            job.run(relays).await
        });
        assert!(outcomes.iter().all(|outcome| outcome.reached.contains(&"a gap")));
    }
}

#[test]
fn a_search_that_meets_a_flipped_bit_does_not_take_an_xa_commit_for_finished() {
    let outcomes = on_each_dialect(async |world, relays| {
        if !world.state().primary().settings.dialect.is_mariadb() {
            return Ok(());
        }
        commit(world, 1, Body::XaPrepare(b'a', vec![Step::Write(row(1))]));
        commit(world, 2, Body::XaCommit(b'a'));
        world.change(workload::rotate);
        insert(world, 3);
        world.state().primary().entries[1].state = node::State::Ordered;
        world.state().flips_in = Some(1);
        let mut job = Job::new(world, 0, false);
        let wanted = Ok(world.state().primary().end());
        job.takeover = Some(Takeover { start: "now".to_owned(), node: 0, wanted });
        let finish = async {
            sleep(10 * A_WHILE).await;
            world.state().primary().finish_all();
        };
        tokio::join!(job.run(relays), finish).0
    });
    assert!(outcomes.iter().any(|outcome| outcome.reached.contains(&"a bit is flipped")));
}

#[test]
fn an_event_of_more_than_one_packet_is_read_whether_compressed_or_not() {
    on_each_dialect(async |world, relays| {
        let dialect = world.state().primary().settings.dialect;
        if !dialect.is_mysql_8() {
            return Ok(());
        }
        world.state().primary().settings.compresses = dialect.logs_cascades();
        insert(world, 1);
        let mut job = Job::new(world, 0, false);
        job.options.gives_lineage = false;
        job.run(relays).await?;
        commit(world, 2, Body::Plain(vec![Step::Write(Write { comment_bytes: 17 << 20, ..row(2) })]));
        job.run(relays).await
    });
}
