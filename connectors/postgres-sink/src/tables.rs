//! Looks at tables, and gives them the columns and the key that their rows need.

use plimsoll_engine::{Error, ErrorKind, Filling, Reshape, Result, Table, Value};
use plimsoll_kit::{Merge, ORIGIN_COLUMN};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::{Deserialize, Serialize};

use crate::connection::Connection;
use crate::values::{common_type, encode, identifier, type_for};

/// Part of the comment of each target. It outlasts a dump.
const MARK: &str = "Written by Plimsoll.";

/// A table's columns, each with its type, and those of its primary key. The names are quoted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) columns: Vec<(String, String)>,
    pub(crate) key: Vec<String>,
}

impl Layout {
    /// The source's columns in order, and then the origin if the table is merged.
    pub(crate) fn of(table: &Table, merge: Option<Merge>) -> Self {
        let origin = merge.map(|_| identifier(ORIGIN_COLUMN));
        let columns =
            table.columns.iter().map(|column| (identifier(&column.name), type_for(&column.data_type())));
        let columns = Vec::from_iter(columns.chain(origin.clone().map(|origin| (origin, "text".to_owned()))));
        let origin = origin.filter(|_| merge == Some(Merge::Key) && !table.is_keyless());
        let key = origin
            .into_iter()
            .chain(table.key.columns.iter().map(|&column| columns[column].0.clone()))
            .collect();
        Self { columns, key }
    }

    pub(crate) fn type_of(&self, name: &str) -> Option<&str> {
        self.columns.iter().find(|(own, _)| own == name).map(|(_, kind)| &**kind)
    }

    pub(crate) fn names(&self) -> String {
        join(self.columns.iter().map(|(name, _)| name.clone()))
    }

    /// Fails unless a table with this layout holds every row of `wanted` exactly. The server would round some with no error.
    pub(crate) fn check_holds(&self, wanted: &Self) -> Result<(), String> {
        for (name, kind) in &wanted.columns {
            let found = self.type_of(name).ok_or_else(|| format!("it has no column {name}"))?;
            if common_type(found, kind) != found {
                return Err(format!("its column {name} is {found}, and not {kind}"));
            }
        }
        let is_merged = wanted.type_of(&identifier(ORIGIN_COLUMN)).is_some();
        if is_merged && self.key.is_empty() { Ok(()) } else { self.check_key(wanted) }
    }

    pub(crate) fn check_key(&self, wanted: &Self) -> Result<(), String> {
        let is_same =
            self.key.len() == wanted.key.len() && self.key.iter().all(|name| wanted.key.contains(name));
        is_same.then_some(()).ok_or_else(|| {
            format!("its key is ({}), and not ({})", self.key.join(", "), wanted.key.join(", "))
        })
    }
}

pub(crate) fn join(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

impl Connection {
    pub(crate) async fn describe(&self, table: &str) -> Result<Option<Layout>> {
        let sql = "SELECT attname::text, format_type(atttypid, atttypmod), \
            EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey)) \
            FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
        let mut layout = Layout::default();
        for row in self.query(sql, &[table]).await? {
            layout.key.extend(row.get::<_, bool>(2).then(|| escape_identifier(row.get(0))));
            layout.columns.push((escape_identifier(row.get(0)), row.get(1)));
        }
        Ok(Some(layout).filter(|layout| !layout.columns.is_empty()))
    }

    /// Whether the table is there, and is one that jobs write to. Another of the same name may have come in its place.
    pub(crate) async fn is_marked(&self, table: &str) -> Result<bool> {
        self.has_any(
            "SELECT WHERE strpos(obj_description(to_regclass($1), 'pg_class'), $2) > 0",
            &[table, MARK],
        )
        .await
    }

    pub(crate) async fn mark(&self, table: &str) -> Result<()> {
        if self.is_marked(table).await? {
            return Ok(());
        }
        let sql = "SELECT concat_ws(' ', obj_description(to_regclass($1), 'pg_class'), $2)";
        let comment = escape_literal(self.query(sql, &[table, MARK]).await?[0].get(0));
        self.run(&format!("COMMENT ON TABLE {table} IS {comment}")).await
    }

    /// Fails if a foreign key refers to the table. A row is deleted at each update, so that could delete other rows unnoticed.
    pub(crate) async fn check_unreferenced(&self, table: &str) -> Result<()> {
        let sql = "SELECT conname::text, conrelid::regclass::text FROM pg_constraint WHERE confrelid = to_regclass($1)";
        let Some(key) = self.query(sql, &[table]).await?.pop() else { return Ok(()) };
        let cause = format!(
            "the foreign key {} of {} refers to {table}",
            key.get::<_, &str>(0),
            key.get::<_, &str>(1)
        );
        Err(Error::new(ErrorKind::Sink, cause)
            .with_remedy("drop that key: an update reaches the sink as a delete and an insert"))
    }

    /// Keeps other jobs from claiming or altering what has this name, until the transaction ends.
    pub(crate) async fn lock_name(&self, name: &str) -> Result<()> {
        self.query("SELECT FROM pg_advisory_xact_lock(hashtextextended($1, 0))", &[name]).await.map(drop)
    }

    /// It looks first, since even IF NOT EXISTS needs the right to make one.
    pub(crate) async fn create_schema(&self, schema: &str) -> Result<()> {
        if self.has_any("SELECT WHERE to_regnamespace($1) IS NULL", &[schema]).await? {
            self.lock_name(schema).await?;
            self.run(&format!("CREATE SCHEMA IF NOT EXISTS {schema}")).await?;
        }
        Ok(())
    }

    /// Makes or alters `table` so that it holds `wanted`, and drops the `spent` columns that this lacks. A column gets just the wanted
    /// type if `is_exact`, and otherwise one that also holds what it has now.
    pub(crate) async fn conform(
        &self,
        table: &str,
        wanted: &Layout,
        spent: &[String],
        is_exact: bool,
    ) -> Result<()> {
        let (found, mut changes) = (self.describe(table).await?, Vec::new());
        if found.is_none() {
            self.run(&format!("CREATE TABLE {table} ()")).await?;
        }
        let found = found.unwrap_or_default();
        if found.check_key(wanted).is_err() {
            let sql = "SELECT quote_ident(conname) FROM pg_constraint WHERE conrelid = to_regclass($1) AND contype = 'p'";
            changes.extend(
                self.query(sql, &[table])
                    .await?
                    .iter()
                    .map(|row| format!("DROP CONSTRAINT {}", row.get::<_, &str>(0))),
            );
            changes.extend(found.key.iter().map(|name| format!("ALTER {name} DROP NOT NULL")));
        }
        for (name, kind) in &wanted.columns {
            let Some(old) = found.type_of(name) else {
                changes.push(format!("ADD {name} {kind}"));
                continue;
            };
            let new = if is_exact { kind } else { common_type(old, kind) };
            changes
                .extend((new != old).then(|| format!("ALTER {name} TYPE {new} USING {name}::text::{new}")));
        }
        let spent =
            spent.iter().filter(|name| wanted.type_of(name).is_none() && found.type_of(name).is_some());
        changes.extend(spent.map(|name| format!("DROP {name}")));
        if found.check_key(wanted).is_err() && !wanted.key.is_empty() {
            changes.push(format!("ADD PRIMARY KEY ({})", wanted.key.join(", ")));
        }
        self.run(&changes.iter().map(|change| format!("ALTER TABLE {table} {change};")).collect::<String>())
            .await
    }

    /// Brings the rows of a table that no other shard shares from the layout `old` into `new`.
    pub(crate) async fn reshape(
        &self,
        table: &str,
        reshape: &Reshape,
        old: &Layout,
        new: &Layout,
    ) -> Result<()> {
        let alter = |change: String| format!("ALTER TABLE {table} {change};");
        let (mut renames, mut additions) = (Vec::new(), String::new());
        for ((filling, column), (name, kind)) in
            reshape.columns().zip(&reshape.after().columns).zip(&new.columns)
        {
            let is_free = reshape
                .before()
                .column(&column.name)
                .is_some_and(|was| reshape.columns().all(|other| other != Filling::Was(was)));
            match filling {
                Filling::Was(was) => renames.push((&old.columns[was].0, name)),
                // Until the repair, readers are better off with an old value than with a placeholder.
                _ if reshape.is_provisional() && is_free && self.convert(table, name, kind).await? => {
                    renames.push((name, name))
                }
                Filling::Fill(Value::Null) => additions += &alter(format!("ADD {name} {kind}")),
                Filling::Fill(value) => {
                    let mut text = Vec::new();
                    encode(value, &column.data_type(), &mut text);
                    additions += &alter(format!(
                        "ADD {name} {kind} DEFAULT {}",
                        escape_literal(&String::from_utf8_lossy(&text))
                    ));
                    additions += &alter(format!("ALTER {name} DROP DEFAULT"));
                }
                other => {
                    return Err(Error::new(
                        ErrorKind::Sink,
                        format!("the PostgreSQL sink does not know {other:?}"),
                    ));
                }
            }
        }
        let gone = old.columns[..reshape.before().columns.len()]
            .iter()
            .filter(|(name, _)| renames.iter().all(|(was, _)| *was != name));
        let mut sql: String = gone.map(|(name, _)| alter(format!("DROP {name}"))).collect();
        // Columns may trade their names.
        renames.retain(|(was, name)| was != name);
        sql.extend(
            renames
                .iter()
                .zip(0..)
                .map(|((was, _), number)| alter(format!("RENAME {was} TO _plimsoll_{number}"))),
        );
        sql.extend(
            renames
                .iter()
                .zip(0..)
                .map(|((_, name), number)| alter(format!("RENAME _plimsoll_{number} TO {name}"))),
        );
        self.run(&(sql + &additions)).await?;
        // The old keys of a table that is being read again may not fit their new type.
        self.conform(table, new, &[], !reshape.is_provisional()).await
    }

    /// Gives a column another type, and returns whether all of its values allow that.
    async fn convert(&self, table: &str, name: &str, kind: &str) -> Result<bool> {
        match self.run(&format!("SAVEPOINT converting; ALTER TABLE {table} ALTER {name} TYPE {kind} USING {name}::text::{kind}")).await {
            Err(error) if error.kind() == ErrorKind::Sink => self.run("ROLLBACK TO converting").await.map(|()| false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Adds the rows of `from` that meet `condition` to `into`, whose columns may be of other types.
    pub(crate) async fn copy_rows(
        &self,
        from: &str,
        into: &str,
        layout: &Layout,
        condition: &str,
    ) -> Result<()> {
        let found = self.describe(into).await?.unwrap_or_default();
        let values = layout
            .columns
            .iter()
            .map(|(name, kind)| format!("{name}::text::{}", found.type_of(name).unwrap_or(kind)));
        self.run(&format!(
            "INSERT INTO {into} ({}) SELECT {} FROM {from} WHERE {condition}",
            layout.names(),
            join(values)
        ))
        .await
    }
}
