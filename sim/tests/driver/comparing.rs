//! What a sink can tell a comparison, and comparisons that are larger than the simulation's.

use std::sync::Arc;
use std::time::SystemTime;

use plimsoll_engine::run::Options;
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{ErrorKind, Holdings, Repair, Resync, Row, Table, TableName, Value};
use plimsoll_sim::plan::{Definition, Statement, TableSetup};

use crate::rig::{Rig, setup, table, test, test_on, test_with};

fn row(values: [Value<'_>; 3]) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.into_iter().for_each(|value| RowWriter::new(&mut bytes).push(value));
    bytes
}

fn numbers(key: i64, seat: i64, version: i64) -> Vec<u8> {
    row([key, seat, version].map(Value::Int))
}

fn repairing() -> Options {
    Options { repair: Some(Repair::All), ..Options::default() }
}

async fn findings(rig: &Rig) -> Vec<String> {
    rig.sync(repairing()).await;
    std::mem::take(&mut rig.state().findings)
}

fn first(holdings: &Holdings) -> Arc<Table> {
    Arc::clone(holdings.tables().next().unwrap())
}

#[test]
fn each_kind_of_difference_is_reported_and_corrected() {
    test_on(vec![table(3)], async |rig| {
        rig.sync(Options::default()).await;
        let right = rig.state().rows.clone();
        let wrong = vec![numbers(0, 0, 0), numbers(1, 1, 7), numbers(5, 5, 0), numbers(-4, 4, 0)];
        rig.state().rows.insert("sim.t0".to_owned(), wrong);
        let wanted = [
            "different Int(1) [2]",
            "missing Int(2) []",
            "stray Int(-4) []",
            "stray Int(5) []",
            "compared sim.t0",
        ];
        assert_eq!(findings(&rig).await, wanted);
        assert_eq!(rig.state().rows, right);
    });
}

#[test]
fn a_sink_can_look_rows_up_and_take_them_back() {
    for keyless in [false, true] {
        test_on(vec![TableSetup { keyless, ..table(1) }], async |rig| {
            rig.sync(Options::default()).await;
            rig.state().after_read_back = Some(|holdings| {
                let table = first(holdings);
                let stray = numbers(9, 9, 9);
                let stray = Row::from_bytes(&stray).unwrap();
                holdings.add(&table, stray).unwrap();
                let found = holdings.get(&table, Row::from_bytes(&numbers(9, 0, 0)).unwrap()).unwrap();
                assert_eq!(found.as_deref(), (!table.is_keyless()).then_some(stray.as_bytes()));
                holdings.remove(&table, stray).unwrap();

                let mut other = Table::clone(&table);
                other.name = TableName::new("sim", "other");
                holdings.add(&other, stray).and(holdings.remove(&other, stray)).unwrap();
                assert_eq!(holdings.get(&other, stray).unwrap(), None);
                assert!(format!("{holdings:?}").contains("t0"));
            });
            assert_eq!(findings(&rig).await, ["compared sim.t0"]);
        });
    }
}

#[test]
fn tables_that_are_emptied_in_turn_do_not_share_rows() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        rig.state().after_read_back = Some(|holdings| {
            let tables = Vec::from_iter(holdings.tables().cloned());
            for table in tables.iter().chain(&tables) {
                holdings.empty(&table.name);
                // The last is missing, and so is owed.
                (0..7).for_each(|key| {
                    holdings.add(table, Row::from_bytes(&numbers(key, key, 0)).unwrap()).unwrap()
                });
            }
        });
        let mut found = findings(&rig).await;
        found.sort();
        assert_eq!(found, ["compared sim.t0", "compared sim.t1", "missing Int(7) []", "missing Int(7) []"]);
    });
}

#[test]
fn a_table_that_the_sink_gives_up_is_copied_again() {
    test(async |rig| {
        rig.sync(Options::default()).await;
        let right = rig.state().rows.clone();
        rig.state().rows.remove("sim.t0");
        rig.state().after_read_back =
            Some(|holdings| holdings.give_up(&first(holdings).name, "it is a test"));
        assert_eq!(findings(&rig).await, ["skipped sim.t0: it is a test", "compared sim.t1"]);
        assert_eq!(rig.state().rows, right);
    });
}

#[test]
fn rows_are_compared_as_the_sink_keeps_them() {
    test_on(vec![table(1)], async |rig| {
        rig.sync(Options::default()).await;
        rig.state().rows.insert("sim.t0".to_owned(), vec![numbers(0, 0, -1)]);
        rig.state().after_read_back = Some(|holdings| {
            holdings.keep_as(|_, row, out| {
                row.project(&[0, 1], out);
                RowWriter::new(out).push(Value::Int(-1));
            });
        });
        assert_eq!(findings(&rig).await, ["compared sim.t0"]);
    });
}

#[test]
fn a_table_that_goes_during_a_comparison_is_skipped() {
    test_on(vec![table(8)], async |rig| {
        rig.sync(Options::default()).await;
        rig.define(0, Definition::Drop);
        assert_eq!(findings(&rig).await, ["skipped sim.t0: it is gone"]);
    });
}

fn add_large_strays(rig: &Rig, count: i64) {
    let text = "x".repeat(50 << 10);
    let strays = (100..100 + count).map(|key| row([Value::Int(key), Value::Int(key), Value::Text(&text)]));
    rig.state().rows.get_mut("sim.t0").unwrap().extend(strays);
}

#[test]
fn many_strays_are_deleted_in_bounded_parts() {
    for keyless in [false, true] {
        test_on(vec![TableSetup { keyless, ..table(2) }], async |rig| {
            rig.sync(Options::default()).await;
            let right = rig.state().rows.clone();
            add_large_strays(&rig, 50);
            assert_eq!(findings(&rig).await.len(), 51);
            assert_eq!(rig.state().rows, right);
            assert!((1 << 20..1200 << 10).contains(rig.state().scanned_bytes.iter().max().unwrap()));
            assert!((256 << 10..600 << 10).contains(&rig.state().largest_part_bytes));
        });
    }
}

#[test]
fn of_a_large_batch_that_is_rejected_only_the_end_is_recorded() {
    test_on(vec![table(2)], async |rig| {
        rig.sync(Options::default()).await;
        add_large_strays(&rig, 300);
        rig.state().rejects_above_bytes = Some(12 << 20);
        assert_eq!(rig.start(repairing()).wait().await.unwrap_err().kind(), ErrorKind::Sink);
        let recorded = rig.state().recorded[1].clone();
        assert!(recorded.starts_with("rejected 7 MiB") && recorded.contains("whole: false"), "{recorded}");
    });
}

#[test]
fn corrections_come_in_an_order_that_the_indexes_allow() {
    let cases = [
        (vec![numbers(0, 0, 7), numbers(1, 1, 0)], &["Update Int(0)"][..]),
        (
            vec![numbers(0, 1, 0), numbers(1, 0, 0)],
            &["Delete Int(0)", "Delete Int(1)", "Insert Int(0)", "Insert Int(1)"],
        ),
        (vec![numbers(1, 1, 0), numbers(9, 0, 0)], &["Delete Int(9)", "Insert Int(0)"]),
    ];
    for (held, corrections) in cases {
        test_on(vec![table(2)], async |rig| {
            rig.sync(Options::default()).await;
            rig.state().rows.insert("sim.t0".to_owned(), held);
            findings(&rig).await;
            assert_eq!(rig.state().changes, corrections);
        });
    }
}

#[test]
fn a_stray_goes_before_a_row_whose_key_may_equal_its_own() {
    let mut schema = Table::clone(&plimsoll_sim::model::default_table(0, true, false));
    schema.unique.clear();
    schema.columns[0].collation = Some("utf8mb4_general_ci".to_owned());
    test_with(setup(vec![table(1)]), &[Arc::new(schema)], async |rig| {
        rig.sync(Options::default()).await;
        rig.state()
            .rows
            .insert("sim.t0".to_owned(), vec![row([Value::Text("A00"), Value::Int(0), Value::Int(0)])]);
        findings(&rig).await;
        assert_eq!(rig.state().changes, [r#"Delete Text("A00")"#, r#"Insert Text("a00")"#]);
    });
}

#[test]
fn changes_pass_through_a_comparison_as_they_were_logged() {
    test_on(vec![TableSetup { filled: 3, ..table(4) }], async |rig| {
        rig.sync(Options::default()).await;
        let statements = [Statement::Move(0, 3), Statement::Delete(1), Statement::Insert(0, 9)];
        rig.replica.write(&statements.map(|statement| (0, statement)), SystemTime::now());
        for choice in 0..3 {
            rig.define(0, Definition::AddColumn(9 + 4 * choice));
            rig.update(0);
        }
        assert_eq!(findings(&rig).await, ["compared sim.t0"]);
        assert_eq!(
            rig.state().changes[..4],
            ["Delete Int(0), a half", "Insert Int(3), a half", "Delete Int(1)", "Insert Int(0)"]
        );
    });
}

#[test]
fn small_strays_are_deleted_together() {
    for keyless in [false, true] {
        test_on(vec![TableSetup { keyless, ..table(2) }], async |rig| {
            rig.sync(Options::default()).await;
            rig.state().rows.get_mut("sim.t0").unwrap().extend((100..200).map(|key| numbers(key, key, 0)));
            rig.state().items = 0;
            assert_eq!(findings(&rig).await.len(), 101);
            assert_eq!(rig.state().items, 1);
            assert!(rig.state().scanned_bytes.len() <= 3);
        });
    }
}

#[test]
fn only_tables_that_are_compared_or_new_are_said_to_be_skipped() {
    test_on(vec![table(8), table(8), table(8), TableSetup { absent: true, ..table(8) }], async |rig| {
        rig.sync(Options::default()).await;
        rig.define(2, Definition::Drop);
        rig.define(3, Definition::Create(plimsoll_sim::plan::Birth::Plain, 0));
        let [repair, resync] = ["sim.t0", "sim.t1"].map(|name| vec![name.to_owned()]);
        let options = Options {
            repair: Some(Repair::Tables(repair)),
            resync: Some(Resync::Tables(resync)),
            ..Options::default()
        };
        rig.sync(options).await;
        let mut found = rig.state().findings.clone();
        found.retain(|finding| !finding.starts_with("skipped sim.t1: it is not wholly"));
        assert_eq!(found, ["skipped sim.t3: it is not wholly copied yet", "compared sim.t0"]);
    });
}

#[test]
fn a_key_is_the_same_with_a_sign_or_without() {
    test_on(vec![table(1)], async |rig| {
        rig.sync(Options::default()).await;
        rig.state()
            .rows
            .insert("sim.t0".to_owned(), vec![row([Value::UInt(0), Value::Int(0), Value::Int(0)])]);
        assert_eq!(findings(&rig).await, ["different Int(0) [0]", "compared sim.t0"]);
    });
}
