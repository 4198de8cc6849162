//! One table as the server has it and as the engine sees it, and the way from the one to the other.
//!
//! The engine's form carries the server's in its notes, with its marks. So a checkpoint has both, and a change of the rules is noticed.

use std::sync::Arc;

use plimsoll_engine::source::{Changes, ChangesWriter, Effect, ForeignKey, RowWriter};
use plimsoll_engine::{
    Column, Error, ErrorKind, Filling, Reshape, Result, Row, Table, TableName, UniqueIndex, Value,
};
use serde::de::DeserializeOwned;

use crate::guards::unsure_columns;
use crate::marks::{Link, Marks, Origin, Origins, Subject};
use crate::rules::{Rules, Treatment};

pub(crate) const WHOLE: &str = plimsoll_kit::index_notes::WHOLE_NOTE;
const MARKS: &str = "marks";
/// A hash of nothing, which changes with the key.
const KEY_PRINT: &str = "mask";
const HASH_TYPE: &str = "char(64)";

pub(crate) struct Screen {
    pub(crate) whole: Arc<Table>,
    pub(crate) shown: Arc<Table>,
    /// These two have one entry for each column of `whole`.
    treatments: Vec<Treatment>,
    origins: Vec<Origins>,
}

/// The server's form of a table that the engine holds, and the marks that it had.
pub(crate) fn unpack(table: &Arc<Table>) -> Result<(Arc<Table>, Marks)> {
    fn read<T: DeserializeOwned>(table: &Table, note: &str) -> Result<Option<T>> {
        table.notes.get(note).map(|text| serde_json::from_str(text)).transpose().map_err(|why| {
            Error::new(ErrorKind::State, format!("the job's record of {} is damaged: {why}", table.name))
                .with_new_copy_of(&table.name, "to go on,")
        })
    }
    Ok((read(table, WHOLE)?.unwrap_or_else(|| Arc::clone(table)), read(table, MARKS)?.unwrap_or_default()))
}

impl Screen {
    pub(crate) fn new(whole: Arc<Table>, marks: &Marks, rules: &Rules) -> Result<Self> {
        let name = &whole.name;
        let columns = &if rules.is_empty() { Vec::new() } else { rules.definitions(&whole) };
        let subject = Subject { rules, name, marks, columns };
        let mut origins = Vec::from_iter(columns.iter().map(|column| subject.origins(&column.name)));
        origins.resize(whole.columns.len(), Origins::new());

        let closest = whole
            .columns
            .iter()
            .zip(&origins)
            .filter_map(|(column, all)| Some((&*column.name, all.first()?)));
        let (unsure, of): (Vec<_>, Vec<_>) = closest.filter(|(_, origin)| origin.link == Link::Maybe).unzip();
        if let Some(origin) = of.first() {
            let cause = format!("{name}.{} {origin}, and the binlog does not tell whether it has", unsure[0]);
            return Err(unsure_columns(name, &unsure, cause));
        }
        let strictest = |all: &Origins| all.iter().map(|origin| origin.treatment(rules)).max();
        let treatments = Vec::from_iter(origins.iter().map(|all| strictest(all).unwrap_or(Treatment::Keep)));
        let mut screen = Self { shown: Arc::clone(&whole), whole, treatments, origins };
        if screen.treatments.iter().any(|treatment| *treatment != Treatment::Keep) {
            let mut shown = screen.narrow(rules)?;
            if !marks.is_empty() {
                shown
                    .notes
                    .insert(MARKS.to_owned(), serde_json::to_string(marks).expect("marks are plain data"));
            }
            screen.shown = Arc::new(shown);
        }
        Ok(screen)
    }

    /// The screen that gave the engine this table. Fails if the rules would now give it another.
    pub(crate) fn behind(shown: &Arc<Table>, rules: &Rules) -> Result<Self> {
        let (whole, marks) = unpack(shown)?;
        let screen = Self::new(whole, &marks, rules)?;
        // Another release may write the server's form differently.
        let bare = |table: &Table| {
            let mut table = table.clone();
            table.notes.entry(WHOLE.to_owned()).and_modify(String::clear);
            table.notes.remove(MARKS);
            table
        };
        if bare(&screen.shown) == bare(shown) {
            return Ok(Self { shown: Arc::clone(shown), ..screen });
        }
        let name = &shown.name;
        let is_exposed = |column: &Column| shown.columns.contains(column);
        if let Some((column, why)) = screen.followed(rules).find(|(column, _)| is_exposed(column)) {
            let cause = format!("the sink has {name}.{}, which {why}", column.name);
            let lead = format!(
                "to keep it there, add \"{name}.{}\" to `allow` in [columns]; to hide it,",
                column.name
            );
            return Err(Error::new(ErrorKind::Source, cause).with_new_copy_of(name, lead));
        }
        let cause = format!(
            "the sink has {name} with other columns hidden than the config says, or another mask_key"
        );
        Err(Error::new(ErrorKind::Source, cause).with_new_copy_of(name, "put [columns] back, or"))
    }

    pub(crate) fn is_clear(&self) -> bool {
        Arc::ptr_eq(&self.whole, &self.shown)
    }

    /// Fails if this table hides a column that a foreign key of `child` refers to.
    pub(crate) fn check_referenced(&self, child: &TableName, key: &ForeignKey) -> Result<()> {
        let mut columns = self.whole.columns.iter().zip(&self.treatments);
        let is_referenced =
            |name: &str| key.parent_columns.iter().any(|own| own.to_lowercase() == name.to_lowercase());
        let hidden =
            columns.find(|(column, treatment)| **treatment != Treatment::Keep && is_referenced(&column.name));
        hidden.map_or(Ok(()), |(column, _)| {
            Err(needed(child, key, format_args!("{}.{}", key.parent, column.name)))
        })
    }

    pub(crate) fn masks(&self, column: &str) -> bool {
        self.whole.column(column).is_some_and(|ordinal| self.treatments[ordinal] == Treatment::Mask)
    }

    /// The indexes of the columns whose values nobody gets.
    pub(crate) fn excluded(&self) -> Vec<usize> {
        (0..self.treatments.len()).filter(|&column| self.treatments[column] == Treatment::Exclude).collect()
    }

    /// The hidden columns that no pattern matches, each with the reason why it is hidden.
    pub(crate) fn followed(&self, rules: &Rules) -> impl Iterator<Item = (&Column, &Origin)> {
        let hidden = self
            .whole
            .columns
            .iter()
            .zip(&self.origins)
            .filter_map(|(column, all)| Some((column, all.first()?)));
        hidden.filter(|(column, _)| !rules.hides_by_name(&self.whole.name, &column.name))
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
            if let Some((_, why)) = self.followed(rules).find(|(followed, _)| followed.name == *column) {
                let cause = format!("{name}.{column} {why}, but is in the key, so it cannot be hidden");
                let remedy = format!("add \"{name}.{column}\" to `allow` in [columns], or exclude the table");
                return Err(Error::new(ErrorKind::Source, cause).with_remedy(remedy));
            }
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
        for key in &self.whole.foreign_keys {
            let ordinal = |&column: &usize| match self.shown_index(column) {
                Some(ordinal) if self.treatments[column] == Treatment::Keep => Ok(ordinal),
                _ => Err(needed(name, key, format_args!("{name}.{}", self.whole.columns[column].name))),
            };
            let columns = key.columns.iter().map(ordinal).collect::<Result<_>>()?;
            table.foreign_keys.push(ForeignKey { columns, ..key.clone() });
        }
        table
            .notes
            .insert(WHOLE.to_owned(), serde_json::to_string(&self.whole).expect("a table is plain data"));
        if self.treatments.contains(&Treatment::Mask) {
            table.notes.insert(KEY_PRINT.to_owned(), rules.hash(KEY_PRINT.as_bytes())[..16].to_owned());
        }
        Ok(table)
    }

    /// The index of a column among those that are shown.
    fn shown_index(&self, column: usize) -> Option<usize> {
        let is_shown = |treatment: &&Treatment| **treatment != Treatment::Exclude;
        is_shown(&&self.treatments[column]).then(|| self.treatments[..column].iter().filter(is_shown).count())
    }

    /// An index stays unique if a column is masked, but not if one is left out.
    fn index(&self, index: &UniqueIndex) -> Option<UniqueIndex> {
        let ordinals =
            |columns: &[usize]| columns.iter().map(|&column| self.shown_index(column)).collect::<Option<_>>();
        let mut shown = UniqueIndex::new(&index.name, ordinals(&index.columns)?);
        shown.descending = ordinals(&index.descending)?;
        let kept = index.prefixes.iter().filter(|(column, _)| self.treatments[**column] == Treatment::Keep);
        shown.prefixes =
            kept.filter_map(|(&column, &length)| Some((self.shown_index(column)?, length))).collect();
        Some(shown)
    }

    pub(crate) fn changes(&self, changes: &Changes, rules: &Rules) -> Changes {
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

    /// What the engine is told of a change to the server's form, after which the table has the screen `new`.
    pub(crate) fn reshape(&self, reshape: &Reshape, new: &Self, rules: &Rules) -> Effect {
        let fillings = Vec::from_iter(reshape.columns());
        let keeps_treatment = |(filling, treatment): (&Filling<'_>, &Treatment)| match *filling {
            Filling::Was(was) => self.treatments[was] == *treatment,
            _ => true,
        };
        if let Some(ordinal) = fillings.iter().zip(&new.treatments).position(|pair| !keeps_treatment(pair)) {
            let column = &new.whole.columns[ordinal].name;
            let statement = reshape.statement();
            return Effect::Replace(format!("ALTER TABLE changes how {column} is hidden, in: {statement}"));
        }
        let hashes = Vec::from_iter(fillings.iter().map(|filling| match filling {
            Filling::Fill(value) => masked(*value, rules),
            _ => None,
        }));
        let columns = fillings.iter().zip(&hashes).zip(&new.treatments).filter_map(
            |((filling, hash), treatment)| match (*filling, treatment) {
                (_, Treatment::Exclude) => None,
                (Filling::Was(was), _) => self.shown_index(was).map(Filling::Was),
                (_, Treatment::Mask) => Some(Filling::Fill(hash.as_deref().map_or(Value::Null, Value::Text))),
                (filling, _) => Some(filling),
            },
        );
        let made_signed =
            reshape.made_signed().iter().filter(|&&column| new.treatments[column] == Treatment::Keep);
        let made_signed = made_signed.filter_map(|&column| new.shown_index(column)).collect();
        Effect::Reshape(Arc::new(
            Reshape::new(Arc::clone(&self.shown), Arc::clone(&new.shown), columns, made_signed)
                .made_by(reshape.statement()),
        ))
    }
}

/// The error for a hidden column whose values a cascade is matched by.
pub(crate) fn needed(child: &TableName, key: &ForeignKey, column: impl std::fmt::Display) -> Error {
    let key = format!("{child}.{}", key.name);
    let cause = format!("{column} is hidden, but the job needs its values to follow the cascades of {key}");
    Error::new(ErrorKind::Source, cause).with_remedy(format_args!("leave that column as it is, or add \"{key}\" to accept_cascades if the sink can do without those changes"))
}

/// A number is hashed as its digits, so a value has one hash in any table, and through any widening of its type.
pub(crate) fn masked(value: Value<'_>, rules: &Rules) -> Option<String> {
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
