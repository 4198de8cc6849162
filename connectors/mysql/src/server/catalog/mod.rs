//! Reads the captured tables' schemas, and refuses a table that cannot be followed exactly.

mod defaults;
mod definition;
mod foreign;
mod hidden;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use mysql_async::prelude::FromRow;
use plimsoll_engine::source::{Catalog, Described, Scope};
use plimsoll_engine::{Error, ErrorKind, Result, TableName};

pub(crate) use self::defaults::Defaults;
use self::hidden::Unlisted;
use self::table::Reading;
use super::connection::unexpected;
use super::{Link, Server, checks, unless_locked};
use crate::selection::{Pattern, Selection};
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
        let mut catalog = Catalog::default();
        let mut locked = std::mem::take(&mut *self.locked.lock().unwrap_or_else(PoisonError::into_inner));
        let mut found = match scope {
            Scope::Only(names) => {
                let mut names = names.to_vec();
                names.sort_by_key(|name| locked.get(name).copied());
                catalog.deferred = names.split_off(names.len().min(PAGE_TABLES));
                list_named(link, &names).await?
            }
            Scope::AllBut(_) => list_all(link, selection).await?,
        };
        found.retain(|listed| selection.captures(&listed.name) && scope.contains(&listed.name));
        // A new job must meet the tables that it refuses before it has begun.
        found.sort_by_key(|listed| (locked.get(&listed.name).copied(), listed.is_innodb));
        let mut left = &found[..found.len().min(PAGE_TABLES)];
        let began = Instant::now();
        catalog.deferred.extend(found[left.len()..].iter().map(|listed| listed.name.clone()));
        self.defaults.clear();
        link.set_impatient(true).await?;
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
                    Ok(None) => {
                        locked.insert(listed.name.clone(), Instant::now());
                        catalog.deferred.push(listed.name.clone());
                    }
                    // One that is gone by now is left out.
                    Err(_) if list_named(link, [&listed.name]).await?.is_empty() => {}
                    // MySQL 5.7 lists a table that is asked for by name, whatever the account may see.
                    Err(error) => {
                        let denial = denial(link, &listed.name, selection).await?;
                        catalog.refused.push((listed.name.clone(), denial.unwrap_or(error)));
                    }
                }
            }
        }
        catalog.deferred.extend(left.iter().map(|listed| listed.name.clone()));
        catalog.deferred.sort();
        locked.retain(|name, _| catalog.deferred.binary_search(name).is_ok());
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
        let names = list_all(link, selection).await?.into_iter().map(|listed| listed.name);
        Ok(names.filter(|name| selection.passes_over(name)).collect())
    }

    /// A problem for each pattern that matches nothing, or may match what the account cannot see. A wildcard may match
    /// tables that are yet to come, but only in a database that exists.
    pub(crate) async fn check_patterns(&self, link: &mut Link, selection: &Selection) -> Result<Vec<Error>> {
        let databases = databases(link, selection).await?;
        let mut problems = Vec::new();
        let unlisted = Unlisted::read(link).await?;
        let own = |pattern: &Pattern| {
            Vec::from_iter(databases.iter().filter(|database| pattern.matches_database(database)))
        };
        let named = |pattern: &Pattern| {
            pattern.literal_table().map(|table| {
                Vec::from_iter(own(pattern).into_iter().map(|database| TableName::new(database, table)))
            })
        };
        let all_named = Vec::from_iter(selection.included().iter().filter_map(named).flatten());
        let listed =
            BTreeSet::from_iter(list_named(link, &all_named).await?.into_iter().map(|listed| listed.name));
        for pattern in selection.included() {
            let is_found = match named(pattern) {
                Some(names) => names.iter().any(|name| listed.contains(name) && selection.captures(name)),
                None => !own(pattern).is_empty(),
            };
            // The read of its schema shows whether the account may read a table that it sees.
            if is_found && pattern.literal_database().and(pattern.literal_table()).is_some() {
                continue;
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
    let table = sql::table(name);
    let account = checks::account(link).await?;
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
    match link.conn.rows(&format!("SELECT 1 FROM {} LIMIT 0", sql::table(name))).await {
        Err(error) if checks::is_denial(&error) => Ok(true),
        Err(error) => match explain(error) {
            error if error.kind() == ErrorKind::Outage => unless_locked::<()>(Err(error)).map(|_| false),
            _ => Ok(false),
        },
        Ok(_) => Ok(false),
    }
}

async fn databases(link: &mut Link, selection: &Selection) -> Result<Vec<String>> {
    let mut databases: Vec<String> = link.rows(LISTING, "SHOW DATABASES").await?;
    databases.retain(|database| selection.may_capture_in(database));
    Ok(databases)
}

async fn list_all(link: &mut Link, selection: &Selection) -> Result<Vec<Listed>> {
    let databases = databases(link, selection).await?;
    list(link, Vec::from_iter(databases.iter().map(|database| (&**database, &[][..])))).await
}

async fn list_named(link: &mut Link, names: impl IntoIterator<Item = &TableName>) -> Result<Vec<Listed>> {
    let names = BTreeSet::from_iter(names);
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    names.iter().for_each(|name| tables.entry(&*name.database).or_default().push(&*name.table));
    let pages =
        tables.iter().flat_map(|(&database, own)| own.chunks(PAGE_TABLES).map(move |page| (database, page)));
    let mut listed = list(link, Vec::from_iter(pages)).await?;
    listed.retain(|listed| names.contains(&listed.name));
    Ok(listed)
}

/// The tables of each database that have these names, or with none all of them. Views and sequences hold no rows to capture.
async fn list(link: &mut Link, wanted: Vec<(&str, &[&str])>) -> Result<Vec<Listed>> {
    let name = |name: &&str| format!("CONVERT({} USING utf8)", sql::text(name));
    // One query for each database lets an older server look at no other.
    let query = |(database, tables): &(&str, &[&str])| {
        let filter = match tables {
            [] => String::new(),
            [table] => format!("AND table_name = {}", name(table)),
            _ => format!("AND table_name IN ({})", Vec::from_iter(tables.iter().map(name)).join(", ")),
        };
        format!(
            "SELECT table_schema, table_name, table_type, table_collation, COALESCE(table_rows, 0), \
             COALESCE(avg_row_length, 0), engine <=> 'InnoDB' FROM information_schema.tables \
             WHERE table_schema = {} AND table_type NOT IN ('VIEW', 'SEQUENCE', 'TEMPORARY') {filter}",
            name(database)
        )
    };
    let databases = BTreeSet::from_iter(wanted.iter().map(|(database, _)| *database));
    let mut found = BTreeMap::new();
    for row in link.all_rows(LISTING, &Vec::from_iter(wanted.iter().map(query))).await? {
        let (database, table, kind, collation, estimated_rows, estimated_row_bytes, is_innodb): (
            String,
            String,
            _,
            _,
            _,
            _,
            _,
        ) = FromRow::from_row_opt(row).map_err(|_| unexpected(LISTING))?;
        // The server may compare names without regard to case.
        if databases.contains(&*database) {
            let name = TableName::new(database, table);
            found.insert(
                name.clone(),
                Listed { name, kind, is_innodb, collation, estimated_rows, estimated_row_bytes },
            );
        }
    }
    Ok(found.into_values().collect())
}
