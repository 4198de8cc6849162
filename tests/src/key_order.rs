//! Checks key order through the source port, against the order in which the index itself holds the rows.

use std::sync::Arc;

use plimsoll_engine::source::{Bound, Changes, Connect, KeyRange, Packed, ReadSchemas, ReadTables, Scope};
use plimsoll_engine::{Error, Table};
use plimsoll_mysql::{MySqlSource, Settings};
use tokio::runtime::Runtime;

use crate::{Connection, Server};

/// The source of one database, with blocking calls.
pub struct Port {
    /// The source, connected.
    pub source: MySqlSource,
    /// What its calls run on.
    pub runtime: Runtime,
}

impl Port {
    /// Connects to the shared server.
    pub fn open(database: &str) -> Self {
        Self::open_on(Server::shared(), database)
    }

    /// Connects to this server.
    pub fn open_on(server: &Server, database: &str) -> Self {
        let settings = Settings::new(server.url(), [format!("{database}.*")]);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let port = Self { source: MySqlSource::new(&settings).unwrap(), runtime };
        port.runtime.block_on(port.source.connect()).unwrap();
        port
    }

    /// Every table of the database. None may be refused.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        let catalog = self.runtime.block_on(self.source.describe(&Scope::AllBut([].into()))).unwrap();
        assert_eq!(catalog.refused, []);
        catalog.tables.into_iter().map(|described| described.table).collect()
    }

    /// Prepares a table for its copy.
    pub fn prepare(&self, table: &Arc<Table>) -> Result<(), Error> {
        self.runtime.block_on(self.source.prepare(table))
    }

    /// Fails unless every table is ordered exactly, with each of its keys serving as a bound.
    pub fn assert_exact(&self, connection: &mut Connection) {
        let faults = self.tables().into_iter().filter_map(|table| {
            let checked = self.prepare(&table).map_err(text).and_then(|()| self.check(connection, &table, 1));
            let types: Vec<_> =
                table.columns.iter().map(|column| format!("{:.40}", column.sql_type)).collect();
            Some(format!("{} {types:?}: {:.300}", table.name, checked.err()?))
        });
        let faults: Vec<_> = faults.collect();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    /// Checks a prepared table whose column `id` numbers its rows, reading it `rows` at a time.
    pub fn check(&self, connection: &mut Connection, table: &Table, rows: usize) -> Result<(), String> {
        let ids = index_order(connection, table);
        self.runtime.block_on(self.check_against(table, &ids, rows))
    }

    async fn check_against(&self, table: &Table, ids: &[i64], rows: usize) -> Result<(), String> {
        let id = table.column("id").unwrap();
        let ids_of = |rows: &Changes| -> Vec<i64> {
            rows.iter().map(|record| record.after.unwrap().get(id).unwrap().as_i64().unwrap()).collect()
        };
        let whole = KeyRange::default();
        let all = self.source.read(table, &whole, 1 << 20, 1 << 30).await.map_err(text)?.unwrap().rows;
        if ids.len() < 2 || ids_of(&all) != ids {
            return Err(format!("read as {:?}, but indexed as {ids:?}", ids_of(&all)));
        }
        let mut keys = Packed::default();
        all.iter().for_each(|row| keys.push_with(|out| row.after.unwrap().project(&table.key.columns, out)));
        let sorts = self.source.sort_keys(table, keys.clone()).await.map_err(text)?;
        let (keys, sorts): (Vec<_>, Vec<_>) = (keys.iter().collect(), sorts.iter().collect());
        let show = |key| format!("{:?}", plimsoll_engine::Row::from_bytes(key).unwrap());
        if let Some(at) = sorts.windows(2).position(|pair| pair[0] >= pair[1]) {
            return Err(format!(
                "the sort key does not rise from {} to {}",
                show(keys[at]),
                show(keys[at + 1])
            ));
        }

        let mut range = whole;
        let mut found = Vec::new();
        loop {
            let cuts = self.source.cut(table, &range, rows).await.map_err(text)?.unwrap();
            let chunk = KeyRange { from: range.from.clone(), to: cuts.into_iter().next() };
            let read = self.source.read(table, &chunk, ids.len(), 1 << 30).await.map_err(text)?.unwrap();
            let wanted: Vec<_> =
                ids.iter().zip(&sorts).filter(|(_, sort)| chunk.contains(sort)).map(|(id, _)| *id).collect();
            if wanted.is_empty() || ids_of(&read.rows) != wanted {
                let [from, to] = [&chunk.from, &chunk.to].map(|end| end.as_ref().map(|end| show(&end.key)));
                return Err(format!("from {from:?} to {to:?} gave {:?}, not {wanted:?}", ids_of(&read.rows)));
            }
            found.extend(wanted);
            match chunk.to {
                Some(to) => range.from = Some(to),
                None => break,
            }
        }
        let rest =
            self.source.read(table, &KeyRange::default(), 1, 1 << 30).await.map_err(text)?.unwrap().rest;
        match found == ids && rest.is_some_and(|Bound { sort, .. }| sort == sorts[1]) {
            true => Ok(()),
            false => Err("the ranges do not hold each row once".to_owned()),
        }
    }
}

/// HANDLER walks the index itself, with no comparison or sort by the SQL layer.
fn index_order(connection: &mut Connection, table: &Table) -> Vec<i64> {
    let [database, name, index] = [&table.name.database, &table.name.table, &table.key.name]
        .map(|name| format!("`{}`", name.replace('`', "``")));
    connection.run(&format!("HANDLER {database}.{name} OPEN AS h"));
    let rows = connection.query::<mysql_async::Row>(&format!("HANDLER h READ {index} FIRST LIMIT 1000000"));
    connection.run("HANDLER h CLOSE");
    rows.iter().map(|row| row.get("id").unwrap()).collect()
}

fn text(error: Error) -> String {
    error.cause().to_owned()
}

/// Creates a table for each way to key on a column of this type: alone, first, last, and descending.
/// `part` is how the index names the column `k`.
pub fn key_tables(connection: &mut Connection, name: &str, kind: &str, part: &str, values: &[String]) {
    let shapes = [part.to_owned(), format!("{part}, n DESC"), format!("n, {part} DESC")];
    for (index, shape) in shapes.iter().enumerate() {
        let rows = values.iter().flat_map(|value| [(value, 0), (value, 1)]).enumerate();
        let rows: Vec<_> = rows.map(|(id, (value, n))| format!("({id}, {n}, {value})")).collect();
        connection.run(&format!(
            "CREATE TABLE {name}_{index} (id INT, n INT, k {kind}, PRIMARY KEY ({shape})); \
             INSERT IGNORE INTO {name}_{index} VALUES {}",
            rows.join(", ")
        ));
    }
}
