//! One table as the server has it and as the engine sees it, and the way from the one to the other.
//!
//! The engine's form carries the server's in its notes. So a checkpoint has both, and a change of the rules is noticed.

use std::sync::Arc;

use plimsoll_engine::source::{Changes, ChangesWriter, Effect, RowWriter};
use plimsoll_engine::{Column, Error, ErrorKind, Filling, Reshape, Result, Row, Table, UniqueIndex, Value};

use super::rules::{Rules, Treatment};

pub(super) const WHOLE: &str = "whole";
/// A hash of nothing, which changes with the key.
const KEY_PRINT: &str = "mask";
const HASH_TYPE: &str = "char(64)";

pub(super) struct Screen {
    pub(super) whole: Arc<Table>,
    pub(super) shown: Arc<Table>,
    /// One for each column of `whole`.
    treatments: Vec<Treatment>,
}

/// The server's form of a table that the engine holds.
fn whole_of(table: &Arc<Table>) -> Result<Arc<Table>> {
    let Some(text) = table.notes.get(WHOLE) else { return Ok(Arc::clone(table)) };
    serde_json::from_str(text).map_err(|why| {
        Error::new(ErrorKind::State, format!("the job's record of {} is damaged: {why}", table.name))
            .with_new_copy_of(&table.name, "to go on,")
    })
}

impl Screen {
    pub(super) fn new(whole: Arc<Table>, rules: &Rules) -> Result<Self> {
        let treatments =
            Vec::from_iter(whole.columns.iter().map(|column| rules.treatment(&whole.name, &column.name)));
        let mut screen = Self { shown: Arc::clone(&whole), whole, treatments };
        if !screen.is_clear() {
            screen.shown = Arc::new(screen.narrow(rules)?);
        }
        Ok(screen)
    }

    /// The screen that gave the engine this table. Fails if the rules would now give it another.
    pub(super) fn behind(shown: &Arc<Table>, rules: &Rules) -> Result<Self> {
        let screen = Self::new(whole_of(shown)?, rules)?;
        // Another release may spell the server's form differently.
        let bare = |table: &Table| {
            let mut table = table.clone();
            table.notes.entry(WHOLE.to_owned()).and_modify(String::clear);
            table
        };
        if bare(&screen.shown) == bare(shown) {
            return Ok(Self { shown: Arc::clone(shown), ..screen });
        }
        let name = &shown.name;
        let cause = format!(
            "the sink has {name} with other columns hidden than the config says, or another mask_key"
        );
        Err(Error::new(ErrorKind::Source, cause).with_new_copy_of(name, "put [columns] back, or"))
    }

    pub(super) fn is_clear(&self) -> bool {
        self.treatments.iter().all(|treatment| *treatment == Treatment::Keep)
    }

    fn narrow(&self, rules: &Rules) -> Result<Table> {
        let Table { name, key, .. } = &*self.whole;
        let refuse = |why: String| {
            Err(Error::new(ErrorKind::Source, why)
                .with_remedy("leave that column as it is, or exclude the table"))
        };
        if let Some(&column) = key.columns.iter().find(|&&column| self.treatments[column] != Treatment::Keep)
        {
            let column = &self.whole.columns[column].name;
            return refuse(format!("{column} is in the key of {name}, so it cannot be excluded or masked"));
        }
        let shown =
            self.whole.columns.iter().zip(&self.treatments).filter_map(
                |(column, treatment)| match treatment {
                    Treatment::Keep => Some(column.clone()),
                    Treatment::Mask => {
                        let mut masked = Column::new(&column.name, HASH_TYPE, column.nullable);
                        masked.collation = Some("ascii_bin".to_owned());
                        Some(masked)
                    }
                    Treatment::Exclude => None,
                },
            );
        let mut table = Table::new(name.clone(), shown.collect(), self.index(key).expect("the key is kept"));
        if table.columns.is_empty() {
            return refuse(format!("every column of {name} is excluded"));
        }
        table.unique = self.whole.unique.iter().filter_map(|index| self.index(index)).collect();
        table
            .notes
            .insert(WHOLE.to_owned(), serde_json::to_string(&self.whole).expect("a table is plain data"));
        if self.treatments.contains(&Treatment::Mask) {
            table.notes.insert(KEY_PRINT.to_owned(), rules.hash(KEY_PRINT.as_bytes())[..16].to_owned());
        }
        Ok(table)
    }

    /// The place of a column among those that are shown.
    fn place(&self, column: usize) -> Option<usize> {
        let is_shown = |treatment: &&Treatment| **treatment != Treatment::Exclude;
        is_shown(&&self.treatments[column]).then(|| self.treatments[..column].iter().filter(is_shown).count())
    }

    /// An index stays unique if a column is masked, but not if one is left out.
    fn index(&self, index: &UniqueIndex) -> Option<UniqueIndex> {
        let places =
            |columns: &[usize]| columns.iter().map(|&column| self.place(column)).collect::<Option<_>>();
        let mut shown = UniqueIndex::new(&index.name, places(&index.columns)?);
        shown.descending = places(&index.descending)?;
        let kept = index.prefixes.iter().filter(|(column, _)| self.treatments[**column] == Treatment::Keep);
        shown.prefixes = kept.filter_map(|(&column, &length)| Some((self.place(column)?, length))).collect();
        Some(shown)
    }

    pub(super) fn changes(&self, changes: &Changes, rules: &Rules) -> Changes {
        let mut shown = ChangesWriter::default();
        for record in changes.iter() {
            shown.start(record.op);
            record.images().for_each(|row| shown.image(|out| self.row(row, rules, out)));
        }
        shown.finish()
    }

    fn row(&self, row: Row<'_>, rules: &Rules, out: &mut RowWriter<'_>) {
        for (value, treatment) in row.values().zip(&self.treatments) {
            match treatment {
                Treatment::Keep => out.push(value),
                Treatment::Mask => out.push(masked(value, rules).as_deref().map_or(Value::Null, Value::Text)),
                Treatment::Exclude => {}
            }
        }
    }

    /// Refuses a later form of the table in which a hidden column may live on under a name that is hidden less.
    pub(super) fn check_successor(&self, later: &Table, rules: &Rules) -> Result<()> {
        let lacks = |table: &Table, name: &str| {
            table.columns.iter().all(|column| column.name.to_lowercase() != name.to_lowercase())
        };
        let treatment = |column: &Column| rules.treatment(&later.name, &column.name);
        let gone = self.whole.columns.iter().filter(|column| lacks(later, &column.name));
        let new = later.columns.iter().filter(|column| lacks(&self.whole, &column.name));
        match gone.max_by_key(|column| treatment(column)).zip(new.min_by_key(|column| treatment(column))) {
            Some((gone, new)) if treatment(new) < treatment(gone) => {
                let (name, from, to) = (&later.name, &gone.name, &new.name);
                let cause = format!(
                    "{name}.{from} may have been renamed to {to}, which the config does not hide as it does {from}"
                );
                Err(Error::new(ErrorKind::Source, cause)
                    .with_new_copy_of(name, "if it was, put the new name in [columns]; then"))
            }
            _ => Ok(()),
        }
    }

    /// What the engine is told of a change to the server's form.
    pub(super) fn reshape(&self, reshape: &Reshape, rules: &Rules) -> Result<Effect> {
        let name = &self.whole.name;
        let Ok(new) = Self::new(Arc::clone(reshape.after()), rules) else {
            return Ok(Effect::Replace("ALTER TABLE changes which columns are hidden".to_owned()));
        };
        let (fillings, mut is_hidden_anew) = (Vec::from_iter(reshape.columns()), false);
        for (place, filling) in fillings.iter().enumerate() {
            let Filling::Was(was) = *filling else { continue };
            if new.treatments[place] < self.treatments[was] {
                let (from, to) = (&self.whole.columns[was].name, &new.whole.columns[place].name);
                let cause = format!(
                    "{name}.{from} is renamed to {to}, which the config does not hide as it does {from}"
                );
                return Err(Error::new(ErrorKind::Source, cause)
                    .with_new_copy_of(name, "put the new name in place of the old one in [columns], then"));
            }
            is_hidden_anew |= new.treatments[place] > self.treatments[was];
        }
        if is_hidden_anew {
            return Ok(Effect::Replace("ALTER TABLE gives a column a name that is hidden".to_owned()));
        }
        let hashes = Vec::from_iter(fillings.iter().map(|filling| match filling {
            Filling::Fill(value) => masked(*value, rules),
            _ => None,
        }));
        let columns = fillings.iter().zip(&hashes).zip(&new.treatments).filter_map(
            |((filling, hash), treatment)| match (*filling, treatment) {
                (_, Treatment::Exclude) => None,
                (Filling::Was(was), _) => self.place(was).map(Filling::Was),
                (_, Treatment::Mask) => Some(Filling::Fill(hash.as_deref().map_or(Value::Null, Value::Text))),
                (filling, _) => Some(filling),
            },
        );
        let made_signed =
            reshape.made_signed().iter().filter(|&&column| new.treatments[column] == Treatment::Keep);
        let made_signed = made_signed.filter_map(|&column| new.place(column)).collect();
        Ok(Effect::Reshape(Arc::new(Reshape::new(
            Arc::clone(&self.shown),
            Arc::clone(&new.shown),
            columns,
            made_signed,
        ))))
    }
}

/// A number is hashed as its digits, so a value has one hash in any table, and through any widening of its type.
pub(super) fn masked(value: Value<'_>, rules: &Rules) -> Option<String> {
    Some(match value {
        Value::Text(text) => rules.hash(text.as_bytes()),
        Value::Bytes(bytes) => rules.hash(bytes),
        Value::Int(number) => rules.hash(number.to_string().as_bytes()),
        Value::UInt(number) => rules.hash(number.to_string().as_bytes()),
        Value::Float(number) => rules.hash(number.to_string().as_bytes()),
        Value::Double(number) => rules.hash(number.to_string().as_bytes()),
        _ => return None,
    })
}
