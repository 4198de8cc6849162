//! Small tables, and ways to wait on a job and to judge it.

use rustix::process::Signal;

use crate::{Changelog, Job, Running, Server, assert_same_rows, wait_for};

/// Makes `database` with a table `t` whose keys are 1 to `rows`.
pub fn create(server: &Server, database: &str, rows: usize) {
    let values: Vec<_> = (1..=rows).map(|id| format!("({id}, {id}, 'row {id}')")).collect();
    server.run(&format!(
        "CREATE DATABASE {database}; CREATE TABLE {database}.t (id INT PRIMARY KEY, n INT, note TEXT); \
         INSERT INTO {database}.t VALUES {}",
        values.join(", ")
    ));
}

/// A job that has copied a new database of five rows into its changelog.
pub fn copied(server: &Server, database: &str) -> Job {
    create(server, database, 5);
    let job = Job::jsonl(&server.url(), database, 2);
    job.sync().ok();
    job
}

/// Runs the job until it has caught up, and compares its changelog with the server.
#[track_caller]
pub fn assert_catches_up(job: &Job, server: &Server, database: &str) {
    job.sync().ok();
    job.changelog().assert_equals(server, database);
}

/// The same for a mirror of the table `t`.
#[track_caller]
pub fn assert_mirror_catches_up(job: &Job, server: &Server, database: &str) {
    job.sync().ok();
    assert_same_rows(database, &job.export(&format!("{database}.t")), &server.rows(database, "t"));
}

/// Waits until a committed line holds `text`.
pub fn wait_for_line(running: &mut Running, job: &Job, text: &str) {
    running.wait_until(text, |_| String::from_utf8_lossy(Changelog::committed(&job.output())).contains(text));
}

/// Waits until `status` gives this state.
pub fn wait_for_state(running: &mut Running, job: &Job, state: &str) {
    running.wait_until(state, |_| job.status()["state"] == state);
}

/// A job into a changelog, and one into a mirror.
pub fn both(server: &Server, database: &str, chunk_rows: usize) -> [Job; 2] {
    [Job::jsonl(&server.url(), database, chunk_rows), Job::mirror(&server.url(), database, chunk_rows)]
}

/// The table of each line of the changelog with this `op`, sorted.
pub fn tables_with(job: &Job, op: &str) -> Vec<String> {
    let mut tables = Vec::new();
    Changelog::fold(&job.output(), |_, line| {
        tables.extend(line["table"].as_str().filter(|_| line["op"] == op).map(String::from));
    });
    tables.sort();
    tables
}

/// Ends a job with SIGKILL, and fails if it had ended by itself.
pub fn kill(running: Running) {
    running.signal(Signal::KILL);
    let ended = running.wait();
    assert_eq!(ended.code, None, "{}", ended.stderr);
}

/// Removes all that the server has logged so far.
pub fn purge(server: &Server) {
    server.run("FLUSH BINARY LOGS");
    wait_for("the purge", || {
        let logs = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS");
        server.run(&format!("PURGE BINARY LOGS TO '{}'", logs.last()?.get::<String, _>(0)?));
        (logs.len() == 1).then_some(())
    });
}
