//! Changes a table's shape in three steps: make room, move the values that DDL could not, and drop what is left over.
//!
//! The second step commits with the record that says so, and the other two can be repeated.
//!
//! During a repair the rows may not fit the new shape. The table then gets no new constraint but its key, and a merged one no
//! narrower type, until the third step is done once more at the repair's end.

use plimsoll_engine::source::Conversion;
use plimsoll_engine::{Column, ErrorKind, Filling, Reshape, Result, Value};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_kit::sink::{needs_resync, refusal};
use plimsoll_mysql_client::quote as sql;

use super::record::layouts;
use super::{Catalog, CopyStep, TableCopy};
use crate::rows::Style;
use crate::schema::{
    Family, Field, Layout, Moves, Origin, SinkTable, Type, alter, delete_duplicates, same_name,
};
use crate::server::{Failure, Link};

/// One assignment of an UPDATE.
struct Assignment<'a> {
    column: &'a str,
    /// The column that it reads.
    from: Option<&'a str>,
    value: String,
    warns: bool,
}

/// The first two steps. `others` are the copies that share the target.
pub(super) async fn apply(catalog: &mut Catalog, copy: TableCopy, others: &[TableCopy]) -> Result<()> {
    let reshape = copy.reshape.as_ref().expect("a change is due");
    let found = catalog.describe_existing(&catalog.location(&copy), copy.name()).await?;
    let found = if copy.is_shared() {
        widen(catalog, &found, &Vec::from_iter(others.iter().chain([&copy]))).await?
    } else {
        match rearrange(catalog, &found, &copy, true).await {
            // The server refuses some values in any mode, such as text that is no JSON.
            Err(error) if copy.is_lenient && reshape.is_provisional() && error.remedy().is_none() => {
                rearrange(catalog, &found, &copy, false).await?
            }
            outcome => outcome?,
        }
        catalog.describe_existing(&found.name, copy.name()).await?
    };
    let mut assignments = assignments(&copy, reshape, &found);
    assignments.retain(|assignment| !found.is_generated(assignment.column));
    assign(&mut catalog.link, &found, &copy, assignments).await?;
    let reshaped = TableCopy {
        table: reshape.after().clone(),
        former: Some(copy.table.clone()),
        reshapes: copy.reshapes + 1,
        reshape: None,
        ..copy
    };
    catalog.save(&reshaped).await
}

/// Alters a table that has the rows of this copy alone. `converts` is as for [`rearrangement`].
async fn rearrange(catalog: &mut Catalog, found: &SinkTable, copy: &TableCopy, converts: bool) -> Result<()> {
    let Catalog { link, dialect, .. } = catalog;
    let reshape = copy.reshape.as_ref().expect("a change is due");
    let known = layouts([copy], dialect)?;
    let (wanted, moves) = rearrangement(copy, reshape, &known, converts)?;
    if let Some(column) = moves.lacking(found) {
        return Err(needs_resync(copy.name(), format!("{} has lost its column {column}", found.name)));
    }
    let Some(sql) = alter(found, &wanted, &known[..1], Some(&moves), dialect) else { return Ok(()) };
    let doing = &format!("altering {}", found.name);
    if !copy.is_lenient {
        return link.run_ddl(doing, &sql).await;
    }
    let mut outcome = link.run_lenient_ddl(doing, &sql).await;
    // The repair brings back any row that has to go for its new key.
    let may_delete = reshape.is_provisional() && !reshape.after().is_keyless();
    if may_delete && outcome.as_ref().is_err_and(Failure::is_duplicate) {
        link.run(doing, delete_duplicates(&found.name, &wanted, &moves)).await?;
        outcome = link.run_lenient_ddl(doing, &sql).await;
    }
    Ok(outcome?)
}

/// Makes room in a merged table for every shape of these copies.
pub(super) async fn widen(
    catalog: &mut Catalog,
    found: &SinkTable,
    copies: &[&TableCopy],
) -> Result<SinkTable> {
    let shards = layouts(copies.iter().copied(), &catalog.dialect)?;
    let wanted = Layout::union(&shards, &catalog.dialect)
        .and_then(|all| all.no_narrower_than(&found.layout, &catalog.dialect))
        .map_err(|why| why.context(format_args!("altering {}", found.name)))?;
    conform(catalog, found, &found.layout.on_the_way_to(&wanted), &[]).await?;
    conform(catalog, found, &wanted, &shards).await?;
    catalog.describe_existing(&found.name, copies[0].name()).await
}

/// Gives a table the `wanted` layout, with no column renamed or moved.
async fn conform(catalog: &mut Catalog, found: &SinkTable, wanted: &Layout, known: &[Layout]) -> Result<()> {
    match alter(found, wanted, known, None, &catalog.dialect) {
        Some(sql) => catalog.link.run_ddl(&format!("altering {}", found.name), &sql).await,
        None => Ok(()),
    }
}

async fn assign(
    link: &mut Link,
    found: &SinkTable,
    copy: &TableCopy,
    mut left: Vec<Assignment<'_>>,
) -> Result<()> {
    if left.is_empty() {
        return Ok(());
    }
    let table = &found.name;
    for Assignment { column, from, .. } in &left {
        if let Some(old) = from.and_then(|from| found.layout.field(from))
            && found.layout.field(column).is_some_and(|new| old.is_misread_as(new))
        {
            let cause = format!("{table} has {} as {}, which {column} would misread", old.name, old.kind);
            return Err(needs_resync(copy.name(), cause));
        }
    }
    let doing = &format!("altering {table}");
    let warnings = left.iter().filter(|assignment| assignment.warns).count();
    let assigned = Vec::from_iter(left.iter().map(|assignment| assignment.column)).join(", ");
    let is_assigned = |name: &&String| left.iter().any(|assignment| same_name(assignment.column, name));
    let kept = found.self_updating.iter().filter(|name| !is_assigned(name));
    let mut clauses = Vec::from_iter(kept.map(|name| format!("{0} = {0}", sql::name(name))));
    // The server assigns from left to right, so a column is read before it is written.
    while !left.is_empty() {
        let is_read =
            |column| left.iter().any(|other| other.from.is_some_and(|from| same_name(from, column)));
        let Some(next) = left.iter().position(|assignment| !is_read(assignment.column)) else {
            let cause = format!("columns of {} trade their names, which {table} cannot follow", copy.name());
            return Err(needs_resync(copy.name(), cause));
        };
        let Assignment { column, value, .. } = left.remove(next);
        clauses.push(format!("{} = {value}", sql::name(column)));
    }
    let sql = format!("UPDATE {} SET {}{}", sql::table(table), clauses.join(", "), copy.where_own());
    let rows = link.run(doing, sql).await?;
    let count: u64 = link.row(doing, "SELECT @@warning_count").await?;
    if count != rows * warnings as u64 {
        return Err(refusal(format!("{doing}: a value does not fit its new column, among {assigned}")));
    }
    Ok(())
}

/// The third step. Drops the columns and indexes that no rows need any more, and adds the constraints that all of them now meet.
pub(super) async fn narrow(catalog: &mut Catalog, copy: TableCopy, others: &[TableCopy]) -> Result<()> {
    let has_rows = copy.stage != CopyStep::RowsDeleted;
    let others = if copy.is_shared() { others } else { &[] };
    let staying = Vec::from_iter(others.iter().chain(has_rows.then_some(&copy)));
    let shards = layouts(staying.iter().copied(), &catalog.dialect)?;
    let origins = Vec::from_iter(others.iter().chain([&copy]).map(|shard| &*shard.place.origin));
    if let Some(found) = catalog.describe(&catalog.location(&copy)).await?.filter(|_| !shards.is_empty())
        // No record has the shape of rows that no job has claimed, so they may need any column, as wide as it is.
        && !(copy.is_shared() && found.has_origin() && catalog.has_rows(&found.name, "NOT IN", &origins).await?)
    {
        let mut known = shards.clone();
        for table in copy.former.iter().chain([&copy.table]) {
            known.push(Layout::of(table, copy.place.merge, &catalog.dialect)?);
        }
        let narrowing = async {
            let wanted =
                if copy.is_shared() { Layout::union(&shards, &catalog.dialect)? } else { shards[0].clone() };
            let wanted = match staying.iter().any(|shard| shard.is_lenient) {
                true => wanted.no_narrower_than(&found.layout, &catalog.dialect)?,
                false => wanted.keeping_strings_of(&found.layout),
            };
            conform(catalog, &found, &wanted, &known).await
        };
        match narrowing.await {
            // The table holds every row exactly as it is.
            Err(error) if error.remedy().is_none() && error.kind() == ErrorKind::Sink => {
                tracing::warn!("{} stays wider than its source: {error}", found.name);
            }
            outcome => outcome?,
        }
    }
    if !has_rows {
        return catalog.remove(&copy).await;
    }
    // An index may have been in the way of an ALTER, or have had to wait for one.
    let needs_indexing = copy.needs_indexing || !copy.is_lenient && !copy.indexes.is_empty();
    catalog.save(&TableCopy { former: None, needs_indexing, ..copy }).await
}

/// The layout that a table of this copy alone is to have, and where its columns come from. `known` has its layouts before and
/// after. With `converts`, the server converts the values that may not fit their new types. Otherwise those get placeholders.
fn rearrangement(
    copy: &TableCopy,
    reshape: &Reshape,
    known: &[Layout],
    converts: bool,
) -> Result<(Layout, Moves)> {
    let mut wanted = known[1].clone();
    let mut origins = Vec::new();
    let was = |position: usize| Origin::Was(reshape.before().columns[position].name.clone());
    for (position, (filling, field)) in reshape.columns().zip(&mut wanted.fields).enumerate() {
        origins.push(match (filling, reshape.conversion(position).filter(|_| converts)) {
            (Filling::Was(position), _) => was(position),
            (_, Some(conversion)) => was(conversion.was),
            (Filling::Fill(value), _) => {
                let default = default(copy, value, &reshape.after().columns[position], field);
                // The server's own empty string will do until the placeholder is assigned.
                let is_empty =
                    reshape.is_provisional() && matches!(field.kind.family, Family::Text | Family::Bytes);
                field.is_nullable |= default.is_none() && !is_empty;
                Origin::New(default)
            }
            _ => return Err(refusal("the MySQL sink does not know this change of shape")),
        });
    }
    origins.extend(copy.place.merge.map(|_| Origin::Was(ORIGIN_COLUMN.to_owned())));
    if copy.is_lenient {
        let is_kept = |name: &str| {
            let mut columns = known[1].fields.iter().zip(&origins);
            columns.any(|(field, origin)| {
                field.name == name && matches!(origin, Origin::Was(old) if old == name)
            })
        };
        wanted.keep_only_constraints_of(&known[0], reshape.after().is_keyless(), is_kept);
    }
    Ok((wanted, Moves { origins, mark: format!("plimsoll {}_{}", copy.id, copy.reshapes) }))
}

/// Whether the old values of a shard's column can stay in the widened `field` until the repair, and read back as they are.
fn reads_back(reshape: &Reshape, position: usize, field: &Field) -> bool {
    let family = Type::of(&reshape.after().columns[position]).family;
    reshape.conversion(position).is_some_and(|Conversion { from, into, .. }| {
        from.is_integer() && into.is_integer()
            || field.kind.family == family && (from == into || family == Family::Text)
    })
}

/// A literal that fills the column as it is added, with no rewrite of the table, where every server takes it as it is.
/// The default stays, so in a merged table it would also fill the rows of a shard that lacks the column.
fn default(copy: &TableCopy, value: Value<'_>, column: &Column, field: &Field) -> Option<String> {
    let (literal, warns) = Style::of(&Type::of(column), &field.kind).format(value);
    let is_plain = value != Value::Null && !warns && !field.kind.is_long() && literal.is_ascii();
    (is_plain && copy.place.merge.is_none()).then_some(literal)
}

/// What DDL has not done. In a shared table that is everything, since the other shards' rows must stay as they are.
fn assignments<'a>(copy: &TableCopy, reshape: &'a Reshape, found: &SinkTable) -> Vec<Assignment<'a>> {
    let is_shared = copy.is_shared();
    let (before, after) = (&reshape.before().columns, &reshape.after().columns);
    let mut assignments = Vec::new();
    for (position, (filling, column)) in reshape.columns().zip(after).enumerate() {
        let (from, (value, warns)) = match (filling, found.layout.field(&column.name)) {
            (Filling::Was(was), Some(field)) if is_shared && !same_name(&before[was].name, &column.name) => {
                let from = &*before[was].name;
                let value =
                    found.layout.field(from).map_or_else(|| sql::name(from), |old| old.value_for(field));
                (Some(from), (value, false))
            }
            (Filling::Fill(Value::Null), _) if !is_shared => continue,
            // A new string is empty so far, unless DDL could give it its placeholder.
            (Filling::Fill(value), Some(field)) if !is_shared && reshape.is_provisional() => {
                let is_new_string = matches!(field.kind.family, Family::Text | Family::Bytes)
                    && reshape.conversion(position).is_none();
                let is_filled = matches!(value, Value::Text("") | Value::Bytes([]))
                    || default(copy, value, column, field).is_some();
                if !is_new_string || is_filled {
                    continue;
                }
                (None, Style::of(&Type::of(column), &field.kind).format(value))
            }
            (Filling::Fill(_), Some(field)) if reads_back(reshape, position, field) => continue,
            // Placeholders would clash.
            (Filling::Fill(_), _)
                if reshape.is_provisional()
                    && reshape.after().unique.iter().any(|index| index.columns.contains(&position)) =>
            {
                (None, ("NULL".to_owned(), false))
            }
            (Filling::Fill(value), Some(field)) if default(copy, value, column, field).is_none() => {
                (None, Style::of(&Type::of(column), &field.kind).format(value))
            }
            _ => continue,
        };
        assignments.push(Assignment { column: &column.name, from, value, warns });
    }
    let gone =
        before.iter().filter(|old| is_shared && !after.iter().any(|new| same_name(&new.name, &old.name)));
    let emptied =
        |old: &'a Column| Assignment { column: &old.name, from: None, value: "NULL".into(), warns: false };
    assignments.extend(gone.map(emptied));
    assignments
}
