//! What every sink must do with cascades, also once the job has had to take its kept rows from it.

use crate::{Job, Row, Server};

/// Fails unless `rows`, which gives what a reader has of a table, follows cascades in `database`. That must not exist yet.
pub fn check_cascades(server: &Server, database: &str, job: &Job, rows: &dyn Fn(&str) -> Vec<Row>) {
    let run = |sql: &str| server.run(&format!("USE {database}; {sql}"));
    let assert_holds = |wanted: &[(u64, Option<u64>)]| {
        job.sync().ok();
        let pair = |row: &Row| (row["id"].as_u64().unwrap(), row.get("tag").and_then(|tag| tag.as_u64()));
        let mut found = Vec::from_iter(rows("child").iter().map(pair));
        found.sort_unstable();
        assert_eq!(found, wanted);
        assert_eq!(job.run("verify", &[]).ok(), "");
    };
    server.run(&format!("CREATE DATABASE {database}"));
    run("CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (1), (2), (3); \
         CREATE TABLE tag LIKE parent; INSERT INTO tag SELECT * FROM parent; \
         CREATE TABLE child (id INT PRIMARY KEY, parent INT, tag INT, day DATE NOT NULL, price DECIMAL(6, 2), \
             FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE, \
             FOREIGN KEY (tag) REFERENCES tag (id) ON DELETE SET NULL ON UPDATE CASCADE); \
         INSERT INTO child VALUES (1, 1, 1, '2030-01-02', 1.5), (2, 2, 1, '2030-01-02', NULL), (3, 3, 2, '2030-01-02', 0), \
             (4, 3, 3, '2030-01-02', -7)");
    job.sync().ok();
    run("DELETE FROM parent WHERE id = 1; UPDATE tag SET id = 9 WHERE id = 2");
    assert_holds(&[(2, Some(1)), (3, Some(9)), (4, Some(3))]);

    std::fs::remove_dir_all(job.path("state/kept")).unwrap();
    run(
        "DELETE FROM parent WHERE id = 2; DELETE FROM tag WHERE id = 9; UPDATE child SET price = 2 WHERE id = 4",
    );
    assert_holds(&[(3, None), (4, Some(3))]);
}
