//! Changes a table's shape in three steps: make room, move the values that DDL could not, and drop what is left over.
//!
//! The second step commits with the record that says so, and the other two can be repeated.
//!
//! During a repair the rows may not fit the new shape. The table then gets no new constraint but its key, and a merged one no
//! narrower type, until the third step is done once more at the repair's end.

use plimsoll_engine::source::Conversion;
use plimsoll_engine::{Error, ErrorKind, Filling, Reshape, Result, TableName, Value};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_mysql_client::quote as sql;

use super::{Desk, Holding, Stage, missing};
use crate::rows::{Style, quoted};
use crate::schema::{Family, Field, Found, Layout, Moves, Origin, Type, alter, delete_twins, same_name};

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
        let is_shared = holding.is_shared();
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
        let (wanted, moves) = rearrangement(holding, reshape, &known, true)?;
        if let Some(column) = moves.lacking(found) {
            return Err(Error::new(ErrorKind::Sink, format!("{home} has lost its column {column}"))
                .with_new_copy_of(holding.name(), "to go on,"));
        }
        if !holding.is_lax {
            self.alter(home, alter(home, found, &wanted, &known[..1], Some(&moves), &self.dialect)).await?;
            return self.found(home, holding).await;
        }
        match self.convert(home, found, reshape, &known[..1], (wanted, moves)).await {
            // It refuses some values in any mode, such as text that is no JSON.
            Err(error) if reshape.is_provisional() && error.remedy().is_none() => {
                let placeholders = rearrangement(holding, reshape, &known, false)?;
                self.convert(home, found, reshape, &known[..1], placeholders).await?;
            }
            outcome => outcome?,
        }
        self.found(home, holding).await
    }

    /// Alters a table whose rows a repair is to correct. That brings back any row that has to go for its new key.
    async fn convert(
        &mut self,
        home: &TableName,
        found: &Found,
        reshape: &Reshape,
        known: &[Layout],
        (wanted, moves): (Layout, Moves),
    ) -> Result<()> {
        let Some(sql) = alter(home, found, &wanted, known, Some(&moves), &self.dialect) else {
            return Ok(());
        };
        let doing = &format!("altering {home}");
        match self.link.define_laxly(doing, &sql).await {
            Err(failure)
                if failure.is_duplicate() && reshape.is_provisional() && !reshape.after().is_keyless() =>
            {
                self.link.run(doing, delete_twins(home, &wanted, &moves)).await?;
                Ok(self.link.define_laxly(doing, &sql).await?)
            }
            outcome => Ok(outcome?),
        }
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
        self.alter(
            target,
            alter(target, found, &found.layout.on_the_way_to(&wanted), &[], None, &self.dialect),
        )
        .await?;
        self.alter(target, alter(target, found, &wanted, &shards, None, &self.dialect)).await?;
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
        let assigned = Vec::from_iter(left.iter().map(|assignment| assignment.column)).join(", ");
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
            return Err(Error::new(
                ErrorKind::Sink,
                format!("{doing}: a value does not fit its new column, among {assigned}"),
            ));
        }
        Ok(())
    }

    /// Drops the columns and indexes that no rows need any more, and adds the constraints that all of them now meet.
    pub(super) async fn narrow(&mut self, holding: Holding, others: &[Holding]) -> Result<()> {
        let home = self.home(&holding);
        let others = if holding.is_shared() { others } else { &[] };
        let shards =
            self.layouts(others.iter().chain(Some(&holding).filter(|holding| holding.stage != Stage::Gone)))?;
        if let Some(found) = self.describe(&home).await?.filter(|_| !shards.is_empty())
            && !self.has_unclaimed_rows(&found, &holding, others).await?
        {
            let mut known = shards.clone();
            for table in holding.former.iter().chain([&holding.table]) {
                known.push(Layout::of(table, holding.place.merge, &self.dialect)?);
            }
            let wanted = if holding.is_shared() {
                Layout::union(&shards, &self.dialect)
            } else {
                Ok(shards[0].clone())
            };
            let is_lax =
                others.iter().any(|other| other.is_lax) || holding.is_lax && holding.stage != Stage::Gone;
            let wanted = wanted.and_then(|wanted| match is_lax {
                true => wanted.no_narrower_than(&found.layout, &self.dialect),
                false => Ok(wanted.keeping_strings_of(&found.layout)),
            });
            let outcome = match wanted {
                Ok(wanted) => {
                    self.alter(&home, alter(&home, &found, &wanted, &known, None, &self.dialect)).await
                }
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
            _ => {
                // An index may have been in the way of an ALTER, or have had to wait for one.
                let needs_indexing = holding.needs_indexing || !holding.is_lax && !holding.indexes.is_empty();
                self.save(&Holding { former: None, needs_indexing, ..holding }).await
            }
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
        Ok(holding.is_shared()
            && found.has_origin()
            && self.has_rows(&holding.target, "NOT IN", &origins).await?)
    }
}

/// The layout that a table of this holding alone is to have, and where its columns come from. `known` has its layouts before and
/// after. With `converts`, the server converts the values that may not fit their new types. Otherwise those get placeholders.
fn rearrangement(
    holding: &Holding,
    reshape: &Reshape,
    known: &[Layout],
    converts: bool,
) -> Result<(Layout, Moves)> {
    let (mut wanted, mut origins) = (known[1].clone(), Vec::new());
    let was = |place: usize| Origin::Was(reshape.before().columns[place].name.clone());
    for (place, (filling, field)) in reshape.columns().zip(&mut wanted.fields).enumerate() {
        origins.push(match (filling, reshape.conversion(place).filter(|_| converts)) {
            (Filling::Was(place), _) => was(place),
            (_, Some(conversion)) => was(conversion.was),
            (Filling::Fill(value), _) => {
                let default = default(holding, value, &reshape.after().columns[place].sql_type, field);
                // The server's own empty string will do for a placeholder.
                let is_empty =
                    reshape.is_provisional() && matches!(field.kind.family, Family::Text | Family::Bytes);
                field.is_nullable |= default.is_none() && !is_empty;
                Origin::New(default)
            }
            _ => {
                return Err(Error::new(ErrorKind::Sink, "the MySQL sink does not know this change of shape"));
            }
        });
    }
    origins.extend(holding.place.merge.map(|_| Origin::Was(ORIGIN_COLUMN.to_owned())));
    if holding.is_lax {
        let is_kept = |name: &str| {
            let mut columns = known[1].fields.iter().zip(&origins);
            columns.any(|(field, origin)| {
                field.name == name && matches!(origin, Origin::Was(old) if old == name)
            })
        };
        wanted.keep_only_constraints_of(&known[0], reshape.after().is_keyless(), is_kept);
    }
    Ok((wanted, Moves { origins, mark: format!("plimsoll {}_{}", holding.id, holding.reshapes) }))
}

/// Whether the old values of a shard's column can stay in the widened `field` until the repair, and read back as they are.
fn reads_back(reshape: &Reshape, place: usize, field: &Field) -> bool {
    let family = Type::parse(&reshape.after().columns[place].sql_type).family;
    reshape.conversion(place).is_some_and(|Conversion { from, into, .. }| {
        from.is_integer() && into.is_integer()
            || field.kind.family == family && (from == into || family == Family::Text)
    })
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
    let is_shared = holding.is_shared();
    let (before, after, mut assignments) = (&reshape.before().columns, &reshape.after().columns, Vec::new());
    for (place, (filling, column)) in reshape.columns().zip(after).enumerate() {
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
            (Filling::Fill(value), _) if !is_shared && (value == Value::Null || reshape.is_provisional()) => {
                continue;
            }
            (Filling::Fill(_), Some(field)) if reads_back(reshape, place, field) => continue,
            // Placeholders would clash.
            (Filling::Fill(_), _)
                if reshape.is_provisional()
                    && reshape.after().unique.iter().any(|index| index.columns.contains(&place)) =>
            {
                (None, ("NULL".to_owned(), false))
            }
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
