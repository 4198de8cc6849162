//! Each story is the shortest way to a bug that a seed has found. Unlike a seed, it keeps its meaning when the workload changes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::Op;
use tokio::time::{sleep, timeout};

use super::dialect::DIALECTS;
use super::job::{self, Job};
use super::node::{self, Node, Settings};
use super::oracle::Verdict;
use super::transaction::{Body, CAPTURED, Step, Write};
use super::world::World;
use super::{CATCH_UP_WITHIN, Outcome, simulate, workload};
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

fn insert(world: &World, id: i32) {
    world.change(|state| {
        let write = Write { database: CAPTURED, op: Op::Insert, ids: id..id + 1, length: 1 };
        let unix_seconds = state.unix_seconds();
        let unix_micros = state.unix_micros();
        let node = state.primary();
        node.log(node.run(id as usize, Body::Plain(vec![Step::Write(write)]), 0, unix_seconds), unix_micros);
        node.finish_all();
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
        world.change(|state| {
            workload::remember(state);
            state.reach("a crash without syncs");
            let unix_seconds = state.unix_seconds();
            state.primary().lose_tail(kept_bytes, node::State::Undone);
            state.primary().start(unix_seconds);
        });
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
