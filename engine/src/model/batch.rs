//! What a sink is given: batches, in parts.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::changes::{Changes, Op, Record};
use super::named;
use super::position::Position;
use super::reshape::Reshape;
use super::row::Row;
use super::table::Table;
use crate::{Error, ErrorKind};

/// About what an item or an image takes beside its rows. It is a constant, so that a recording replays under any
/// compiler.
pub(crate) const OVERHEAD_BYTES: usize = 80;

/// A batch's name. A sink stores it with the batch's rows, as text if it likes.
///
/// ```
/// # use plimsoll_engine::BatchId;
/// let id: BatchId = "00000000000000ff-2-7".parse()?;
/// assert_eq!((id.job, id.epoch, id.number), (255, 2, 7));
/// assert_eq!(id.to_string(), "00000000000000ff-2-7");
/// # Ok::<(), plimsoll_engine::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BatchId {
    /// The job, chosen at random when its state was made.
    pub job: u64,
    /// The run that made the batch.
    pub epoch: u64,
    /// One more than the number of the batch before it. The first is 1.
    pub number: u64,
}

impl BatchId {
    /// The name of batch `number`, made by run `epoch` of `job`.
    pub const fn new(job: u64, epoch: u64, number: u64) -> Self {
        Self { job, epoch, number }
    }
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}-{}", self.job, self.epoch, self.number)
    }
}

impl FromStr for BatchId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (job, rest) = text.split_once('-')?;
            let (epoch, number) = rest.split_once('-')?;
            Some(Self::new(u64::from_str_radix(job, 16).ok()?, epoch.parse().ok()?, number.parse().ok()?))
        };
        parse().ok_or_else(|| Error::new(ErrorKind::Sink, format!("{text:?} is not the name of a batch")))
    }
}

/// The source transaction that made a change.
// Saved parts and traces hold it by position, for speed. A new field needs `#[serde(skip)]`, or new versions of both
// formats that still read the old ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transaction {
    /// Where it ends in the binlog.
    pub end: Position,
    /// When the source logged it, in seconds since 1970.
    pub unix_seconds: u64,
}

impl Transaction {
    /// The transaction that ends at `end`.
    pub const fn new(end: Position, unix_seconds: u64) -> Self {
        Self { end, unix_seconds }
    }
}

/// One thing for a sink to apply.
///
/// A sink that meets a variant it does not know must return an error: skipping one loses data.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A table's schema, ahead of the first row of a copy. It replaces any earlier one, and then comes only once that row
    /// has been read. The sink has been given no rows of the table, or none since a `Recopy`.
    Schema(&'a Arc<Table>),
    /// The same, in a job that starts with no copy. The sink has the table's rows from elsewhere, and keeps them.
    /// `Copied` follows at once.
    Inherit(&'a Arc<Table>),
    /// A change to one row.
    Change(Change<'a>),
    /// The table's copy is complete: from here on, the sink has been given all of its rows.
    Copied(&'a Arc<Table>),
    /// The table changes shape. Bring the rows held into the new one. Its batch holds no other event.
    Reshape(&'a Reshape),
    /// The source emptied the table. Forget its rows.
    Truncate(&'a Arc<Table>),
    /// The table's rows are not current any more, and get no further changes. Any new copy begins with a new `Schema`. Keep
    /// them for readers until then, and better still, apart from the new ones, until `Copied` or `Drop`. For a table that is
    /// parked or is not captured any more, that may be long.
    Recopy(&'a Arc<Table>),
    /// The table is gone, or the job has been told to drop it. Forget it.
    Drop(&'a Arc<Table>),
}

/// A change to one row. Removing `before` and then adding `after` applies any of them. In a table with no key, that
/// is one of the rows that equal `before`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Change<'a> {
    /// The row's table.
    pub table: &'a Arc<Table>,
    /// What happened.
    pub op: Op,
    /// Exactly the row that the sink holds, for an update or a delete.
    pub before: Option<Row<'a>>,
    /// The row from now on, for anything but a delete.
    pub after: Option<Row<'a>>,
    /// The transaction that made the change, or `None` for a copied row. A repair's correction has the position at
    /// which it is right, and the time at which it was made.
    pub transaction: Option<Transaction>,
    /// Set if this is a half of an update that was [split](crate::Rewrite) into a delete and the insert that follows at
    /// once. The delete has the new row here, and the insert the old one. It is `None` while the table is being copied,
    /// since the sink may then get only one half.
    pub other_half: Option<Row<'a>>,
}

/// The machine's output about one table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Item<T = Arc<Table>> {
    /// The table.
    pub table: T,
    /// What befalls it.
    pub body: Body,
}

/// Most of these become the [`Event`] of the same name. The last four reach no sink: the driver turns them into
/// findings and corrections.
// Add variants only at the end: saved parts go by their places.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Body {
    /// [`Event::Schema`].
    Schema,
    /// [`Event::Inherit`].
    Inherit,
    /// Changes from the stream, or with no transaction copied rows.
    Rows(Option<Transaction>, Changes),
    /// [`Event::Copied`].
    Copied,
    /// [`Event::Reshape`].
    Reshape(#[serde(with = "named")] Arc<Reshape>),
    /// [`Event::Truncate`].
    Truncate,
    /// [`Event::Recopy`].
    Recopy,
    /// [`Event::Drop`].
    Drop,
    /// Rows that a table being verified has at this position. Those that are not [`Op::Read`] have just been streamed, into a
    /// range that has been compared.
    Checked(Position, Changes),
    /// At this position it has no rows but those that were checked, and is now verified.
    Verified(Position),
    /// The catalog shows it created, altered or dropped, though the binlog does not.
    Unlogged,
    /// Its comparison is called off, and a later run will begin another.
    Postponed,
}

impl Body {
    /// Its rows, if it has any.
    pub fn changes(&self) -> Option<&Changes> {
        match self {
            Self::Rows(_, changes) | Self::Checked(_, changes) => Some(changes),
            _ => None,
        }
    }
}

impl Item {
    /// Its [`Body::Rows`], one by one.
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        let (table, mut rows) = (&self.table, None);
        if let Body::Rows(transaction, changes) = &self.body {
            rows = Some((*transaction, changes.with_other_halves()));
        }
        std::iter::from_fn(move || {
            let (transaction, records) = rows.as_mut()?;
            let (Record { op, before, after }, other_half) = records.next()?;
            Some(Change { table, op, before, after, transaction: *transaction, other_half })
        })
    }

    /// The memory that the item holds on to.
    pub(crate) fn size_bytes(&self) -> usize {
        OVERHEAD_BYTES + self.body.changes().map_or(0, Changes::size_bytes)
    }
}

/// A piece of a batch, of bounded size. Cloning it copies no rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "SavedPart", try_from = "SavedPart")]
pub struct Part(pub(crate) Arc<[Item]>);

/// A part as it is stored: each of its schemas once, and its items with their places among those.
#[derive(Default, Serialize, Deserialize)]
struct SavedPart {
    #[serde(with = "named")]
    tables: Vec<Arc<Table>>,
    items: Vec<Item<usize>>,
}

impl From<Part> for SavedPart {
    fn from(part: Part) -> Self {
        let Self { mut tables, mut items } = Self::default();
        for Item { table, body } in part.0.iter() {
            let place = tables.iter().rposition(|known| Arc::ptr_eq(known, table)).unwrap_or_else(|| {
                tables.push(Arc::clone(table));
                tables.len() - 1
            });
            items.push(Item { table: place, body: body.clone() });
        }
        Self { tables, items }
    }
}

impl TryFrom<SavedPart> for Part {
    type Error = &'static str;

    fn try_from(SavedPart { tables, items }: SavedPart) -> Result<Self, Self::Error> {
        let items = items.into_iter().map(|Item { table, body }| {
            Ok(Item { table: Arc::clone(tables.get(table).ok_or("a schema is missing")?), body })
        });
        items.collect::<Result<_, _>>().map(Self)
    }
}

impl Part {
    /// What to apply, in order.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let (mut items, mut rows) = (self.0.iter(), None);
        // Nested `flat_map`s would move their state for each row.
        std::iter::from_fn(move || {
            loop {
                if let Some(change) = rows.as_mut().and_then(Iterator::next) {
                    return Some(Event::Change(change));
                }
                let item @ Item { table, body } = items.next()?;
                return Some(match body {
                    Body::Schema => Event::Schema(table),
                    Body::Inherit => Event::Inherit(table),
                    Body::Copied => Event::Copied(table),
                    Body::Reshape(reshape) => Event::Reshape(reshape),
                    Body::Truncate => Event::Truncate(table),
                    Body::Recopy => Event::Recopy(table),
                    Body::Drop => Event::Drop(table),
                    Body::Rows(..) => {
                        rows = Some(item.changes());
                        continue;
                    }
                    Body::Checked(..) | Body::Verified(_) | Body::Unlogged | Body::Postponed => {
                        unreachable!("the driver compares these")
                    }
                });
            }
        })
    }

    /// A part with these items, for a replay.
    #[doc(hidden)]
    pub fn from_items(items: Vec<Item>) -> Self {
        Self(items.into())
    }

    /// The machine's output as it is, for the recorder.
    #[doc(hidden)]
    pub fn items(&self) -> &[Item] {
        &self.0
    }

    /// The memory that its rows take.
    pub fn size_bytes(&self) -> usize {
        self.0.iter().map(Item::size_bytes).sum()
    }
}
