//! Reads a key template, and makes sure that it gives each of a table's rows a key of its own.

use plimsoll_engine::{Result, Table};
use plimsoll_kit::sink::{bad_config, refusal};
use plimsoll_kit::{Merge, ORIGIN_COLUMN, Place};

use crate::OWN_PREFIX;
use crate::layout::{Segment, escape_text};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Column(String),
    Place,
    Table,
    Origin,
    Key,
}

#[derive(Clone, Debug)]
pub(crate) struct Template {
    text: String,
    pieces: Vec<Piece>,
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            bad_config(
                format!("the key template {text:?} is not valid: {why}"),
                "write one such as \"user:{email}\", from columns, {@key}, {@place}, {@table} and {@origin}, and double \
                 a brace that is text",
            )
        };
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some(at) = rest.find(['{', '}']) {
            pieces.push(Piece::Text(rest[..at].to_owned()));
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                pieces.push(Piece::Text(brace.to_owned()));
                rest = after;
                continue;
            }
            let name;
            (name, rest) = after
                .split_once('}')
                .filter(|_| brace == "{")
                .ok_or_else(|| refuse("a brace has no partner"))?;
            pieces.push(match name {
                "@place" => Piece::Place,
                "@table" => Piece::Table,
                "@origin" => Piece::Origin,
                "@key" => Piece::Key,
                _ if name.is_empty() || name.starts_with('@') => {
                    return Err(refuse(&format!("{{{name}}} is not a placeholder")));
                }
                _ => Piece::Column(name.to_owned()),
            });
        }
        pieces.push(Piece::Text(rest.to_owned()));
        if !pieces.iter().any(|piece| matches!(piece, Piece::Column(_) | Piece::Key)) {
            return Err(refuse("it has no column, so every row would have the same key"));
        }
        Ok(Self { text: text.to_owned(), pieces })
    }

    pub(crate) fn default_for(place: &Place) -> Self {
        let has_origin = place.merge == Some(Merge::Key);
        let text = if has_origin { "{@place}:{@origin}:{@key}" } else { "{@place}:{@key}" };
        Self::parse(text).expect("the defaults are valid")
    }

    /// The segments of this table's keys.
    pub(crate) fn bind(&self, table: &Table, place: &Place) -> Result<Vec<Segment>> {
        let name = &table.name;
        let refuse = |cause: String, fix: &str| refusal(cause).with_parking_of(name, fix);
        let unfit = |why: &str, fix| {
            refuse(format!("the key template {:?} does not fit {name}: {why}", self.text), fix)
        };
        if table.is_keyless() {
            let cause = format!("{name} has no key, so its rows cannot have keys of their own in Redis");
            return Err(refuse(cause, "give it a primary key, exclude it"));
        }
        if place.merge.is_some() && table.column(ORIGIN_COLUMN).is_some() {
            let cause = format!("{name} has a column {ORIGIN_COLUMN}, where a merged row keeps its origin");
            return Err(refuse(cause, "exclude that column"));
        }
        if place.merge == Some(Merge::Key) && !self.pieces.contains(&Piece::Origin) {
            let fix = "add {@origin} to it, or give the route origin = \"column\" if no two shards have the same key";
            return Err(unfit("the table is merged with others, and the key lacks its origin", fix));
        }
        let mut segments = Segments(vec![Segment::default()]);
        let no_colon = || unfit("two columns have no colon between them", "put one there");
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => segments.text(text),
                Piece::Place => {
                    place.database.iter().for_each(|database| segments.text(&(escape_text(database) + ":")));
                    segments.text(&escape_text(&place.table));
                }
                Piece::Table => segments.text(&escape_text(&place.table)),
                // An origin has its percent signs escaped already.
                Piece::Origin => segments.text(&place.origin.replace(':', "%3A")),
                Piece::Column(column) => {
                    let absent = || unfit(&format!("it has no column {column:?}"), "correct the template");
                    segments.column(table.column(column).ok_or_else(absent)?).ok_or_else(no_colon)?;
                }
                Piece::Key => {
                    for (index, &column) in table.key.columns.iter().enumerate() {
                        segments.text(if index > 0 { ":" } else { "" });
                        segments.column(column).ok_or_else(no_colon)?;
                    }
                }
            }
        }
        let Segments(segments) = segments;
        let has = |column: &usize| segments.iter().any(|segment| segment.column == Some(*column));
        let mut indexes = table.unique.iter().chain([&table.key]);
        if !indexes.any(|index| !index.columns.is_empty() && index.columns.iter().all(has)) {
            let why = "its columns cover no unique index, so two rows could have the same key";
            return Err(unfit(why, "use {@key} or every column of a unique index"));
        }
        if segments.len() > 1 && segments[0].matches(OWN_PREFIX.trim_end_matches(':')) {
            return Err(unfit(
                &format!("a key could begin with {OWN_PREFIX}"),
                "begin it with a word of your own",
            ));
        }
        Ok(segments)
    }
}

struct Segments(Vec<Segment>);

impl Segments {
    fn last(&mut self) -> &mut Segment {
        self.0.last_mut().expect("there is always one")
    }

    fn text(&mut self, text: &str) {
        for (index, piece) in text.split(':').enumerate() {
            if index > 0 {
                self.0.push(Segment::default());
            }
            let last = self.last();
            if last.column.is_some() { &mut last.after } else { &mut last.before }.push_str(piece);
        }
    }

    /// `None` if the last segment has a column already.
    fn column(&mut self, column: usize) -> Option<()> {
        self.last().column.replace(column).is_none().then_some(())
    }
}
