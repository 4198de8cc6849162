//! A job streams through the swaps of online schema tools that it is told to trust.

use plimsoll_tests::{Job, Rereads, Server};

use crate::support::{catch_up, reasons};

fn trusting(server: &Server, database: &str) -> Job {
    let job = Job::jsonl(&server.url(), database, 50);
    job.edit("tables =", "trust_swaps = [\"*.t*\"]\ntables =");
    job.sync().ok();
    job
}

#[test]
fn a_swap_is_applied_in_place_where_its_alter_would_be() {
    let server = Server::start(&["--loose-innodb-native-foreign-keys"]);
    let run = |sql: &str| server.run(&format!("USE trusted; {sql}"));
    let cases = [
        ("t_ghost", "LIKE @", "ADD tier INT NOT NULL DEFAULT 7 FIRST, CHANGE v w BIGINT", "id, w"),
        ("t_percona", "(id INT PRIMARY KEY, v INT)", "ADD KEY (v)", "id, v"),
        ("t_retyped", "LIKE @", "MODIFY v VARCHAR(9)", "id, v"),
        ("t_stamped", "LIKE @", "ADD at DATETIME DEFAULT CURRENT_TIMESTAMP", "id, v"),
        ("t_unlike", "(id INT PRIMARY KEY, other INT)", "ADD n INT", "id, other"),
        ("t_parent", "LIKE @", "ADD n INT", "id, v"),
        ("untrusted", "LIKE @", "ADD n INT", "id, v"),
    ];
    server.run("CREATE DATABASE trusted");
    for (table, ..) in cases {
        run(&format!(
            "CREATE TABLE {table} (id INT PRIMARY KEY, v INT); INSERT INTO {table} VALUES (1, 1), (2, 2)"
        ));
    }
    run(
        "CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t_parent (id) ON DELETE CASCADE)",
    );
    let job = trusting(&server, "trusted");
    for (table, definition, alter, columns) in cases {
        let sql = format!(
            "CREATE TABLE _@_gho {definition}; ALTER TABLE _@_gho {alter}; ALTER TABLE _@_gho AUTO_INCREMENT = 9; \
             INSERT INTO _@_gho ({columns}) SELECT * FROM @"
        );
        run(&sql.replace('@', table));
    }
    // The swap comes in another run than the ALTER.
    job.sync().ok();
    for (table, ..) in cases {
        run(&"RENAME TABLE @ TO _@_del, _@_gho TO @; UPDATE @ SET id = 3 WHERE id = 2; \
              SET foreign_key_checks = 0; DROP TABLE _@_del"
            .replace('@', table));
    }
    let reread = reasons(&catch_up(&job, &server, "trusted"));
    let names = Vec::from_iter(reread.keys().map(|name| name.trim_start_matches("trusted.")));
    assert_eq!(names, ["child", "t_parent", "t_retyped", "t_stamped", "t_unlike", "untrusted"]);
    assert_eq!(job.run("verify", &[]).ok(), "");
}

#[test]
fn a_swap_whose_alter_cannot_be_found_is_compared() {
    let server = Server::start(&[]);
    let run = |sql: &str| server.run(&format!("USE lost; {sql}"));
    let alter = "CREATE TABLE _@_gho LIKE @; ALTER TABLE _@_gho DROP v, ADD v INT DEFAULT 0";
    server.run("CREATE DATABASE lost");
    for table in ["t_early", "t_purged"] {
        run(&"CREATE TABLE @ (id INT PRIMARY KEY, v INT DEFAULT 0); INSERT INTO @ VALUES (1, 1)"
            .replace('@', table));
    }
    // Its schema ends as it began, so only the binlog shows that its values do not.
    run(&alter.replace('@', "t_early"));
    let job = trusting(&server, "lost");
    run(&alter.replace('@', "t_purged"));
    run("FLUSH BINARY LOGS; UPDATE t_purged SET v = 2");
    job.sync().ok();
    let newest = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS").pop().unwrap();
    server.run(&format!("PURGE BINARY LOGS TO '{}'", newest.get::<String, _>(0).unwrap()));
    for table in ["t_early", "t_purged"] {
        // The job sees this ALTER, which is not all that was done.
        run(&"ALTER TABLE _@_gho COMMENT 'later'".replace('@', table));
        run(&"INSERT INTO _@_gho (id) SELECT id FROM @; RENAME TABLE @ TO _@_del, _@_gho TO @; DROP TABLE _@_del"
            .replace('@', table));
    }
    assert_eq!(
        Vec::from_iter(reasons(&catch_up(&job, &server, "lost")).into_keys()),
        ["lost.t_early", "lost.t_purged"]
    );
}

#[test]
fn a_swap_that_changes_values_is_compared_all_the_same() {
    let server = Server::shared();
    // Those left out change rows other than by their ALTERs, which is what the setting takes on trust.
    let mut left_out = vec!["same", "added", "required", "unique", "token"];
    // Its JSON is text, which that ALTER leaves as it is.
    left_out.extend(server.is_mariadb.then_some("document"));
    let rereads = Rereads::new(server, "compared", &left_out);
    let job = trusting(server, "compared");
    job.edit("*.t*", "*.*");
    rereads.migrate();
    catch_up(&job, server, "compared");
}

#[test]
fn a_swap_is_compared_if_a_run_that_did_not_trust_it_has_passed_an_alter() {
    let server = Server::shared();
    let run = |sql: &str| server.run(&format!("USE wavering; {sql}"));
    server.run("CREATE DATABASE wavering");
    run("CREATE TABLE t (id INT PRIMARY KEY, v INT DEFAULT 0); INSERT INTO t VALUES (1, 1)");
    let job = trusting(server, "wavering");
    run("CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho COMMENT 'first'");
    job.sync().ok();
    job.edit("trust_swaps", "# trust_swaps");
    run("ALTER TABLE _t_gho DROP v, ADD v INT DEFAULT 0");
    job.sync().ok();
    job.edit("# trust_swaps", "trust_swaps");
    run("INSERT INTO _t_gho (id) SELECT id FROM t; RENAME TABLE t TO _t_del, _t_gho TO t; DROP TABLE _t_del");
    assert_eq!(Vec::from_iter(reasons(&catch_up(&job, server, "wavering")).into_keys()), ["wavering.t"]);
}
