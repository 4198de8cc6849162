//! What every sink must do with the tables that leave a job.

use crate::{Job, Row, Server};

/// One database's tables, as a job's sink has them.
pub struct Removals<'a> {
    /// The source.
    pub server: &'a Server,
    /// A database that does not exist yet.
    pub database: &'a str,
    /// A new job for all its tables.
    pub job: &'a Job,
    /// The rows that a reader has of the table with this name.
    pub rows: &'a dyn Fn(&str) -> Vec<Row>,
    /// Deletes a table from the sink, as a user would.
    pub delete: &'a dyn Fn(&str),
}

impl Removals<'_> {
    /// Fails unless removed tables keep their rows until `drop_removed` names them, can be deleted by hand, and can come back.
    pub fn check(&self) {
        let Self { server, database, job, delete, .. } = *self;
        let run = |sql: &str| server.run(&format!("USE {database}; {sql}"));
        let each = |sql: &str| {
            ["t", "back", "dropped", "early", "late"].iter().for_each(|table| run(&sql.replace("{}", table)));
        };
        server.run(&format!("CREATE DATABASE {database}"));
        each("CREATE TABLE {} (id INT PRIMARY KEY); INSERT INTO {} VALUES (1), (2)");
        job.sync().ok();

        // The sink is given the schema of this one, and never a row.
        run("SET sql_log_bin = 0; CREATE TABLE waiting (id INT PRIMARY KEY, s VARCHAR(9) CHARSET cp1250); \
             INSERT INTO waiting VALUES (1, _cp1250 x'81')");
        let first = format!("exclude = [\"{database}.none\"]");
        job.edit("tables =", &format!("{first}\ntables ="));
        job.sync().fails(1, &["column s"]);

        let second = format!("exclude = [\"{database}.{{back,dropped,early,late,waiting}}\"]");
        job.edit(&first, &second);
        delete("early");
        each("UPDATE {} SET id = 3 WHERE id = 2");
        job.sync().ok();
        delete("late");
        delete("waiting");
        each("INSERT INTO {} VALUES (4)");
        job.sync().ok();
        job.run("check", &[]).ok();
        job.run("resync", &[]).ok();
        job.sync().ok();
        self.assert_ids(&[("t", &[1, 3, 4]), ("back", &[1, 2]), ("dropped", &[1, 2])]);

        let third = format!("exclude = [\"{database}.{{dropped,late,waiting}}\"]\ndrop_removed = [\"*.*\"]");
        job.edit(&second, &third);
        job.run("check", &[]).ok();
        job.sync().ok();
        self.assert_ids(&[("t", &[1, 3, 4]), ("back", &[1, 3, 4]), ("early", &[1, 3, 4]), ("dropped", &[])]);

        run("ALTER TABLE t ENGINE = MyISAM");
        for _ in 0..2 {
            job.sync().fails(1, &["InnoDB"]);
            self.assert_ids(&[("t", &[1, 3, 4])]);
        }
    }

    #[track_caller]
    fn assert_ids(&self, wanted: &[(&str, &[u64])]) {
        for (table, wanted) in wanted {
            let mut ids = Vec::from_iter((self.rows)(table).iter().map(|row| row["id"].as_u64().unwrap()));
            ids.sort_unstable();
            assert_eq!(ids, *wanted, "in {table}");
        }
    }
}
