//! Tables that have come in the place of the job's own.

use crate::support::{assert_same_tables, count, job, run, server};

/// Makes a table of the same name and shape, with a row of its own.
fn replace(table: &str) {
    run(&format!(
        "DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (id INT PRIMARY KEY); INSERT INTO {table} VALUES (77)"
    ));
}

#[test]
fn a_resync_from_an_older_record_leaves_them_alone() {
    run("CREATE DATABASE older; USE older; CREATE TABLE t (id INT PRIMARY KEY); \
         CREATE TABLE reused LIKE t; CREATE TABLE back LIKE t; CREATE TABLE left_over LIKE t; CREATE TABLE kept LIKE t");
    let job = job("older");
    job.edit("kind =", "state_database = 'older_state'\nkind =");
    job.sync().ok();
    run("CREATE DATABASE backup; CREATE TABLE backup.jobs AS SELECT * FROM older_state.jobs; \
         CREATE TABLE backup.holdings AS SELECT * FROM older_state.holdings; DROP TABLE older.reused, older.back");
    for id in 1..4 {
        run(&format!("INSERT INTO older.t VALUES ({id})"));
        job.sync().ok();
    }
    replace("older_copy.reused");
    replace("older_copy.back");
    run("USE older_state; DELETE FROM jobs; INSERT INTO jobs SELECT * FROM backup.jobs; \
         DELETE FROM holdings; INSERT INTO holdings SELECT * FROM backup.holdings; \
         USE older; DROP TABLE left_over; CREATE TABLE back LIKE t");
    job.edit("tables =", "exclude = ['older.kept']\ntables =");
    job.run("resync", &[]).ok();
    job.sync().fails(1, &["older_copy.back", "no job put there"]);
    run("RENAME TABLE older_copy.back TO backup.back");
    assert!(job.sync().stderr.contains("older_copy.reused stays"));
    assert_eq!([count("older_copy.reused WHERE id = 77"), count("backup.back WHERE id = 77")], [1, 1]);
    run("DROP TABLE older_copy.reused");
    assert_same_tables((server(), "older"), (server(), "older_copy"));
}

#[test]
fn a_drop_in_the_source_leaves_them_alone() {
    run("CREATE DATABASE swapped; USE swapped; CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u LIKE t");
    let job = job("swapped");
    job.sync().ok();
    // This one has the comment of another of the job's tables.
    run(
        "USE swapped_copy; DROP TABLE u; CREATE TABLE u LIKE t; INSERT INTO u VALUES (77); DROP TABLE swapped.u",
    );
    job.sync().ok();
    assert_eq!(count("swapped_copy.u"), 1);
}
