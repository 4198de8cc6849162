//! The guarantee under random schedules, and under every schedule of a tiny world.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use plimsoll_engine::machine::Limits;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::fixture::{KEYED, KEYLESS};
use crate::script::{Deed, Script};
use crate::world::{Turn, World};

fn deeds(with_ddl: bool) -> impl Strategy<Value = Deed> {
    let moves = (0..8u8, 0..8u8, any::<bool>())
        .prop_map(|(from, to, stays)| Deed::Move(from, if stays { from } else { to }));
    let statements = prop_oneof![
        select(&[Deed::Rotate, Deed::Rotate, Deed::Truncate, Deed::Drop, Deed::Create, Deed::Appear][..]),
        any::<(bool, bool)>().prop_map(|(keyless, named)| Deed::Replace { keyless, named }),
    ];
    (moves, statements, 0..4)
        .prop_map(move |(change, statement, roll)| if with_ddl && roll == 0 { statement } else { change })
}

prop_compose! {
    /// Without `with_ddl` every table has a key, and keeps it.
    fn scripts(with_ddl: bool)(
        tables in vec((btree_set(0..8u8, 0..8), 0..4), 1..=3),
        transactions in vec(vec((0..4usize, deeds(with_ddl)), 0..4), 0..24),
        (chunk_rows, readers) in (1..4usize, 1..4usize),
        [tail_bytes, part_bytes, batch_bytes] in proptest::array::uniform3(select(&[1, 300, 1 << 20][..])),
        gtids: bool,
    ) -> Script {
        let shape = |roll| if with_ddl && roll == 0 { KEYLESS } else { KEYED };
        let tables = tables.into_iter().map(|(keys, roll)| (shape(roll), Vec::from_iter(keys)));
        let limits = Limits { chunk_rows, readers, tail_bytes, part_bytes, batch_bytes, ..Limits::default() };
        Script { limits, gtids, ..Script::new(tables, &transactions) }
    }
}

fn choices() -> impl Strategy<Value = Vec<(u8, Index)>> {
    vec((0..80u8, any::<Index>()), 0..400)
}

fn run(script: &Script, logged: Index, choices: Vec<(u8, Index)>) {
    let mut world = World::new(script, logged.index(script.transactions.len().min(3) + 1), u64::MAX / 2);
    for (roll, choice) in choices {
        let steps = world.steps(script);
        let step = match roll {
            79 => Turn::Resync(choice.index(3)),
            77.. => Turn::Crash,
            72.. => Turn::Tick,
            _ if steps.is_empty() => break,
            _ => *choice.get(&steps),
        };
        world.take(step, script);
    }
    for _ in 0..2_000 {
        match world.steps(script)[..] {
            [] => break,
            // Every request gets its turn, or a snapshot would be tried for ever while its proof waits.
            ref requests @ [Turn::Serve(_), ..] => {
                requests.iter().rev().for_each(|&step| world.take(step, script))
            }
            [step, ..] => world.take(step, script),
        }
    }
    world.assert_converged(script);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_commit_is_exact_and_the_job_converges(script in scripts(false), logged: Index, choices in choices()) {
        run(&script, logged, choices);
    }

    #[test]
    fn so_it_is_with_ddl_and_keyless_tables(script in scripts(true), logged: Index, choices in choices()) {
        run(&script, logged, choices);
    }
}

/// Visits every state that any order of steps reaches, and returns how many there are.
fn explore(script: &Script, crashes: u64) -> usize {
    let mut seen = BTreeSet::new();
    let mut frontier = vec![World::new(script, 0, crashes)];
    let mut ends = 0;
    while let Some(world) = frontier.pop() {
        let steps = world.steps(script);
        if steps.is_empty() {
            world.assert_converged(script);
            ends += 1;
        }
        for step in steps.into_iter().chain(world.may_crash().then_some(Turn::Crash)) {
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

/// Three keys, in chunks of two rows.
fn tiny(transactions: &[Vec<(usize, Deed)>], gtids: bool) -> Script {
    let limits = Limits { chunk_rows: 2, readers: 2, ..Limits::default() };
    Script { limits, gtids, coarse: true, ..Script::new([(KEYED, vec![1, 2, 3])], transactions) }
}

/// Three transactions and one crash. The transactions update a row, move a row up into the other chunk, and delete
/// one row while moving another down.
#[test]
#[cfg_attr(debug_assertions, ignore = "needs an optimised build")]
fn every_schedule_of_a_tiny_world_is_exact() {
    let moves = [vec![(1, 1)], vec![(2, 4)], vec![(1, 3), (3, 2)]];
    let transactions =
        moves.map(|moves| moves.into_iter().map(|(from, to)| (0, Deed::Move(from, to))).collect());
    for gtids in [false, true] {
        println!("{} states, gtids {gtids}", explore(&tiny(&transactions, gtids), 1));
    }
}

/// One statement between two transactions that each move a row into the other chunk, and one crash.
#[test]
#[cfg_attr(debug_assertions, ignore = "needs an optimised build")]
fn every_schedule_of_a_tiny_world_with_ddl_is_exact() {
    let [named, unnamed] = [true, false].map(|named| Deed::Replace { keyless: false, named });
    for statement in [Deed::Rotate, Deed::Truncate, Deed::Drop, named, unnamed] {
        let transactions = [Deed::Move(2, 4), statement, Deed::Move(3, 2)].map(|deed| vec![(0, deed)]);
        println!("{} states, {statement:?}", explore(&tiny(&transactions, false), 1));
    }
}

/// A table that is made with no logged CREATE, reshaped and written to while the job starts, and one crash.
#[test]
#[cfg_attr(debug_assertions, ignore = "needs an optimised build")]
fn every_schedule_of_a_tiny_world_with_an_unlogged_table_is_exact() {
    let transactions = [Deed::Appear, Deed::Rotate, Deed::Move(0, 4)].map(|deed| vec![(0, deed)]);
    let script = Script { coarse: true, ..Script::new([], &transactions) };
    println!("{} states, an unlogged table", explore(&script, 1));
}
