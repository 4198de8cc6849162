//! Migrations that cannot be applied in place, after which every sink must get only differences.

use std::time::Duration;

use rustix::process::Signal;

use crate::{Job, Server};

/// How many rows each table begins with.
const ROWS: usize = 200;

/// One table and its migration.
#[derive(Clone, Copy, Debug)]
pub struct Reread {
    /// The table.
    pub table: &'static str,
    /// What follows its name in `CREATE TABLE`.
    columns: &'static str,
    /// A row, in which `#` counts from 1.
    row: &'static str,
    /// The clauses of an ALTER.
    alter: &'static str,
    /// If a copy is altered and swapped in, as gh-ost does, what follows `INSERT INTO` that copy.
    fill: Option<&'static str>,
    /// The inserts, updates and deletes that a changelog gets.
    pub changes: [usize; 3],
}

const PAIR: &str = "(id INT PRIMARY KEY, v INT)";
const WORD: &str = "(id INT PRIMARY KEY, v VARCHAR(20))";
const ALL: Option<&str> = Some("SELECT * FROM @");

const fn case(
    table: &'static str,
    (columns, row): (&'static str, &'static str),
    alter: &'static str,
    fill: Option<&'static str>,
    changes: [usize; 3],
) -> Reread {
    Reread { table, columns, row, alter, fill, changes }
}

#[rustfmt::skip]
const CASES: &[Reread] = &[
    case("same", (PAIR, "#, #"), "ADD KEY (v)", Some("SELECT IF(id = 2, 0, id), IF(id = 3, 0, v) FROM @"), [1, 1, 1]),
    case("added", (PAIR, "#, #"), "ADD tier VARCHAR(9) NOT NULL DEFAULT 'basic' FIRST, ADD note TEXT, ADD price DECIMAL(4,2) DEFAULT 1.5",
        Some("(id, v, note) SELECT id, v, IF(id = 2, 'two', NULL) FROM @"), [0, 1, 0]),
    case("dropped", (PAIR, "#, #"), "DROP v", Some("SELECT id FROM @"), [0, 0, 0]),
    case("shorter", ("(id INT PRIMARY KEY, v VARCHAR(20), KEY (v))", "#, IF(# = 2, 'too long', '#')"), "MODIFY v VARCHAR(4)",
        Some("SELECT id, LEFT(v, 4) FROM @"), [0, 1, 0]),
    case("required", (PAIR, "#, NULLIF(#, 2)"), "MODIFY v INT NOT NULL", Some("SELECT id, IFNULL(v, 7) FROM @"), [0, 1, 0]),
    case("number", (WORD, "#, IF(# = 2, 'two', '#')"), "MODIFY v INT", Some("SELECT id, NULLIF(v, 'two') FROM @"), [0, ROWS - 1, 0]),
    case("document", ("(id INT PRIMARY KEY, v VARCHAR(20), KEY v (v))", "#, IF(# = 2, 'no JSON', '[#]')"), "DROP KEY v, MODIFY v JSON",
        Some("SELECT id, NULLIF(v, 'no JSON') FROM @"), [0, 1, 0]),
    case("unique", (PAIR, "#, IF(# = 2, 3, #)"), "ADD UNIQUE (v)", Some("SELECT id, id FROM @"), [1, 0, 1]),
    case("token", (PAIR, "#, #"), "ADD token INT NOT NULL, ADD UNIQUE (token)", Some("SELECT id, v, id FROM @"), [ROWS, 0, ROWS]),
    case("partition", ("(id INT PRIMARY KEY, v INT) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (6), PARTITION b VALUES LESS THAN MAXVALUE)", "#, #"),
        "DROP PARTITION a", None, [0, 0, 5]),
    case("scale", ("(id INT PRIMARY KEY, v DECIMAL(8,2))", "#, IF(# < 4, #.25, NULL)"), "MODIFY v DECIMAL(8,3)", None, [0, 3, 0]),
    case("digits", ("(id INT PRIMARY KEY, v DATETIME)", "#, IF(# < 4, '2030-01-02 03:04:05', NULL)"), "MODIFY v DATETIME(3)", None, [0, 3, 0]),
    case("unsigned", (PAIR, "#, #"), "MODIFY id BIGINT UNSIGNED", None, [0, 0, 0]),
    case("negative", (PAIR, "# - 3, #"), "MODIFY id INT UNSIGNED", Some("SELECT * FROM @ WHERE id >= 0"), [0, 0, 2]),
    case("folded", ("(id VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_bin PRIMARY KEY, v INT)", "IF(# = 2, 'K1', 'k#'), #"),
        "MODIFY id VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_general_ci", Some("SELECT * FROM @ WHERE v <> 2"), [0, 0, 1]),
    case("keyless", ("(id INT, v INT)", "# DIV 2, 1"), "MODIFY id INT UNSIGNED, ADD n INT", Some("SELECT id, v, NULL FROM @ WHERE id <> 2"), [0, 0, 2]),
    case("retyped", (PAIR, "#, IF(# < 4, #, NULL)"), "MODIFY v VARCHAR(20)", ALL, [0, 3, 0]),
];

/// A database with one table for each migration.
#[derive(Debug)]
pub struct Rereads<'a> {
    server: &'a Server,
    database: &'a str,
    /// The migrations.
    pub cases: Vec<Reread>,
}

impl<'a> Rereads<'a> {
    /// Makes the database, and fills the tables but those that are `left_out`.
    pub fn new(server: &'a Server, database: &'a str, left_out: &[&str]) -> Self {
        let cases = Vec::from_iter(CASES.iter().copied().filter(|case| !left_out.contains(&case.table)));
        server.run(&format!("CREATE DATABASE {database}"));
        for Reread { table, columns, row, .. } in &cases {
            let rows =
                Vec::from_iter((1..=ROWS).map(|count| row.replace('#', &count.to_string()))).join("), (");
            server.run(&format!(
                "USE {database}; CREATE TABLE `{table}` {columns}; INSERT INTO `{table}` VALUES ({rows})"
            ));
        }
        Self { server, database, cases }
    }

    /// Runs the migrations.
    pub fn migrate(&self) {
        for Reread { table, alter, fill, .. } in &self.cases {
            let sql = match fill {
                None => format!("ALTER TABLE @ {alter}"),
                Some(fill) => format!(
                    "CREATE TABLE _{table}_gho LIKE @; ALTER TABLE _{table}_gho {alter}; INSERT INTO _{table}_gho {fill}; \
                     RENAME TABLE @ TO _{table}_del, _{table}_gho TO @; DROP TABLE _{table}_del"
                ),
            };
            self.server.run(&format!("USE {}; {}", self.database, sql.replace('@', &format!("`{table}`"))));
        }
    }

    /// Runs `job`, and kills it each time a little later, until it catches up.
    pub fn sync_through_kills(&self, job: &Job) {
        let mut delay = Duration::from_millis(10);
        for kills in 0.. {
            let running = job.start("sync", &["--until-caught-up"]);
            crate::wait_for("its start", || {
                ["resuming after", "error: "].iter().any(|words| running.said().contains(words)).then_some(())
            });
            std::thread::sleep(delay);
            running.signal(Signal::KILL);
            let ended = running.wait();
            if ended.code.is_some() {
                ended.ok();
                return assert!(kills > 2, "it was killed only {kills} times");
            }
            delay += delay / 4;
        }
    }
}
