//! The work done for each row: rewriting updates, and writing JSON.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use plimsoll_engine::machine::{Entry, Input, Limits, Machine, Progress, Stage, Start};
use plimsoll_engine::source::{Changes, ChangesWriter, Described};
use plimsoll_engine::{BatchId, Column, Op, Position, Table, TableName, Transaction, UniqueIndex, Value};
use plimsoll_jsonl::RowFormat;

const ROWS: i64 = 1000;

fn table() -> Arc<Table> {
    let columns =
        [("id", "bigint"), ("total", "decimal(12,2)"), ("weight", "double"), ("note", "varchar(200)")];
    let columns = columns.map(|(name, sql_type)| Column::new(name, sql_type, false)).into();
    Arc::new(Table::new(TableName::new("shop", "orders"), columns, UniqueIndex::new("PRIMARY", vec![0])))
}

/// Updates that each add `shift` to the key.
fn updates(shift: i64) -> Changes {
    let (mut changes, note) = (ChangesWriter::default(), format!("Grüße {}", "0123456789abcdef".repeat(4)));
    for id in 0..ROWS {
        changes.start(Op::Update);
        for id in [id, id + shift] {
            let values =
                [Value::Int(id), Value::Text("1234.50"), Value::Double(id as f64 / 7.0), Value::Text(&note)];
            changes.image(|row| values.into_iter().for_each(|value| row.push(value)));
        }
    }
    changes.finish()
}

/// A machine whose one table is live, inside a transaction.
fn machine() -> Machine {
    let described = Some(Described { table: table(), estimated_rows: 0, estimated_row_bytes: 0 });
    let entry = Arc::new(Entry { described, stage: Stage::Live, ..Entry::new(table().name.clone()) });
    let progress = Progress { surveyed: true, tables: Arc::new([(0, entry)].into()), ..Progress::default() };
    let start = Start::new(1, 1, Some(BatchId::new(1, 1, 1)), progress);
    let mut machine = Machine::new(start, Limits::default());
    machine.handle(Input::Begin(Transaction::new(Position::new(1, 4), 0))).expect("a transaction may begin");
    machine
}

fn rows(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rows");
    group.throughput(Throughput::Elements(ROWS as u64));
    for (name, changes) in [("updates in place", updates(0)), ("updates of the key", updates(ROWS))] {
        let route = |machine: &mut Machine| {
            machine.handle(Input::Rows { table: 0, changes: changes.clone(), sort_keys: None })
        };
        group.bench_function(name, |bencher| bencher.iter_batched_ref(machine, route, BatchSize::LargeInput));
    }
    let (format, changes, mut out) = (RowFormat::new(&table()), updates(0), Vec::new());
    group.bench_function("json", |bencher| {
        bencher.iter(|| {
            out.clear();
            changes
                .iter()
                .flat_map(|record| record.after)
                .try_for_each(|row| format.write(row, black_box(&mut out)))
        });
    });
    group.finish();
}

criterion_group!(benches, rows);
criterion_main!(benches);
