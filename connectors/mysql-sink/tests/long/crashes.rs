//! Crashes on either side of DDL, and restores from a backup.

use plimsoll_tests::{Job, wait_for};

use crate::support::{assert_follows, assert_same_tables, count, job, job_between, route, run, server};

/// Kills the job while its statement that begins with `verb` waits for a reader of `table`. With `is_run`, the statement
/// is then run by hand, as if the server had finished it.
fn crash_in(job: &Job, table: &str, verb: &str, is_run: bool) {
    let mut reader = server().connect();
    reader.run(&format!("BEGIN; SELECT * FROM {table}.t"));
    let (mut running, mut watcher, mut sql) = (job.start("sync", &[]), server().connect(), None);
    let waiting =
        format!("SELECT info FROM information_schema.processlist WHERE info LIKE '{verb}%`{table}`%'");
    running.wait_until(verb, |_| {
        sql = watcher.query::<String>(&waiting).pop();
        sql.is_some()
    });
    drop(running);
    wait_for("the statement to give up", || watcher.query::<String>(&waiting).is_empty().then_some(()));
    reader.run("COMMIT");
    if is_run {
        run(&sql.unwrap());
    }
}

#[test]
fn a_crash_on_either_side_of_ddl_is_recovered() {
    for (database, is_run) in [("before_ddl", false), ("after_ddl", true)] {
        run(&format!(
            "CREATE DATABASE {database}; USE {database}; CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); \
            CREATE TABLE other (id INT); INSERT INTO t VALUES (1, 2, 3)"
        ));
        let job = job(database);
        job.edit("kind =", &format!("state_database = '{database}_state'\nkind ="));
        job.sync().ok();
        for (change, verb) in [
            // The table looks the same before and after.
            ("ALTER TABLE t CHANGE b a INT AFTER id, CHANGE a b INT AFTER a", "ALTER"),
            ("ALTER TABLE t ADD note TEXT NOT NULL", "ALTER"),
            ("ALTER TABLE t MODIFY a VARCHAR(9)", "ALTER"),
            ("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (b)", "RENAME"),
            ("DROP TABLE t", "DROP"),
        ] {
            run(&format!("USE {database}; {change}; INSERT INTO other VALUES (1)"));
            crash_in(&job, &format!("{database}_copy"), verb, is_run);
            assert_follows(&job, database);
            assert_eq!(server().tables(&format!("{database}_state")), ["holdings", "jobs"]);
        }
    }
}

/// Syncs, adds the rows 2 to 4 to `t` in a batch each, and puts the sink's record back to before those.
fn leave_the_record_behind(job: &Job, database: &str) {
    job.sync().ok();
    let batch: String =
        server().connect().query(&format!("SELECT batch FROM {database}_state.jobs")).remove(0);
    for id in 2..5 {
        run(&format!("INSERT INTO {database}.t VALUES ({id})"));
        job.sync().ok();
    }
    run(&format!("UPDATE {database}_state.jobs SET batch = '{batch}'"));
}

#[test]
fn a_sink_that_was_put_back_from_a_backup_is_filled_again() {
    run(
        "CREATE DATABASE restored; CREATE TABLE restored.t (id INT PRIMARY KEY); INSERT INTO restored.t VALUES (1)",
    );
    let job = job("restored");
    job.edit("kind =", "state_database = 'restored_state'\nkind =");
    leave_the_record_behind(&job, "restored");
    run("DELETE FROM restored_copy.t WHERE id > 1");
    job.sync().fails(1, &["ends at batch", "plimsoll resync"]);
    job.run("resync", &[]).ok();
    assert_follows(&job, "restored");
    run("UPDATE restored_state.jobs SET format = 2; INSERT INTO restored.t VALUES (5)");
    job.sync().fails(1, &["has format 2, and this release reads format 1"]);
    assert_eq!(count("restored_copy.t"), 4);
}

#[test]
fn a_table_waits_parked_until_a_dropped_one_has_left_its_place() {
    run("CREATE DATABASE heirs; USE heirs; CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE old LIKE t");
    let routes = route("heirs.old", "heirs_copy.new") + &route("heirs.*", "heirs_copy.{table}");
    let job =
        job_between(server(), server(), "heirs.*", &format!("state_database = 'heirs_state'\n{routes}"));
    leave_the_record_behind(&job, "heirs");
    run("USE heirs; DROP TABLE old; CREATE TABLE new LIKE t; INSERT INTO new VALUES (1), (2)");
    job.run("resync", &[]).ok();
    job.sync().fails(1, &["heirs.old", "plimsoll park", "job.toml heirs.new"]);
    job.run("park", &["heirs.new"]).ok();
    job.sync().ok();
    job.run("resync", &["heirs.new"]).ok();
    job.sync().ok();
    assert_same_tables((server(), "heirs"), (server(), "heirs_copy"));
}
