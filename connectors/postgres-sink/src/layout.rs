//! A table's columns and key, and the DDL that gives them to a table.

use plimsoll_engine::{ErrorKind, Filling, Reshape, Result, Table};
use plimsoll_kit::sink::refusal;
use plimsoll_kit::sink::staging::TableLayout;
use plimsoll_kit::{Merge, ORIGIN_COLUMN};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::{Deserialize, Serialize};

use crate::connection::Connection;
use crate::values::{common_type, identifier, to_text, type_for};

/// A table's columns, each with its type, and those of its primary key. The names are quoted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) columns: Vec<(String, String)>,
    pub(crate) key: Vec<String>,
}

pub(crate) fn join(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

impl Layout {
    /// The source's columns in order, and then the origin if the table is merged.
    pub(crate) fn of(table: &Table, merge: Option<Merge>) -> Self {
        let own =
            table.columns.iter().map(|column| (identifier(&column.name), type_for(&column.data_type())));
        let columns =
            Vec::from_iter(own.chain(merge.map(|_| (identifier(ORIGIN_COLUMN), "text".to_owned()))));
        let origin = (merge == Some(Merge::Key) && !table.is_keyless()).then_some(table.columns.len());
        let key = origin.iter().chain(&table.key.columns).map(|&column| columns[column].0.clone()).collect();
        Self { columns, key }
    }

    /// That of a table in the sink, if it exists.
    pub(crate) async fn read(connection: &Connection, table: &str) -> Result<Option<Self>> {
        let sql = "SELECT attname::text, format_type(atttypid, atttypmod), \
            EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey)) \
            FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
        let mut layout = Self::default();
        for row in connection.query(sql, &[table]).await? {
            layout.key.extend(row.get::<_, bool>(2).then(|| escape_identifier(row.get(0))));
            layout.columns.push((escape_identifier(row.get(0)), row.get(1)));
        }
        Ok(Some(layout).filter(|layout| !layout.columns.is_empty()))
    }

    pub(crate) fn type_of(&self, name: &str) -> Option<&str> {
        self.columns.iter().find(|(own, _)| own == name).map(|(_, kind)| &**kind)
    }

    pub(crate) fn has_origin(&self) -> bool {
        self.type_of(&identifier(ORIGIN_COLUMN)).is_some()
    }

    pub(crate) fn names(&self) -> String {
        join(self.columns.iter().map(|(name, _)| name.clone()))
    }

    pub(crate) fn check_key(&self, wanted: &Self) -> Result<(), String> {
        match self.key.len() == wanted.key.len() && self.key.iter().all(|name| wanted.key.contains(name)) {
            true => Ok(()),
            false => {
                Err(format!("its key is ({}), and not ({})", self.key.join(", "), wanted.key.join(", ")))
            }
        }
    }

    /// Makes or alters `table` so that it holds this layout, and drops the `spent` columns that this lacks. A column gets just its
    /// type here if `is_exact`, and otherwise one that also holds what it has now.
    pub(crate) async fn conform(
        &self,
        connection: &Connection,
        table: &str,
        spent: &[&str],
        is_exact: bool,
    ) -> Result<()> {
        let found = Self::read(connection, table).await?;
        if found.is_none() {
            connection.run(&format!("CREATE TABLE {table} ()")).await?;
        }
        let found = found.unwrap_or_default();
        let has_other_key = found.check_key(self).is_err();
        let mut changes = Vec::new();
        if has_other_key {
            let sql = "SELECT 'DROP CONSTRAINT ' || quote_ident(conname) FROM pg_constraint \
                WHERE conrelid = to_regclass($1) AND contype = 'p'";
            changes.extend(connection.query(sql, &[table]).await?.iter().map(|row| row.get::<_, String>(0)));
            changes.extend(found.key.iter().map(|name| format!("ALTER {name} DROP NOT NULL")));
        }
        for (name, kind) in &self.columns {
            let Some(old) = found.type_of(name) else {
                changes.push(format!("ADD {name} {kind}"));
                continue;
            };
            let new = if is_exact { kind } else { common_type(old, kind) };
            changes.extend((new != old).then(|| retype(name, new)));
        }
        let spent = spent.iter().filter(|name| self.type_of(name).is_none() && found.type_of(name).is_some());
        changes.extend(spent.map(|name| format!("DROP {name}")));
        if has_other_key && !self.key.is_empty() {
            changes.push(format!("ADD PRIMARY KEY ({})", self.key.join(", ")));
        }
        connection.run(&alter(table, changes)).await
    }

    /// Brings the rows of a table that no other shard shares from the layout `old` into this one.
    pub(crate) async fn reshape_from(
        &self,
        old: &Self,
        connection: &Connection,
        table: &str,
        reshape: &Reshape,
    ) -> Result<()> {
        let mut kept = Vec::new();
        let mut additions = Vec::new();
        for ((filling, column), (name, kind)) in
            reshape.columns().zip(&reshape.after().columns).zip(&self.columns)
        {
            let namesake = reshape.before().column(&column.name);
            let is_free =
                namesake.is_some_and(|was| reshape.columns().all(|other| other != Filling::Was(was)));
            match filling {
                Filling::Was(was) => kept.push((&old.columns[was].0, name)),
                // Until the repair, readers are better off with an old value than with a placeholder.
                _ if reshape.is_provisional()
                    && is_free
                    && convert(connection, table, name, kind).await? =>
                {
                    kept.push((name, name));
                }
                Filling::Fill(value) => {
                    let text = to_text(value, &column.data_type());
                    let default = text.map_or("NULL".to_owned(), |text| escape_literal(&text));
                    additions.push(format!("ADD {name} {kind} DEFAULT {default}"));
                    additions.push(format!("ALTER {name} DROP DEFAULT"));
                }
                other => return Err(refusal(format!("the PostgreSQL sink does not know {other:?}"))),
            }
        }
        let names = old.columns[..reshape.before().columns.len()].iter().map(|(name, _)| name);
        let gone = names.filter(|name| kept.iter().all(|(was, _)| was != name));
        let drops = gone.map(|name| format!("DROP {name}"));
        // Columns may trade their names.
        let renamed = kept.iter().filter(|(was, name)| was != name).zip(0..);
        let away = renamed.clone().map(|((was, _), number)| format!("RENAME {was} TO _plimsoll_{number}"));
        let back = renamed.map(|((_, name), number)| format!("RENAME _plimsoll_{number} TO {name}"));
        let sql = alter(table, drops.chain(away).chain(back).chain(additions));
        connection.run(&sql).await?;
        // The old keys of a table that is being read again may not fit their new type.
        self.conform(connection, table, &[], !reshape.is_provisional()).await
    }
}

impl TableLayout for Layout {
    /// The server would round some values with no error.
    fn check_holds(&self, wanted: &Self) -> Result<(), String> {
        for (name, kind) in &wanted.columns {
            let found = self.type_of(name).ok_or_else(|| format!("it has no column {name}"))?;
            if common_type(found, kind) != found {
                return Err(format!("its column {name} is {found}, and not {kind}"));
            }
        }
        if wanted.has_origin() && self.key.is_empty() { Ok(()) } else { self.check_key(wanted) }
    }
}

/// A statement for each change, since one could not do them all in order.
fn alter(table: &str, changes: impl IntoIterator<Item = String>) -> String {
    changes.into_iter().map(|change| format!("ALTER TABLE {table} {change};")).collect()
}

fn retype(name: &str, kind: &str) -> String {
    format!("ALTER {name} TYPE {kind} USING {name}::text::{kind}")
}

/// Gives a column another type, and returns whether all of its values allow that.
async fn convert(connection: &Connection, table: &str, name: &str, kind: &str) -> Result<bool> {
    match connection.run(&format!("SAVEPOINT converting; {}", alter(table, [retype(name, kind)]))).await {
        Err(error) if error.kind() == ErrorKind::Sink => {
            connection.run("ROLLBACK TO converting").await.map(|()| false)
        }
        outcome => outcome.map(|()| true),
    }
}
