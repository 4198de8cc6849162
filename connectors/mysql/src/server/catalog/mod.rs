//! Reads the captured tables' schemas, and refuses a table that cannot be followed exactly.

mod defaults;
mod definition;
mod foreign;
mod hidden;
mod table;

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use plimsoll_engine::source::{Catalog, Described, Scope};
use plimsoll_engine::{Error, ErrorKind, Result, TableName};

pub(crate) use self::defaults::Defaults;
use self::hidden::Unlisted;
use self::table::Reading;
use super::{Link, Server, checks};
use crate::selection::Selection;
use crate::sql;

const LISTING: &str = "listing the tables";
/// One read of the catalog ends at so many tables, or after so long. Each round trip reads some of them.
const PAGE_TABLES: usize = 1000;
const PAGE_TIME: Duration = Duration::from_secs(10);
const TRIP_TABLES: usize = 100;

/// A table as its database lists it.
struct Listed {
    name: TableName,
    kind: String,
    is_innodb: bool,
    collation: Option<String>,
    estimated_rows: u64,
    estimated_row_bytes: usize,
}

impl Server {
    /// Reads a page of tables, and defers the rest.
    pub(crate) async fn describe(
        &self,
        link: &mut Link,
        selection: &Selection,
        scope: &Scope,
    ) -> Result<Catalog> {
        let (mut catalog, began) = (Catalog::default(), Instant::now());
        let was_locked = std::mem::take(&mut *self.locked.lock().unwrap_or_else(PoisonError::into_inner));
        let mut asked = if let Scope::Only(names) = scope { Some(names.to_vec()) } else { None };
        if let Some(names) = &mut asked {
            names.sort_by_key(|name| was_locked.contains(name));
            catalog.deferred = names.split_off(names.len().min(PAGE_TABLES));
        }
        let mut found = Vec::new();
        for database in databases(link, selection).await? {
            let own = |names: &'_ Vec<TableName>| {
                Vec::from_iter(
                    names.iter().filter(|name| name.database == database).map(|name| name.table.clone()),
                )
            };
            let named = asked.as_ref().map(own);
            let named = named.as_ref().map(|named| Vec::from_iter(named.iter().map(String::as_str)));
            let listed = list(link, &database, named.as_deref()).await?.into_iter();
            found.extend(
                listed.filter(|listed| selection.captures(&listed.name) && scope.contains(&listed.name)),
            );
        }
        // A new job must meet the tables that it refuses before it has begun.
        found.sort_by_key(|listed| (was_locked.contains(&listed.name), listed.is_innodb));
        let (mut left, mut locked) = (&found[..found.len().min(PAGE_TABLES)], BTreeSet::new());
        catalog.deferred.extend(found[left.len()..].iter().map(|listed| listed.name.clone()));
        self.defaults.clear();
        link.run(LISTING, "SET SESSION lock_wait_timeout = 1").await?;
        while !left.is_empty() && began.elapsed() < PAGE_TIME {
            let reading = Reading { defaults: &self.defaults, flavor: self.flavor };
            let read = reading.tables(link, &left[..left.len().min(TRIP_TABLES)]).await?;
            for (read, listed) in
                read.into_iter().map(|read| (read, left.split_off_first().expect("each was asked for")))
            {
                match self.filter.check_table(&listed.name).and(read) {
                    Ok(Some(table)) => {
                        let &Listed { estimated_rows, estimated_row_bytes, .. } = listed;
                        let table = self.with_followed_keys(Arc::new(table), selection);
                        catalog.tables.push(Described { table, estimated_rows, estimated_row_bytes });
                    }
                    Ok(None) => drop(locked.insert(listed.name.clone())),
                    // One that is gone by now is left out.
                    Err(_)
                        if list(link, &listed.name.database, Some(&[&listed.name.table]))
                            .await?
                            .is_empty() => {}
                    Err(error) => catalog.refused.push((listed.name.clone(), error)),
                }
            }
        }
        link.run(LISTING, "SET SESSION lock_wait_timeout = DEFAULT").await?;
        catalog.deferred.extend(left.iter().map(|listed| &listed.name).chain(&locked).cloned());
        catalog.deferred.sort();
        locked.extend(was_locked.into_iter().filter(|name| catalog.deferred.binary_search(name).is_ok()));
        *self.locked.lock().unwrap_or_else(PoisonError::into_inner) = locked;
        catalog.tables.sort_by(|a, b| a.table.name.cmp(&b.table.name));
        let expected = match scope {
            Scope::Only(names) => names.to_vec(),
            Scope::AllBut(_) => selection.ancestors().filter(|name| scope.contains(name)).cloned().collect(),
        };
        for name in &expected {
            let is_listed = catalog.tables.binary_search_by(|found| found.table.name.cmp(name)).is_ok()
                || catalog.deferred.binary_search(name).is_ok()
                || catalog.refused.iter().any(|(refused, _)| refused == name);
            if !is_listed && let Some(error) = denial(link, name, selection).await? {
                catalog.refused.push((name.clone(), error));
            }
        }
        catalog.refused.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Catalog { high: self.end(link).await?, ..catalog })
    }

    /// The tables that are left out only because they are named as an online schema tool names its own.
    pub(crate) async fn working_tables(
        &self,
        link: &mut Link,
        selection: &Selection,
    ) -> Result<Vec<TableName>> {
        let mut names = Vec::new();
        for database in databases(link, selection).await? {
            let listed = list(link, &database, None).await?.into_iter().map(|listed| listed.name);
            names.extend(listed.filter(|name| selection.passes_over(name)));
        }
        Ok(names)
    }

    /// A problem for each pattern that matches nothing, or may match what the account cannot see. A wildcard may match
    /// tables that are yet to come, but only in a database that exists.
    pub(crate) async fn check_patterns(&self, link: &mut Link, selection: &Selection) -> Result<Vec<Error>> {
        let (databases, mut problems) = (databases(link, selection).await?, Vec::new());
        let unlisted = Unlisted::read(link).await?;
        for pattern in selection.included() {
            let mut is_found = false;
            for database in databases.iter().filter(|database| pattern.matches_database(database)) {
                is_found = match pattern.literal_table() {
                    None => true,
                    Some(table) => list(link, database, Some(&[table]))
                        .await?
                        .iter()
                        .any(|listed| selection.captures(&listed.name)),
                };
                if is_found {
                    break;
                }
            }
            if is_found {
                problems.extend(hidden::problems(link, (selection, pattern), &databases, &unlisted).await?);
            } else {
                let cause = format!("the pattern \"{}\" matches no table", pattern.text());
                problems.push(Error::new(ErrorKind::Source, cause).with_remedy(
                    "check its spelling and case, the exclusions, and that the account has SELECT on the tables",
                ));
            }
        }
        Ok(problems)
    }
}

/// The catalog leaves out a table on which the account has no privilege, just as it does one that is gone.
async fn denial(link: &mut Link, name: &TableName, selection: &Selection) -> Result<Option<Error>> {
    if !is_denied(link, name).await? {
        return Ok(None);
    }
    let (table, account) = (sql::table(name), checks::account(link).await?);
    if selection.ancestors().any(|ancestor| ancestor == name) {
        let cause = format!("cascades come from {name}, but the account {account} cannot see it");
        return Ok(Some(
            Error::new(ErrorKind::Source, cause)
                .with_remedy(format_args!("run GRANT SELECT ON {table} TO {account}")),
        ));
    }
    let cause = format!("{name} matches the patterns, but the account {account} cannot see it");
    let remedy = format!(
        "run GRANT SELECT ON {table} TO {account}, or name in `tables` only what the account may read"
    );
    Ok(Some(Error::new(ErrorKind::Source, cause).with_remedy(remedy)))
}

/// Whether the account may not read a table of this name, which need not exist.
async fn is_denied(link: &mut Link, name: &TableName) -> Result<bool> {
    let explain = link.explainer(LISTING);
    match link.conn.query_drop(format!("SELECT 1 FROM {} LIMIT 0", sql::table(name))).await {
        Err(error) if checks::is_denial(&error) => Ok(true),
        Err(error) => {
            Some(explain(error)).filter(|error| error.kind() == ErrorKind::Outage).map_or(Ok(false), Err)
        }
        Ok(()) => Ok(false),
    }
}

async fn databases(link: &mut Link, selection: &Selection) -> Result<Vec<String>> {
    let mut databases: Vec<String> = link.rows(LISTING, "SHOW DATABASES").await?;
    databases.retain(|database| selection.may_capture_in(database));
    Ok(databases)
}

/// The database's tables, or those of them that have these names. Views and sequences hold no rows to capture.
async fn list(link: &mut Link, database: &str, named: Option<&[&str]>) -> Result<Vec<Listed>> {
    let name = |name: &str| format!("CONVERT({} USING utf8)", sql::text(name));
    let filter = match named {
        None => String::new(),
        Some([]) => return Ok(Vec::new()),
        Some([table]) => format!("AND table_name = {}", name(table)),
        Some(tables) => format!(
            "AND table_name IN ({})",
            tables.iter().map(|table| name(table)).collect::<Vec<_>>().join(", ")
        ),
    };
    let sql = format!(
        "SELECT table_schema, table_name, table_type, table_collation, COALESCE(table_rows, 0), \
         COALESCE(avg_row_length, 0), engine <=> 'InnoDB' FROM information_schema.tables \
         WHERE table_schema = {} AND table_type NOT IN ('VIEW', 'SEQUENCE', 'TEMPORARY') {filter}",
        name(database)
    );
    type Row = (String, String, String, Option<String>, u64, usize, bool);
    let rows: Vec<Row> = link.rows(LISTING, &sql).await?;
    let listed = rows.into_iter().map(
        |(database, table, kind, collation, estimated_rows, estimated_row_bytes, is_innodb)| Listed {
            name: TableName::new(database, table),
            kind,
            is_innodb,
            collation,
            estimated_rows,
            estimated_row_bytes,
        },
    );
    // The server may compare these names without regard to case.
    let is_wanted = |name: &TableName| {
        name.database == database && named.is_none_or(|named| named.contains(&&*name.table))
    };
    Ok(listed.filter(|listed| is_wanted(&listed.name)).collect())
}
