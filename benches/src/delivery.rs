//! Checks that a contender delivered every row and every change, once each.
//!
//! Its lines are applied strictly to the table as it was, which must give the table as it is. Every update in the
//! workloads raises `quantity`, and no key is inserted and then deleted, so a lost or repeated line cannot cancel out.

use std::borrow::Cow;
use std::io::BufRead;

use serde::Deserialize;

use crate::Result;

/// The `quantity` of each row of an `orders` table, by `id`.
#[derive(Clone, Debug, Default)]
pub struct Orders(Vec<Option<i16>>);

/// A line from any contender. Plimsoll's and Debezium's differ only in how they write `op`.
#[derive(Debug, Deserialize)]
pub struct Line<'a> {
    op: &'a str,
    #[serde(borrow)]
    before: Option<Row<'a>>,
    #[serde(borrow)]
    after: Option<Row<'a>>,
}

#[derive(Debug, Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    id: Key<'a>,
    quantity: i16,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Key<'a> {
    Number(u32),
    /// A word, a hyphen and the number.
    #[serde(borrow)]
    Text(Cow<'a, str>),
}

impl Row<'_> {
    fn id(&self) -> Result<u32> {
        match &self.id {
            Key::Number(id) => Ok(*id),
            Key::Text(text) => Ok(text.rsplit('-').next().unwrap_or_default().parse()?),
        }
    }
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self> {
        Ok(serde_json::from_slice(text)?)
    }

    pub fn is_commit(&self) -> bool {
        self.op == "commit"
    }

    /// The key of the row that it is about, if it is about one.
    pub fn id(&self) -> Result<Option<u32>> {
        self.after.as_ref().or(self.before.as_ref()).map(Row::id).transpose()
    }
}

impl FromIterator<(u32, i16)> for Orders {
    fn from_iter<I: IntoIterator<Item = (u32, i16)>>(rows: I) -> Self {
        let mut orders = Self::default();
        rows.into_iter().for_each(|(id, quantity)| *orders.slot(id) = Some(quantity));
        orders
    }
}

impl Orders {
    pub fn ids(&self) -> Vec<u32> {
        (0..).zip(&self.0).filter_map(|(id, held)| held.map(|_| id)).collect()
    }

    /// The rows that are not the same in `other`.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u32> + 'a {
        (0..self.0.len().max(other.0.len()) as u32).filter(|&id| self.get(id) != other.get(id))
    }

    pub fn check_equals(&self, source: &Self) -> Result<()> {
        let mut wrong = self.differences(source);
        let Some(id) = wrong.next() else { return Ok(()) };
        let (delivered, source) = (show(self.get(id)), show(source.get(id)));
        Err(format!("row {id} is left {delivered} but is {source}, and {} more differ", wrong.count()).into())
    }

    fn get(&self, id: u32) -> Option<i16> {
        self.0.get(id as usize).copied().flatten()
    }

    fn slot(&mut self, id: u32) -> &mut Option<i16> {
        let id = id as usize;
        if id >= self.0.len() {
            self.0.resize(id + 1, None);
        }
        &mut self.0[id]
    }

    fn change(&mut self, id: u32, before: Option<i16>, after: Option<i16>) -> Result<()> {
        match std::mem::replace(self.slot(id), after) {
            held if held == before => Ok(()),
            held => {
                Err(format!("it takes row {id} to be {}, but it was {}", show(before), show(held)).into())
            }
        }
    }

    pub fn apply(&mut self, format: Format, text: &[u8]) -> Result<()> {
        match format {
            Format::Changes => self.apply_change(&Line::parse(text)?),
            Format::Export => {
                let row: Row = serde_json::from_slice(text)?;
                self.change(row.id()?, None, Some(row.quantity))
            }
            Format::Tabs => match str::from_utf8(text)?.split('\t').collect::<Vec<_>>()[..] {
                [id, _, _, _, quantity, _, _, _, _, _] => {
                    self.change(id.parse()?, None, Some(quantity.parse()?))
                }
                _ => Err("it does not have ten fields".into()),
            },
        }
    }

    fn apply_change(&mut self, line: &Line) -> Result<()> {
        match (line.op, &line.before, &line.after) {
            ("schema" | "copied" | "commit", None, None) => Ok(()),
            ("read" | "r" | "insert" | "c", None, Some(new)) => {
                self.change(new.id()?, None, Some(new.quantity))
            }
            ("update" | "u", Some(old), Some(new)) if old.id()? == new.id()? => {
                self.change(old.id()?, Some(old.quantity), Some(new.quantity))
            }
            ("delete" | "d", Some(old), None) => self.change(old.id()?, Some(old.quantity), None),
            _ => Err("no workload gives such a line".into()),
        }
    }
}

fn show(row: Option<i16>) -> String {
    row.map_or("absent".to_owned(), |quantity| format!("at quantity {quantity}"))
}

#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// A [`Line`] for each change.
    Changes,
    /// A JSON object for each row.
    Export,
    /// What `mysql --batch` prints.
    Tabs,
}

/// Fails unless `lines` lead from `before` to `after`.
pub fn check(mut lines: impl BufRead, format: Format, before: &Orders, after: &Orders) -> Result<()> {
    let mut held = before.clone();
    let mut line = Vec::new();
    while lines.read_until(b'\n', &mut line)? > 0 {
        held.apply(format, line.trim_ascii_end())
            .map_err(|error| format!("a line is wrong: {error}: {:.400}", String::from_utf8_lossy(&line)))?;
        line.clear();
    }
    held.check_equals(after)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKLOG: [&str; 4] = [
        r#"{"op":"insert","after":{"id":3,"quantity":0}}"#,
        r#"{"before":{"id":1,"quantity":5},"after":{"id":1,"quantity":6},"source":{},"op":"u"}"#,
        r#"{"before":{"id":2,"quantity":7},"after":null,"op":"d"}"#,
        r#"{"op":"commit","batch":1}"#,
    ];

    fn check_backlog(lines: &[&str]) -> Result<(), String> {
        let (before, after) = (Orders::from_iter([(1, 5), (2, 7)]), Orders::from_iter([(1, 6), (3, 0)]));
        check(lines.join("\n").as_bytes(), Format::Changes, &before, &after)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_whole_backlog_passes() {
        check_backlog(&BACKLOG).unwrap();
        check_backlog(&[&[r#"{"op":"schema"}"#, r#"{"op":"copied"}"#], &BACKLOG[..]].concat()).unwrap();
    }

    #[test]
    fn any_change_that_is_lost_or_repeated_fails() {
        for index in 0..3 {
            let mut lost = BACKLOG.to_vec();
            let line = lost.remove(index);
            assert!(check_backlog(&lost).unwrap_err().contains("is left"));
            assert!(check_backlog(&[&BACKLOG[..], &[line]].concat()).unwrap_err().contains("it takes row"));
        }
    }

    #[test]
    fn a_torn_line_or_a_second_copy_fails() {
        for extra in [r#"{"op":"insert","after":{"id":4"#, r#"{"op":"truncate"}"#] {
            assert!(check_backlog(&[&BACKLOG[..], &[extra]].concat()).is_err());
        }
    }

    #[test]
    fn a_copy_is_checked_by_its_keys_in_every_format() {
        let copies = [
            (Format::Changes, r#"{"op":"read","after":{"id":"Ördér-000000012","quantity":5}}"#),
            (Format::Export, r#"{"id":12,"quantity":5}"#),
            (Format::Tabs, "12\t1\tnew\t1.00\t5\t0\t2024-01-01\tNULL\ta\tb\n"),
        ];
        for (format, text) in copies {
            let against =
                |id| check(text.as_bytes(), format, &Orders::default(), &Orders::from_iter([(id, 5)]));
            against(12).unwrap();
            assert!(against(13).is_err());
        }
    }
}
