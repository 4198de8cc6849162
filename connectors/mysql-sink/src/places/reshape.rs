//! Changes a table's shape in three steps: make room, move the values that DDL could not, and drop what is left over.
//!
//! The second step commits with the record that says so, and the other two can be repeated.

use plimsoll_engine::{Error, ErrorKind, Filling, Reshape, Result, TableName, Value};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_mysql::shared as sql;

use super::{Desk, Holding, Stage, missing};
use crate::rows::{Style, quoted};
use crate::schema::{Field, Found, Layout, Moves, Origin, Type, alter, same_name};

/// One assignment of an UPDATE.
struct Assignment<'a> {
    column: &'a str,
    /// The column that it reads.
    from: Option<&'a str>,
    value: String,
    warns: bool,
}

impl Desk {
    pub(super) async fn reshape(&mut self, holding: Holding, others: &[Holding]) -> Result<()> {
        let (home, reshape) = (self.home(&holding), holding.reshape.as_ref().expect("a change is due"));
        let found = self.found(&home, &holding).await?;
        let is_shared = is_shared(&holding);
        let found = match is_shared {
            true => self.widen(&home, &found, others.iter().chain([&holding])).await?,
            false => self.rearrange(&home, &found, &holding, reshape).await?,
        };
        let mut assignments = assignments(&holding, reshape, &found);
        assignments.retain(|assignment| !found.is_generated(assignment.column));
        self.assign(&home, &found, &holding, assignments).await?;
        let (table, former, reshapes) =
            (reshape.after().clone(), Some(holding.table.clone()), holding.reshapes + 1);
        self.save(&Holding { table, former, reshapes, reshape: None, ..holding }).await
    }

    async fn found(&mut self, home: &TableName, holding: &Holding) -> Result<Found> {
        self.describe(home).await?.ok_or_else(|| missing(home, holding.name()))
    }

    /// Alters a table that has the rows of this holding alone.
    async fn rearrange(
        &mut self,
        home: &TableName,
        found: &Found,
        holding: &Holding,
        reshape: &Reshape,
    ) -> Result<Found> {
        let known = self.layouts([holding])?;
        let (mut wanted, mut origins) = (known[1].clone(), Vec::new());
        for ((filling, field), column) in
            reshape.columns().zip(&mut wanted.fields).zip(&reshape.after().columns)
        {
            origins.push(match filling {
                Filling::Was(was) => Origin::Was(reshape.before().columns[was].name.clone()),
                Filling::Fill(value) => {
                    let default = default(holding, value, &column.sql_type, field);
                    field.is_nullable |= default.is_none();
                    Origin::New(default)
                }
                _ => {
                    return Err(Error::new(
                        ErrorKind::Sink,
                        "the MySQL sink does not know this change of shape",
                    ));
                }
            });
        }
        origins.extend(holding.place.merge.map(|_| Origin::Was(ORIGIN_COLUMN.to_owned())));
        let moves = Moves { origins, mark: format!("plimsoll {}_{}", holding.id, holding.reshapes) };
        if let Some(column) = moves.lacking(found) {
            return Err(Error::new(ErrorKind::Sink, format!("{home} has lost its column {column}"))
                .with_new_copy_of(holding.name(), "to go on,"));
        }
        self.alter(home, alter(home, found, &wanted, &known[..1], Some(&moves))).await?;
        self.found(home, holding).await
    }

    /// Makes room in a merged table for every shape of these holdings.
    pub(super) async fn widen<'a>(
        &mut self,
        target: &TableName,
        found: &Found,
        holdings: impl Iterator<Item = &'a Holding>,
    ) -> Result<Found> {
        let holdings = Vec::from_iter(holdings);
        let shards = self.layouts(holdings.iter().copied())?;
        let wanted = Layout::union(&shards, &self.dialect)
            .and_then(|all| all.no_narrower_than(&found.layout, &self.dialect));
        let wanted = wanted.map_err(|why| why.context(format_args!("altering {target}")))?;
        self.alter(target, alter(target, found, &found.layout.on_the_way_to(&wanted), &[], None)).await?;
        self.alter(target, alter(target, found, &wanted, &shards, None)).await?;
        self.found(target, holdings[0]).await
    }

    async fn alter(&mut self, table: &TableName, sql: Option<String>) -> Result<()> {
        match sql {
            Some(sql) => self.link.define(&format!("altering {table}"), &sql).await,
            None => Ok(()),
        }
    }

    async fn assign(
        &mut self,
        home: &TableName,
        found: &Found,
        holding: &Holding,
        mut left: Vec<Assignment<'_>>,
    ) -> Result<()> {
        if left.is_empty() {
            return Ok(());
        }
        for Assignment { column, from, .. } in &left {
            if let Some(old) = from.and_then(|from| found.layout.field(from))
                && found.layout.field(column).is_some_and(|new| old.is_misread_as(new))
            {
                let cause = format!("{home} has {} as {}, which {column} would misread", old.name, old.kind);
                return Err(Error::new(ErrorKind::Sink, cause).with_new_copy_of(holding.name(), "to go on,"));
            }
        }
        let (doing, warnings) =
            (&format!("altering {home}"), left.iter().filter(|assignment| assignment.warns).count());
        let is_assigned = |name: &&String| left.iter().any(|assignment| same_name(assignment.column, name));
        let kept = found.self_updating.iter().filter(|name| !is_assigned(name));
        let mut clauses = Vec::from_iter(kept.map(|name| format!("{0} = {0}", sql::name(name))));
        // The server assigns from left to right, so a column is read before it is written.
        while !left.is_empty() {
            let is_read =
                |column| left.iter().any(|other| other.from.is_some_and(|from| same_name(from, column)));
            let Some(next) = left.iter().position(|assignment| !is_read(assignment.column)) else {
                let cause =
                    format!("columns of {} trade their names, which {home} cannot follow", holding.name());
                return Err(Error::new(ErrorKind::Sink, cause).with_new_copy_of(holding.name(), "to go on,"));
            };
            let Assignment { column, value, .. } = left.remove(next);
            clauses.push(format!("{} = {value}", sql::name(column)));
        }
        let own = holding
            .place
            .merge
            .map(|_| format!(" WHERE {ORIGIN_COLUMN} = {}", quoted(&holding.place.origin)));
        let sql =
            format!("UPDATE {} SET {}{}", sql::table(home), clauses.join(", "), own.unwrap_or_default());
        let rows = self.link.run(doing, sql).await?;
        let count: u64 = self.link.row(doing, "SELECT @@warning_count").await?;
        if count != rows * warnings as u64 {
            return Err(Error::new(ErrorKind::Sink, format!("{doing}: a value does not fit its new column")));
        }
        Ok(())
    }

    /// Drops the columns and indexes that no rows need any more, and adds the constraints that all of them now meet.
    pub(super) async fn narrow(&mut self, holding: Holding, others: &[Holding]) -> Result<()> {
        let home = self.home(&holding);
        let others = if is_shared(&holding) { others } else { &[] };
        let shards =
            self.layouts(others.iter().chain(Some(&holding).filter(|holding| holding.stage != Stage::Gone)))?;
        if let Some(found) = self.describe(&home).await?.filter(|_| !shards.is_empty())
            && !self.has_unclaimed_rows(&found, &holding, others).await?
        {
            let mut known = shards.clone();
            for table in holding.former.iter().chain([&holding.table]) {
                known.push(Layout::of(table, holding.place.merge, &self.dialect)?);
            }
            let wanted = if is_shared(&holding) {
                Layout::union(&shards, &self.dialect)
            } else {
                Ok(shards[0].clone())
            };
            let outcome = match wanted.map(|wanted| wanted.keeping_strings_of(&found.layout)) {
                Ok(wanted) => self.alter(&home, alter(&home, &found, &wanted, &known, None)).await,
                Err(error) => Err(error),
            };
            match outcome {
                // The table holds every row exactly as it is.
                Err(error) if error.remedy().is_none() && error.kind() == ErrorKind::Sink => {
                    tracing::warn!("{home} stays wider than its source: {error}");
                }
                outcome => outcome?,
            }
        }
        match holding.stage {
            Stage::Gone => self.remove(&holding).await,
            _ => self.save(&Holding { former: None, ..holding }).await,
        }
    }

    /// No record has the shape of such rows, so they may need any column, as wide as it is.
    async fn has_unclaimed_rows(
        &mut self,
        found: &Found,
        holding: &Holding,
        others: &[Holding],
    ) -> Result<bool> {
        let origins = Vec::from_iter(others.iter().chain([holding]).map(|shard| &*shard.place.origin));
        Ok(is_shared(holding)
            && found.has_origin()
            && self.has_rows(&holding.target, "NOT IN", &origins).await?)
    }
}

/// Whether its rows lie where those of others may.
fn is_shared(holding: &Holding) -> bool {
    holding.place.merge.is_some() && !holding.is_in_shadow()
}

/// A literal that fills the column as it is added, with no rewrite of the table, where every server takes it as it is.
/// The default stays, so in a merged table it would also fill the rows of a shard that lacks the column.
fn default(holding: &Holding, value: Value<'_>, sql_type: &str, field: &Field) -> Option<String> {
    let (literal, warns) = Style::of(&Type::parse(sql_type), &field.kind).spell(value);
    let is_plain = value != Value::Null && !warns && !field.kind.is_long() && literal.is_ascii();
    (is_plain && holding.place.merge.is_none()).then_some(literal)
}

/// What DDL has not done. In a shared table that is everything, since the other shards' rows must stay as they are.
fn assignments<'a>(holding: &Holding, reshape: &'a Reshape, found: &Found) -> Vec<Assignment<'a>> {
    let is_shared = is_shared(holding);
    let (before, after, mut assignments) = (&reshape.before().columns, &reshape.after().columns, Vec::new());
    for (filling, column) in reshape.columns().zip(after) {
        let (from, (value, warns)) = match (filling, found.layout.field(&column.name)) {
            (Filling::Was(was), Some(field)) if is_shared && !same_name(&before[was].name, &column.name) => {
                let from = &*before[was].name;
                (
                    Some(from),
                    (
                        found.layout.field(from).map_or_else(|| sql::name(from), |old| old.value_for(field)),
                        false,
                    ),
                )
            }
            (Filling::Fill(Value::Null), _) if !is_shared => continue,
            (Filling::Fill(value), Some(field))
                if default(holding, value, &column.sql_type, field).is_none() =>
            {
                (None, Style::of(&Type::parse(&column.sql_type), &field.kind).spell(value))
            }
            _ => continue,
        };
        assignments.push(Assignment { column: &column.name, from, value, warns });
    }
    let gone =
        before.iter().filter(|old| is_shared && !after.iter().any(|new| same_name(&new.name, &old.name)));
    assignments.extend(gone.map(|old| Assignment {
        column: &old.name,
        from: None,
        value: "NULL".to_owned(),
        warns: false,
    }));
    assignments
}
