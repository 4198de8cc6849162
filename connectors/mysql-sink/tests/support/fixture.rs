//! The sink, as the conformance suite sees it.

use plimsoll_conformance::{Fixture, Rejection};
use plimsoll_engine::TableName;
use plimsoll_kit::Routes;
use plimsoll_tests::{Row, Server};

use super::contract::Database;
use super::{count, indexes_in, run, server, start, types_in, url};

pub struct MySqlFixture {
    own_server: Option<Server>,
    state_database: String,
}

impl MySqlFixture {
    fn server(&self) -> &Server {
        self.own_server.as_ref().unwrap_or_else(|| server())
    }
}

impl Fixture for MySqlFixture {
    type Subject = Database;

    fn start(name: &str) -> Self {
        // It cannot be started inside a runtime.
        server();
        Self { own_server: None, state_database: format!("{name}_state") }
    }

    fn start_alone(name: &str) -> Self {
        Self { own_server: Some(start(&[])), ..Self::start(name) }
    }

    fn restart(&mut self) {
        let server = self.own_server.as_mut().unwrap();
        server.kill();
        server.launch();
    }

    fn config(&self) -> String {
        format!("kind = 'mysql'\nurl = '{}'\nstate_database = '{}'", url(self.server()), self.state_database)
    }

    fn rows(&self, TableName { database, table, .. }: &TableName) -> Vec<Row> {
        let sql = format!(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = '{database}' AND table_name = '{table}'"
        );
        let exists = !self.server().connect().query::<u8>(&sql).is_empty();
        if exists { self.server().rows(database, table) } else { Vec::new() }
    }

    fn load(&self, target: &TableName, rows: &[(u32, u32)]) {
        let database = &target.database;
        let rows = Vec::from_iter(rows.iter().map(|(id, n)| format!("({id}, {n})"))).join(",");
        run(&format!(
            "CREATE DATABASE {database}; GRANT TRIGGER ON {database}.* TO sink@'%'; \
             CREATE TABLE {target} (id INT PRIMARY KEY, n INT); INSERT INTO {target} VALUES {rows}"
        ));
    }

    fn delete(&self, target: &TableName) {
        run(&format!("DROP TABLE {target}"));
    }

    fn back_up(&self) -> impl FnOnce() {
        let each = |sql: &str| {
            for table in ["jobs", "holdings"] {
                run(&sql.replace('@', &format!("{}.{table}", self.state_database)));
            }
        };
        each("CREATE TABLE @_backup AS SELECT * FROM @");
        move || each("DELETE FROM @; INSERT INTO @ SELECT * FROM @_backup; DROP TABLE @_backup")
    }

    fn reject(&self, target: &TableName) -> Rejection {
        run(&format!("ALTER TABLE {target} MODIFY note LONGTEXT CHARSET latin1"));
        Rejection { value: "'中'", reason: "Incorrect string value" }
    }

    fn subject(&self, name: &str, routes: Routes, _: u64) -> Database {
        Database::new(name, routes)
    }

    fn source() -> &'static Server {
        server()
    }

    fn assert_schema(&self, source: &TableName, target: &TableName) {
        let schema = |server, name: &TableName| {
            let lines = [types_in(server, &name.database), indexes_in(server, &name.database)].concat();
            Vec::from_iter(lines.into_iter().filter(|line| line.starts_with(&format!("{} ", name.table))))
        };
        assert_eq!(schema(self.server(), target), schema(server(), source));
    }

    /// A new copy would lose this option.
    fn watch(&self, TableName { database, table, .. }: &TableName, _: Option<u32>) -> impl FnOnce() {
        run(&format!("ALTER TABLE {database}.`{table}` MAX_ROWS = 777"));
        let kept = format!(
            "information_schema.tables WHERE table_schema = '{database}' AND table_name = '{table}' \
             AND create_options LIKE '%777%'"
        );
        move || assert_eq!(count(&kept), 1, "{table} was replaced")
    }

    fn assert_tidy(&self) {
        assert_eq!(self.server().tables(&self.state_database), ["holdings", "jobs"]);
    }
}
