//! Each command that an error gives is pasted into a shell, and must leave the job exact.

use std::os::unix::fs::FileExt;

use plimsoll_tests::{Job, Running, Server, wait_for};

/// A shell must be given this name in quotes.
const TABLE: &str = "it's $t";
const BAD_TEXT: &str = "UPDATE $table SET note = _cp1250 x'81' WHERE id = 1";
const MEND: &str = "UPDATE $table SET note = 'mended' WHERE id = 1";

struct Case<'a> {
    server: &'a Server,
    database: String,
    job: Job,
}

impl<'a> Case<'a> {
    fn new(server: &'a Server, database: &str) -> Self {
        let case =
            Self { server, database: database.to_owned(), job: Job::jsonl(&server.url(), database, 2) };
        server.run(&format!("CREATE DATABASE {database}"));
        case.run(
            "CREATE TABLE $table (id INT PRIMARY KEY, note VARCHAR(20) CHARSET cp1250); INSERT INTO $table VALUES (1, 'a'), (2, 'b'), (3, 'c'); \
             CREATE TABLE other LIKE $table; INSERT INTO other SELECT * FROM $table",
        );
        case
    }

    fn copied(server: &'a Server, database: &str) -> Self {
        let case = Self::new(server, database);
        case.job.sync().ok();
        case
    }

    fn run(&self, sql: &str) {
        self.server.run(&format!("USE {}; {}", self.database, sql.replace("$table", &format!("`{TABLE}`"))));
    }

    /// Runs the job until it stops with `words`, does what is to be done `first`, and runs the remedy's command that has this `verb`.
    #[track_caller]
    fn follow(&self, words: &str, first: &str, verb: &str) {
        self.run("UPDATE other SET note = CONCAT(note, '!')");
        let ended = self.job.sync();
        let mut command = ended.remedy(verb);
        ended.fails(1, &[words]);
        self.run(first);
        Running::start(&mut command).wait().ok();
        self.job.sync().ok();
        self.job.assert_equals(self.server, &self.database);
    }

    fn logs(&self) -> Vec<String> {
        self.server
            .connect()
            .query::<mysql_async::Row>("SHOW BINARY LOGS")
            .iter()
            .map(|row| row.get(0).unwrap())
            .collect()
    }
}

#[test]
fn a_job_that_has_lost_its_position_goes_on_by_either_command() {
    let server = Server::start(&[]);
    for verb in ["resync", "verify"] {
        let purged = Case::copied(&server, &format!("purged_{verb}"));
        purged.run("DELETE FROM $table WHERE id = 2; FLUSH BINARY LOGS");
        wait_for("the purge", || {
            server.run(&format!("PURGE BINARY LOGS TO '{}'", purged.logs().pop().unwrap()));
            (purged.logs().len() == 1).then_some(())
        });
        purged.follow("purged", "DO 0", verb);

        let damaged = Case::copied(&server, &format!("damaged_{verb}"));
        damaged.run("FLUSH BINARY LOGS; UPDATE $table SET note = CONCAT('to be ', 'damaged') WHERE id = 1");
        let path = server.folder.join("data").join(damaged.logs().pop().unwrap());
        let offset =
            std::fs::read(&path).unwrap().windows(13).position(|text| text == b"to be damaged").unwrap();
        std::fs::File::options().write(true).open(path).unwrap().write_all_at(b"T", offset as u64).unwrap();
        damaged.follow("fails its checksum", "DO 0", verb);
    }
}

#[test]
fn a_job_that_has_stopped_at_one_table_goes_on_once_that_is_resynced() {
    let server = Server::shared();
    let copied = Case::new(server, "bad_in_the_copy");
    copied.run(BAD_TEXT);
    copied.follow("column note", MEND, "resync");

    let streamed = Case::copied(server, "bad_in_the_stream");
    streamed.run(BAD_TEXT);
    streamed.follow("column note", MEND, "resync");

    let unlogged = Case::copied(server, "altered_unseen");
    unlogged.run(
        "SET sql_log_bin = 0; ALTER TABLE $table ADD n INT; SET sql_log_bin = 1; UPDATE $table SET n = 1",
    );
    unlogged.follow(TABLE, "DO 0", "resync");

    let strict = Case::copied(server, "told_to_stop");
    strict.job.edit("tables =", "on_schema_change = \"stop\"\ntables =");
    strict.run("ALTER TABLE $table MODIFY id CHAR(3)");
    strict.follow("on_schema_change", "DO 0", "resync");
}

#[test]
fn a_changelog_that_is_lost_is_written_again() {
    let case = Case::copied(Server::shared(), "lost_changelog");
    std::fs::remove_file(case.job.path("changes.jsonl")).unwrap();
    case.follow("sink is empty", "DO 0", "resync");
}
