//! What a source will do: its binlog, and what it holds after each transaction.

use plimsoll_engine::machine::{Input, Limits};
use plimsoll_engine::source::Effect;

use crate::fixture::*;
use crate::source::{Contents, Source};

/// Something that a client does to a table. Where it makes no sense, nothing happens.
#[derive(Clone, Copy, Debug)]
pub enum Deed {
    /// A row leaves one key and arrives at another. Whether that is an insert, an update, a move or a delete follows
    /// from which of them are taken.
    Move(u8, u8),
    Rotate,
    Truncate,
    Drop,
    Create,
    /// Makes the table without logging that, and gives it a row.
    Appear,
    /// Leaves a table with another shape and other rows. Unless `named`, the job learns only the database.
    Replace {
        keyless: bool,
        named: bool,
    },
}

/// An event of the binlog, with the shape that its table had before.
#[derive(Debug)]
pub enum Logged {
    Rows(usize, Shape, Edit),
    Alter(usize, Shape),
    Ddl(Input),
}

#[derive(Debug)]
pub struct Script {
    pub limits: Limits,
    pub gtids: bool,
    pub transactions: Vec<Vec<Logged>>,
    /// The tables before any transaction, and after each.
    pub history: Vec<Source>,
    /// Whether steps are joined, to keep the states few: a transaction is streamed in one, output is committed at
    /// once, cuts and the catalog are answered at once, and any other answer arrives with the source's last look.
    pub coarse: bool,
}

impl Script {
    /// Begins with `tables`, each a shape and its keys. One more may be made later, and deeds on any other table fall
    /// on one of those.
    pub fn new(
        tables: impl IntoIterator<Item = (Shape, Vec<u8>)>,
        transactions: &[Vec<(usize, Deed)>],
    ) -> Self {
        let add = |source: Source, (table, (shape, keys)): (_, (_, Vec<_>))| source.with(table, shape, &keys);
        let mut source = tables.into_iter().enumerate().fold(Source::default(), add);
        let tables = source.0.len() + 1;
        let mut history = vec![source.clone()];
        let mut version = 0;
        let transactions = transactions.iter().map(|deeds| {
            let events = deeds.iter().filter_map(|&(table, deed)| {
                version += 1;
                perform(&mut source, table % tables, deed, version)
            });
            let events = events.collect();
            history.push(source.clone());
            events
        });
        let transactions = transactions.collect();
        Self { limits: Limits::default(), gtids: false, transactions, history, coarse: false }
    }
}

fn perform(source: &mut Source, number: usize, deed: Deed, version: u8) -> Option<Logged> {
    let effect = match deed {
        Deed::Move(from, to) => {
            let contents = source.0.get_mut(&number)?;
            let edit = move_row(contents, from, to, version);
            return (edit != (None, None)).then_some(Logged::Rows(number, contents.shape, edit));
        }
        Deed::Rotate => {
            let shape = &mut source.0.get_mut(&number)?.shape;
            return Some(Logged::Alter(number, std::mem::replace(shape, shape.rotated())));
        }
        Deed::Truncate => {
            source.0.get_mut(&number)?.rows.clear();
            Effect::Truncate
        }
        Deed::Drop => source.0.remove(&number).map(|_| Effect::Drop)?,
        Deed::Create => {
            source.0.entry(number).or_insert(Contents { shape: KEYED, rows: Vec::new() });
            Effect::CreateIfAbsent
        }
        Deed::Appear => {
            source.0.entry(number).or_insert(Contents { shape: KEYED, rows: Vec::new() });
            return perform(source, number, Deed::Move(0, 0), version);
        }
        Deed::Replace { keyless, named } => {
            let mut shape = source.0.get(&number).map_or(KEYED, |old| old.shape.rotated());
            shape.keyless = keyless;
            source
                .0
                .insert(number, Contents { shape, rows: [0, 3, 5].map(|key| (key, key, version)).into() });
            return Some(Logged::Ddl(ddl(if named { table(number) } else { database() }, replace())));
        }
    };
    Some(Logged::Ddl(ddl(table(number), effect)))
}

fn move_row(Contents { shape, rows }: &mut Contents, from: u8, to: u8, version: u8) -> Edit {
    let before = rows.iter().position(|row| row.0 == from).map(|index| rows.remove(index));
    let after = match rows.iter().find(|row| row.0 == to) {
        None => Some((to, to, version)),
        Some(&twin) => (shape.keyless && before.is_none()).then_some(twin),
    };
    rows.extend(after);
    rows.sort_unstable();
    (before, after)
}
