//! Draws a plan from a seed. Each seed has its own configuration, its own mix of statements and its own subset of
//! faults, since a rare bug often needs several things to be absent.

use plimsoll_engine::source::Action;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::{Union, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::plan::{
    Birth, Definition, Harm, KEYS_MAX, LinkSetup, Plan, PlanStep, Refuser, Setup, Shape, SinkKind, Statement,
    TableSetup, Target,
};

/// A default run has at least this many transactions.
const WRITES: usize = 100;
/// One fault comes in each stretch of this many writes.
const STRETCH: usize = 20;
/// Steps name a table modulo their number, and this is a multiple of each usual one.
const TABLES_MAX: u8 = 6;

impl Plan {
    /// The plan that `seed` stands for. In that of an even seed no DDL touches the tables. Two seeds in five have foreign keys.
    pub fn generate(seed: u64) -> Self {
        tree(seed).current()
    }
}

/// That plan, with the ways to make it smaller.
pub(crate) fn tree(seed: u64) -> impl ValueTree<Value = Plan> {
    let mut bytes = [0; 32];
    bytes[..8].copy_from_slice(&seed.to_le_bytes());
    let mut runner =
        TestRunner::new_with_rng(Config::default(), TestRng::from_seed(RngAlgorithm::ChaCha, &bytes));
    let is_linked = seed % 5 >= 3;
    let mix = (
        select(&[2u8, 6, KEYS_MAX][..]),
        select(&[0u16, 3, 25][..]),
        select(if is_linked { &[4u16, 16, 40][..] } else { &[1, 4, 16][..] }),
        any::<u8>(),
    );
    let (hot_keys, hidden, pace, fate) = mix.new_tree(&mut runner).expect("nothing is filtered").current();
    let fault = some(faults(), 1, &mut runner);

    let mut statement = some(statements(hot_keys), if is_linked { 6 } else { 2 }, &mut runner);
    // It excuses a re-read, so most runs are without it.
    if is_linked && fate % 4 == 3 {
        statement = statement.or(key(hot_keys).prop_map(Statement::DeleteJoined).boxed());
    }

    let is_restless = seed % 2 == 1;
    let hides_columns = seed % 7 == 3;
    let mut upheaval = some(upheavals(statement.clone().boxed(), hidden), 2, &mut runner);
    // Left to chance, a hidden column would seldom be renamed, and hardly ever twice.
    if hides_columns {
        let rename = (0..TABLES_MAX, (0..2u8).prop_map(Definition::RenameColumn), 0..=hidden + 8);
        upheaval = upheaval
            .or(rename.prop_map(|(table, change, hidden)| PlanStep::Ddl { table, change, hidden }).boxed());
    }
    let upheavals = usize::from(is_restless);

    // Left to chance, no commit would stay invisible for as long as a restart takes.
    let factor = if hidden == 25 && fate % 2 == 0 { 40 } else { 1 };
    let invisible = prop_oneof![8 => 0..=hidden, 1 => (0..=hidden).prop_map(move |ms| ms * factor)];
    let write = (vec((0..TABLES_MAX, statement), 0..=3), invisible, 0..=pace);
    let write = write.prop_map(|(statements, hidden, then)| PlanStep::Write { statements, hidden, then });
    let chore = prop_oneof![
        3 => Just(PlanStep::Rotate),
        2 => Just(PlanStep::Purge),
        2 => Just(PlanStep::CatchUp),
        3 => (0..300u16).prop_map(PlanStep::Wait),
        1 => select(&[-86_400, -40, -1, 1, 40, 86_400][..]).prop_map(PlanStep::ClockJump),
    ];
    // After this everything is copied afresh, so few runs have it.
    let chore = if fate < 24 {
        prop_oneof![3 => chore, 1 => Just(PlanStep::PurgeAll)].boxed()
    } else {
        chore.boxed()
    };
    let comparisons = usize::from(fate.is_multiple_of(3));
    let stretch = (
        vec(optional(write), STRETCH),
        vec((optional(chore), 0..=STRETCH), 1..=2),
        vec((optional(upheaval), 0..=STRETCH), upheavals..=4 * upheavals),
        vec((optional(comparison(hot_keys, fate.is_multiple_of(4))), 0..=STRETCH), 0..=2 * comparisons),
        optional(fault),
        0..=STRETCH,
    );
    let stretch = stretch.prop_map(|(mut steps, chores, upheavals, comparisons, fault, index)| {
        chores
            .into_iter()
            .chain(upheavals)
            .chain(comparisons)
            .chain([(fault, index)])
            .for_each(|(step, index)| steps.insert(index, step));
        steps
    });
    let plan = (vec(stretch, WRITES / STRETCH), setup(is_restless, is_linked), links(is_linked)).prop_map(
        move |(stretches, setup, links)| {
            let mut setup =
                Setup { links, skips_cascades: is_linked && fate % 5 == 0, hides_columns, ..setup };
            // Left to chance, a cascade would hardly ever run through a table that is not captured.
            if is_linked && fate % 8 == 2 && setup.tables.len() == 3 {
                let first = LinkSetup { on_delete: Action::Cascade, ..setup.links[0] };
                setup.links =
                    Vec::from([0, 1].map(|parent| LinkSetup { child: parent + 1, parent, ..first }));
                setup.excluded = 0b010;
            }
            // Nor would one often reach a table while a single pass keeps and copies it.
            if is_linked && fate % 16 >= 14 {
                let first = setup.links[0];
                let on_delete = if fate % 16 == 15 { Action::Cascade } else { first.on_delete };
                setup.links[0] = LinkSetup {
                    child: 0,
                    parent: 1,
                    on_delete,
                    is_in_key: first.is_in_key && fate % 16 == 14,
                    has_dependents: false,
                    ..first
                };
                setup
                    .links
                    .retain(|link| link.child < link.parent && usize::from(link.parent) < setup.tables.len());
                setup.tables[0].keys = setup.tables[0].keys.max(20);
                setup.tables[..2].iter_mut().for_each(|table| table.keyless = false);
                setup.rows_per_second = 40;
            }
            let mut steps: Vec<_> = stretches.into_iter().flatten().flatten().collect();
            // Left to chance, a job would seldom gain a table while it keeps others.
            if setup.excluded != 0 && fate >= if is_linked { 192 } else { 64 } {
                steps.insert(steps.len() / 2, PlanStep::Exclude(0));
            }
            // Nor would a table often be refused before the sink has had it.
            if let Some(table) = setup.tables.iter().position(|table| table.absent).filter(|_| fate % 4 == 1)
            {
                let changes = [Definition::Create(Birth::Plain, 6), Definition::Spoil(Refuser::Catalog)];
                steps.splice(
                    steps.len() / 3..steps.len() / 3,
                    changes.map(|change| PlanStep::Ddl { table: table as u8, change, hidden: 0 }),
                );
            }
            // Nor would the job often follow such a column, or lose it, and then miss a rename.
            if hides_columns && is_restless && fate % 3 == 0 {
                let ddl = |change| PlanStep::Ddl { table: 0, change, hidden: 0 };
                let rename = ddl(Definition::RenameColumn(fate % 2));
                let seen = match fate % 4 {
                    0 => vec![
                        ddl(Definition::DropColumn(0)),
                        ddl(Definition::Drop),
                        ddl(Definition::Create(Birth::Plain, 6)),
                    ],
                    _ => vec![rename.clone()],
                };
                let unseen = [
                    PlanStep::Wait(200),
                    PlanStep::Partition(50),
                    rename,
                    PlanStep::Rotate,
                    PlanStep::PurgeAll,
                ];
                steps.splice(steps.len() / 2..steps.len() / 2, seen.into_iter().chain(unseen));
            }
            // Nor would a job that has long been live often meet a backlog that is larger than even tight limits.
            if setup.tight == (true, true, true) && fate % 16 == 5 {
                steps.insert(STRETCH, PlanStep::Wait(15_000));
                for step in steps.iter_mut().skip(STRETCH) {
                    if let PlanStep::Write { statements, .. } = step {
                        statements.push((0, Statement::Update(0, 9)));
                    }
                }
            }
            // Nor would a request often come while another waits.
            let is_request = |step: &PlanStep| {
                matches!(step, PlanStep::Resync(_) | PlanStep::Park(..) | PlanStep::Repair(..))
            };
            if let Some(index) = steps.iter().position(is_request).filter(|_| is_restless && fate % 3 == 1) {
                steps.splice(index..index, [PlanStep::Park(fate % 2, None), PlanStep::Park(fate / 2, None)]);
            }
            // Nor would a recheck often come before a later write has shown what a skipped cascade left.
            if setup.skips_cascades {
                for index in (0..steps.len()).step_by(12).rev() {
                    steps.splice(index..index, [PlanStep::CatchUp, PlanStep::Wait(u16::from(fate % 4) * 60)]);
                }
            }
            Plan { schedule: seed, setup, steps }
        },
    );
    plan.new_tree(&mut runner).expect("nothing is filtered")
}

/// A choice among a random subset, of at least `least`, of `all`.
fn some<T: std::fmt::Debug + 'static>(
    all: Vec<BoxedStrategy<T>>,
    least: usize,
    runner: &mut TestRunner,
) -> Union<BoxedStrategy<T>> {
    let count = all.len();
    Union::new(subsequence(all, least..=count).new_tree(runner).expect("nothing is filtered").current())
}

/// A step that is there at first, and that shrinking can drop.
fn optional(step: impl Strategy<Value = PlanStep>) -> impl Strategy<Value = Option<PlanStep>> {
    (proptest::bool::weighted(1.0), step).prop_map(|(kept, step)| kept.then_some(step))
}

fn links(is_linked: bool) -> impl Strategy<Value = Vec<LinkSetup>> {
    let on_delete = select(
        &[Action::Cascade, Action::Cascade, Action::Cascade, Action::SetNull, Action::SetNull, Action::None]
            [..],
    );
    let on_update = select(&[Action::Cascade, Action::Cascade, Action::SetNull, Action::None][..]);
    // Left to chance, most tables would be in a cycle.
    let ends = prop_oneof![3 => (0..2u8).prop_map(|parent| (parent + 1, parent)), 2 => (0..3u8, 0..3u8)];
    let link = (ends, on_delete, on_update, proptest::bool::weighted(0.5), proptest::bool::weighted(0.03));
    let link = link.prop_map(|((child, parent), on_delete, on_update, is_in_key, has_dependents)| {
        LinkSetup { child, parent, on_delete, on_update, is_in_key, has_dependents }
    });
    vec(link, if is_linked { 1..=4 } else { 0..=0 })
}

fn shape() -> impl Strategy<Value = Shape> + Clone {
    [0.3, 0.25, 0.15, 0.02].map(proptest::bool::weighted).prop_map(
        |[composite_key, composite_unique, long_rows, wide]| Shape {
            composite_key,
            composite_unique,
            long_rows,
            wide,
        },
    )
}

fn setup(is_restless: bool, is_linked: bool) -> impl Strategy<Value = Setup> {
    let restless = move |chance| proptest::bool::weighted(if is_restless { chance } else { 0.0 });
    let keyless = proptest::bool::weighted(if is_linked {
        0.15
    } else if is_restless {
        0.25
    } else {
        0.0
    });
    let table = (
        any::<bool>(),
        select(&[1, 3, 8, 20, KEYS_MAX][..]),
        if is_linked { 3..=4 } else { 0..=4u8 },
        keyless,
        restless(if is_linked { 0.05 } else { 0.15 }),
        shape(),
    );
    let table = table.prop_map(|(text_key, keys, filled, keyless, absent, shape)| TableSetup {
        text_key,
        keys,
        filled,
        keyless,
        absent,
        shape,
    });
    let most = if is_linked { 3 } else { TABLES_MAX.into() };
    let tables =
        prop_oneof![9 => vec(table.clone(), 1 + usize::from(is_linked)..=3), 1 => vec(table, 3..=most)];
    let rarely = || proptest::bool::weighted(0.25);
    let sink = select(
        &[
            SinkKind::Atomic,
            SinkKind::Atomic,
            SinkKind::Convergent,
            SinkKind::Volatile,
            SinkKind::Convergent,
            SinkKind::InProcess,
        ][..],
    );
    let limits = (
        select(&[1, 2, 3, 5, 100][..]),
        1..=4usize,
        prop_oneof![3 => (rarely(), rarely(), rarely()), 1 => Just((true, true, true))],
    );
    let excludes = if is_linked { proptest::bool::weighted(0.3) } else { restless(0.2) };
    let start = (restless(0.2), restless(0.2), (restless(0.3), 0..12u8), (excludes, 0..8u8));
    // A copy at full speed is over before most DDL comes.
    let slow = if is_restless || is_linked { 6 } else { 1 };
    let rate = prop_oneof![15 => Just(0), slow => select(&[20, 100, 500][..])];
    let server = (any::<bool>(), rarely(), any::<bool>());
    (tables, server, sink, any::<bool>(), limits, rarely(), start, rate, any::<bool>()).prop_map(
        move |(
            tables,
            server,
            sink,
            rewrite_unique,
            limits,
            quiet_ending,
            start,
            rows_per_second,
            skips_gaps,
        )| {
            let (gtids, unordered, snapshot_positions) = server;
            let (chunk_rows, readers, tight) = limits;
            let (stop_at_ddl, takeover, late_start, excluded) = start;
            let [late_start, excluded] =
                [late_start, excluded].map(|(is_on, value)| if is_on { value } else { 0 });
            Setup {
                tables,
                gtids,
                unordered,
                sink,
                rewrite_unique,
                chunk_rows,
                // Only more than four meet the limit on the first chunks of a table.
                readers: if readers == 4 && !gtids { 7 } else { readers },
                tight,
                quiet_ending,
                snapshot_positions,
                stop_at_ddl,
                takeover,
                late_start,
                excluded,
                rows_per_second,
                skips_gaps,
                large_batches: readers == 4 && gtids,
                layered: chunk_rows % 2 == usize::from(rewrite_unique),
                commit_interval_ms: if readers == 3 && snapshot_positions { 40 } else { 0 },
                needs_history: readers % 2 == 0,
                write_only: chunk_rows == 3 && !skips_gaps,
                paged_catalog: chunk_rows == 2,
                table_locks: readers > 1 && !gtids,
                steady_load: readers == 3 && !quiet_ending && !is_linked,
                skips_cascades: false,
                hides_columns: false,
                gentle_requests: snapshot_positions,
                links: Vec::new(),
            }
        },
    )
}

/// What changes the tables, the job's config or the server.
fn upheavals(statement: BoxedStrategy<Statement>, hidden: u16) -> Vec<BoxedStrategy<PlanStep>> {
    let ddl = move |change: BoxedStrategy<Definition>| {
        (0..TABLES_MAX, change, 0..=hidden + 8)
            .prop_map(|(table, change, hidden)| PlanStep::Ddl { table, change, hidden })
            .boxed()
    };
    let birth = select(&[Birth::Plain, Birth::IfAbsent, Birth::Unlogged, Birth::Unparsed][..]);
    let create = (birth, select(&[0, 0, 1, 6][..])).prop_map(|(birth, rows)| Definition::Create(birth, rows));
    let refuser = select(&[Refuser::Catalog, Refuser::Prepare][..]);
    let lost_ddl = select(
        &[
            Definition::Reorder(0),
            Definition::RenameColumn(0),
            Definition::Rekey { keyless: false },
            Definition::Drop,
        ][..],
    );
    vec![
        ddl((0..18u8).prop_map(Definition::AddColumn).boxed()),
        ddl(prop_oneof![(0..18u8).prop_map(Definition::AddColumn), (0..4u8).prop_map(Definition::DropColumn)].boxed()),
        ddl((0..4u8).prop_map(Definition::Reorder).boxed()),
        ddl(prop_oneof![Just(Definition::Comment), (0..4u8).prop_map(Definition::RenameColumn)].boxed()),
        ddl(prop_oneof![3 => Just(Definition::Rewrite), 2 => refuser.prop_map(Definition::Spoil)].boxed()),
        ddl(any::<bool>().prop_map(|keyless| Definition::Rekey { keyless }).boxed()),
        ddl(Just(Definition::Truncate).boxed()),
        ddl(prop_oneof![(0..3u8).prop_map(Definition::Prune), (0..18u8).prop_map(Definition::Rebuild)].boxed()),
        ddl(prop_oneof![statement.clone().prop_map(Definition::Unlogged), (0..2u8).prop_map(Definition::Relink)].boxed()),
        // A table that is gone takes no writes, so it should soon be back.
        ddl(prop_oneof![9 => create.clone(), 2 => Just(Definition::Drop), 1 => Just(Definition::DropDatabase)].boxed()),
        ddl(prop_oneof![3 => create, 1 => Just(Definition::Drop)].boxed()),
        ddl(prop_oneof![3 => (0..TABLES_MAX).prop_map(Definition::Swap), 1 => statement.clone().prop_map(Definition::LostXa)].boxed()),
        prop_oneof![weighted(0.6, 0..TABLES_MAX).prop_map(PlanStep::Resync), (0..1u8 << TABLES_MAX).prop_map(PlanStep::Exclude)].boxed(),
        (weighted(0.6, 0..TABLES_MAX), 4..24u8).prop_map(|(table, crash)| PlanStep::ResyncOnce(table, crash)).boxed(),
        prop_oneof![2 => (0..1u8 << TABLES_MAX).prop_map(PlanStep::Exclude), 1 => (0..1u8 << TABLES_MAX).prop_map(PlanStep::DropRemoved)].boxed(),
        (0..150u16, vec((0..TABLES_MAX, statement), 0..=4), weighted(0.3, (0..TABLES_MAX, lost_ddl))).prop_map(|(down, lost, ddl)| PlanStep::LoseTail(down, lost, ddl)).boxed(),
        prop_oneof![(0..TABLES_MAX, weighted(0.7, 0..24u8)).prop_map(|(table, crash)| PlanStep::Park(table, crash)), weighted(0.8, 0..TABLES_MAX).prop_map(PlanStep::Resync)].boxed(),
        (any::<u8>(), select(&[0, 0, 0, 1, 5][..])).prop_map(|(shuffle, lost)| PlanStep::Failover { shuffle, lost }).boxed(),
    ]
}

/// A few hot keys are spread over the table, so that they fall in different chunks.
fn key(hot_keys: u8) -> impl Strategy<Value = u8> {
    (0..hot_keys).prop_map(move |hot| if hot_keys == KEYS_MAX { hot } else { hot * 7 })
}

fn comparison(hot_keys: u8, is_harmless: bool) -> impl Strategy<Value = PlanStep> {
    let harm = (select(&[Harm::Lose as fn(u8) -> Harm, Harm::Alter, Harm::Add][..]), key(hot_keys));
    let harms =
        vec((0..TABLES_MAX, harm.prop_map(|(harm, key)| harm(key))), 0..=if is_harmless { 0 } else { 6 });
    (any::<bool>(), weighted(0.3, 0..TABLES_MAX), harms).prop_map(|(repairs, table, harms)| match repairs {
        true => PlanStep::Repair(table, harms),
        false => PlanStep::Verify(table, harms),
    })
}

fn statements(hot_keys: u8) -> Vec<BoxedStrategy<Statement>> {
    let key = move || key(hot_keys);
    vec![
        (key(), 0..2 * KEYS_MAX).prop_map(|(key, seat)| Statement::Insert(key, seat)).boxed(),
        (key(), select(&[0, 0, 0, 2, 9][..])).prop_map(|(key, more)| Statement::Update(key, more)).boxed(),
        (key(), 0..KEYS_MAX).prop_map(|(from, to)| Statement::Move(from, to)).boxed(),
        key().prop_map(Statement::ChangeKeyCase).boxed(),
        (key(), key()).prop_map(|(a, b)| Statement::Swap(a, b)).boxed(),
        key().prop_map(Statement::Delete).boxed(),
        prop_oneof![3 => (key(), 1..5u8).prop_map(|(key, more)| Statement::Purge(key, more)), 1 => key().prop_map(Statement::Orphan)].boxed(),
    ]
}

fn faults() -> Vec<BoxedStrategy<PlanStep>> {
    let target = || select(&[Target::Sink, Target::Store][..]);
    let duration = || prop_oneof![8 => 1..120u16, 2 => 120..2_000u16, 1 => 20_000..25_000u16];
    vec![
        (0..40u8, weighted(0.4, 0..40u8)).prop_map(|(after, again)| PlanStep::Crash { after, again }).boxed(),
        Just(PlanStep::PowerCut).boxed(),
        Just(PlanStep::Stop).boxed(),
        (target(), 1..60u16).prop_map(|(target, late)| PlanStep::LateWrite(target, late)).boxed(),
        duration().prop_map(PlanStep::Pause).boxed(),
        (1..200u16).prop_map(PlanStep::Zombie).boxed(),
        duration().prop_map(PlanStep::Partition).boxed(),
        (0..6u8).prop_map(PlanStep::HalfOpen).boxed(),
        (0..12u8).prop_map(PlanStep::CutStream).boxed(),
        (0..8u8, 5..200u16).prop_map(|(which, slow)| PlanStep::SlowCall(which, slow)).boxed(),
        (50..600u16).prop_map(PlanStep::SlowStream).boxed(),
        (0..150u16).prop_map(PlanStep::RestartSource).boxed(),
        target().prop_map(PlanStep::FailWrite).boxed(),
        target().prop_map(PlanStep::LoseWriteReply).boxed(),
        (target(), 1..200u16).prop_map(|(target, full)| PlanStep::FullDisk(target, full)).boxed(),
        (20..1_000u16).prop_map(PlanStep::SlowSink).boxed(),
        Just(PlanStep::Wipe).boxed(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_has_its_writes_and_reads_back_from_its_text() {
        for seed in 0..50 {
            let plan = Plan::generate(seed);
            assert_eq!(
                plan.steps.iter().filter(|step| matches!(step, PlanStep::Write { .. })).count(),
                WRITES
            );
            assert_eq!(Plan::from_text(&plan.to_text()), Ok(plan));
        }
    }
}
