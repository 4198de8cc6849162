//! The work done for each row and each batch, on rows like those of the side-by-side benchmark.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use plimsoll_engine::machine::{Entry, Input, Limits, Machine, Output, Progress, Request, Stage, Start};
use plimsoll_engine::source::{Changes, ChangesWriter, Chunk, Described, Packed, Proof};
use plimsoll_engine::{BatchId, Column, Op, Position, Table, TableName, Transaction, UniqueIndex, Value};
use plimsoll_jsonl::RowFormat;

const ROWS: i64 = 1000;
const COLUMNS: [(&str, &str); 5] = [
    ("id", "bigint"),
    ("total", "decimal(12,2)"),
    ("weight", "double"),
    ("placed_at", "datetime(6)"),
    ("note", "varchar(200)/utf8mb4"),
];
/// The table map of those columns.
const MAP: &[u8] = b"\x01\0\0\0\0\0\0\0\x01d\0\x01t\0\x05\x08\xf6\x05\x12\x0f\x06\x0c\x02\x08\x06\x20\x03\0";
const NOTE: &str = "Grüße 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const START: Position = Position::new(1, 4);
const END: Position = Position::new(1, 400);

fn table() -> Arc<Table> {
    let columns = COLUMNS.map(|(name, sql_type)| Column::new(name, sql_type, false)).into();
    Arc::new(Table::new(TableName::new("shop", "orders"), columns, UniqueIndex::new("PRIMARY", vec![0])))
}

/// A row event that inserts them all.
fn event() -> Vec<u8> {
    let mut event = b"\x01\0\0\0\0\0\0\0\x02\0\x05\x1f".to_vec();
    for id in 0..ROWS {
        event.push(0);
        event.extend(id.to_le_bytes());
        event.extend(b"\x80\0\0\x04\xd2\x32");
        event.extend((id as f64 / 7.0).to_le_bytes());
        event.extend(b"\x99\xb2\x42\0\0\x01\xe2\x40");
        event.extend((NOTE.len() as u16).to_le_bytes().into_iter().chain(NOTE.bytes()));
    }
    event
}

/// One change for each list of ids, which are those of its images.
fn changes<const IMAGES: usize>(op: Op, ids: impl Iterator<Item = [i64; IMAGES]>) -> Changes {
    let mut changes = ChangesWriter::default();
    for ids in ids {
        changes.start(op);
        for id in ids {
            let [total, placed_at, note] = ["1234.50", "2024-01-01 00:00:00.123456", NOTE].map(Value::Text);
            let values = [Value::Int(id), total, Value::Double(id as f64 / 7.0), placed_at, note];
            changes.image(|row| values.into_iter().for_each(|value| row.push(value)));
        }
    }
    changes.finish()
}

fn give(machine: &mut Machine, input: Input) {
    machine.handle(input).expect("the input is in order");
}

/// A machine with one table at this stage, between transactions.
fn machine(stage: Stage) -> Machine {
    let described = Some(Described { table: table(), estimated_rows: 0, estimated_row_bytes: 0 });
    let entry = Arc::new(Entry { described, stage, ..Entry::new(table().name.clone()) });
    let progress = Progress { surveyed: true, tables: Arc::new([(0, entry)].into()), ..Progress::default() };
    Machine::new(Start::new(1, 1, Some(BatchId::new(1, 1, 1)), progress), Limits::default())
}

fn in_transaction() -> Machine {
    let mut machine = machine(Stage::Live);
    give(&mut machine, Input::Begin(Transaction::new(END, 0)));
    machine
}

/// A machine with a chunk in flight, of whose rows one in ten has been updated since, and the chunk's reply.
fn reading(rows: &Changes) -> (Machine, Input) {
    let mut machine = machine(Stage::Uncopied);
    let id = loop {
        match machine.poll_request().expect("the copy goes on") {
            Request::Prove => give(&mut machine, Input::Proof(Proof { end: START, ..Proof::default() })),
            Request::Cut { copy, .. } => give(&mut machine, Input::Cuts { copy, bounds: Vec::new() }),
            Request::Read { id, .. } => break id,
            other => panic!("{other:?} is not needed"),
        }
    };
    let updated = || (0..ROWS).step_by(10).map(|id| [id, id]);
    let mut sort_keys = Packed::default();
    updated().flatten().for_each(|id| sort_keys.push_with(|out| out.extend(id.to_be_bytes())));
    give(&mut machine, Input::Begin(Transaction::new(END, 0)));
    give(
        &mut machine,
        Input::Rows { table: 0, changes: changes(Op::Update, updated()), sort_keys: Some(sort_keys) },
    );
    give(&mut machine, Input::Commit);
    (machine, Input::Chunk { id, chunk: Chunk { rows: rows.clone(), rest: None, high: END } })
}

fn rows(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rows");
    group.throughput(Throughput::Elements(ROWS as u64));

    let decode = plimsoll_mysql::bench_decoder(&COLUMNS.map(|(_, sql_type)| sql_type), MAP, event());
    assert_eq!(decode(), changes(Op::Insert, (0..ROWS).map(|id| [id])));
    group.bench_function("decode", |bencher| bencher.iter(&decode));

    let copied = changes(Op::Read, (0..ROWS).map(|id| [id]));
    let merge = |(mut machine, chunk): (Machine, Input)| {
        give(&mut machine, chunk);
        assert!(machine.is_live());
        machine
    };
    group.bench_function("merge", |bencher| {
        bencher.iter_batched(|| reading(&copied), merge, BatchSize::LargeInput)
    });

    for (name, shift) in [("rewrite none", 0), ("rewrite all", ROWS)] {
        let changes = changes(Op::Update, (0..ROWS).map(|id| [id, id + shift]));
        let route = |machine: &mut Machine| {
            give(machine, Input::Rows { table: 0, changes: changes.clone(), sort_keys: None })
        };
        group.bench_function(name, |bencher| {
            bencher.iter_batched_ref(in_transaction, route, BatchSize::LargeInput)
        });
    }

    let format = RowFormat::new(&table());
    let mut out = Vec::new();
    group.bench_function("json", |bencher| {
        bencher.iter(|| {
            out.clear();
            copied
                .iter()
                .flat_map(|record| record.after)
                .try_for_each(|row| format.write(row, black_box(&mut out)))
        });
    });
    group.finish();
}

/// Seals a batch of one transaction, and encodes its checkpoint as the store gets it. The sync is the disk's affair.
fn checkpoint(criterion: &mut Criterion) {
    let inserted = || {
        let mut machine = in_transaction();
        give(
            &mut machine,
            Input::Rows { table: 0, changes: changes(Op::Insert, [[1]].into_iter()), sort_keys: None },
        );
        machine
    };
    let seal = |machine: &mut Machine| {
        give(machine, Input::Commit);
        let sealed = std::iter::from_fn(|| machine.poll_output()).last();
        let Some(Output::Seal { checkpoint, .. }) = sealed else { panic!("the batch is sealed") };
        serde_json::to_vec(&checkpoint.without_tables())
    };
    criterion.bench_function("checkpoint", |bencher| {
        bencher.iter_batched_ref(inserted, seal, BatchSize::SmallInput)
    });
}

criterion_group!(benches, rows, checkpoint);
criterion_main!(benches);
