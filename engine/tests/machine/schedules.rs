//! The guarantee under random schedules, and under every schedule of a tiny world.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use plimsoll_engine::machine::Limits;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::world::{Rows, Script, Step, World};

/// A table, and the keys that a row leaves and arrives at. Whether that is an insert, an update, a move or a delete
/// follows from which of them are taken.
type Move = (usize, u8, u8);

fn script(tables: usize, keys: impl IntoIterator<Item = (usize, u8)>, transactions: &[Vec<Move>]) -> Script {
    let mut rows: Rows =
        keys.into_iter().map(|(table, key)| ((table % tables, key), (key, key, 0))).collect();
    let mut history = vec![rows.clone()];
    let mut version = 0;
    let transactions = transactions.iter().map(|moves| {
        let edits = moves.iter().map(|&(table, from, to)| {
            let table = table % tables;
            let before = rows.remove(&(table, from));
            version += 1;
            let after = (!rows.contains_key(&(table, to))).then_some((to, to, version));
            rows.extend(after.map(|row| ((table, to), row)));
            (table, (before, after))
        });
        let edits = edits.filter(|(_, edit)| *edit != (None, None)).collect();
        history.push(rows.clone());
        edits
    });
    Script {
        tables,
        limits: Limits::default(),
        gtids: false,
        transactions: transactions.collect(),
        history,
        coarse: false,
    }
}

prop_compose! {
    fn scripts()(
        tables in 1..=3usize,
        keys in btree_set((0..3usize, 0..8u8), 0..16),
        transactions in vec(vec((0..3usize, 0..8u8, 0..8u8, any::<bool>()), 0..4), 0..24),
        (chunk_rows, readers) in (1..4usize, 1..4usize),
        (tail_bytes, part_bytes) in (select(&[1, 300, 1 << 20][..]), select(&[1, 300, 1 << 20][..])),
        gtids: bool,
    ) -> Script {
        let in_place = |(table, from, to, stays): (usize, u8, u8, bool)| (table, from, if stays { from } else { to });
        let transactions: Vec<Vec<_>> = transactions.into_iter().map(|moves| moves.into_iter().map(in_place).collect()).collect();
        let limits = Limits { chunk_rows, readers, tail_bytes, part_bytes, ..Limits::default() };
        Script { limits, gtids, ..script(tables, keys, &transactions) }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_commit_is_exact_and_the_job_converges(script in scripts(), logged: Index, choices in vec((0..40u8, any::<Index>()), 0..400)) {
        let mut world = World::new(&script, logged.index(script.transactions.len().min(3) + 1), u64::MAX / 2);
        for (roll, choice) in choices {
            let steps = world.steps(&script);
            let step = match roll {
                39 => Step::Crash,
                36.. => Step::Tick,
                _ if steps.is_empty() => break,
                _ => *choice.get(&steps),
            };
            world.take(step, &script);
        }
        for _ in 0..10_000 {
            let Some(&step) = world.steps(&script).first() else { break };
            world.take(step, &script);
        }
        world.assert_converged(&script);
    }
}

/// Visits every state that any order of steps reaches, and returns how many there are.
fn explore(script: &Script, crashes: u64) -> usize {
    let (mut seen, mut frontier, mut ends) = (BTreeSet::new(), vec![World::new(script, 0, crashes)], 0);
    while let Some(world) = frontier.pop() {
        let steps = world.steps(script);
        if steps.is_empty() {
            world.assert_converged(script);
            ends += 1;
        }
        for step in steps.into_iter().chain(world.may_crash().then_some(Step::Crash)) {
            let mut next = world.clone();
            next.take(step, script);
            let mut hasher = DefaultHasher::new();
            next.hash(&mut hasher);
            if seen.insert(hasher.finish()) {
                frontier.push(next);
            }
        }
    }
    assert!(ends > 0);
    seen.len()
}

/// Three keys in chunks of two rows, three transactions, and one crash. The transactions update a row, move a row
/// up into the other chunk, and delete one row while moving another down.
#[test]
fn every_schedule_of_a_tiny_world_is_exact() {
    let transactions = [vec![(0, 1, 1)], vec![(0, 2, 4)], vec![(0, 1, 3), (0, 3, 2)]];
    for gtids in [false, true] {
        let limits = Limits { chunk_rows: 2, readers: 2, ..Limits::default() };
        let script =
            Script { limits, gtids, coarse: true, ..script(1, [(0, 1), (0, 2), (0, 3)], &transactions) };
        println!("{} states, gtids {gtids}", explore(&script, 1));
    }
}
