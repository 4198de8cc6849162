//! Small tables, and ways to wait on a job and to judge it.

use plimsoll_tests::{Changelog, Job, Running, Server, assert_same_rows};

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
