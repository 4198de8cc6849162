//! Rows that a statement and its own cascade both reach. MySQL 9.6 logs some of them wrongly.

use plimsoll_tests::support::{assert_catches_up, tables_with};
use plimsoll_tests::{Job, Server};
use rand::prelude::*;

/// Runs `statements` on a database that a job has copied. The changelog's reader checks each before-image.
fn assert_follows(database: &str, set_up: &str, statements: impl FnOnce(&mut plimsoll_tests::Connection)) {
    let server = Server::shared();
    let mut connection = server.connect();
    connection.run(&format!("CREATE DATABASE {database}; USE {database}; {set_up}"));
    let job = Job::jsonl(&server.url(), database, 50_000);
    job.sync().ok();
    statements(&mut connection);
    assert_catches_up(&job, server, database);
    assert_eq!(tables_with(&job, "truncate"), [""; 0]);
}

#[test]
fn a_row_that_a_statement_and_a_cascade_both_reach_is_deleted_once() {
    for (number, (action, key)) in
        [("CASCADE", "PRIMARY KEY"), ("SET NULL", "PRIMARY KEY"), ("CASCADE", ""), ("SET NULL", "")]
            .iter()
            .enumerate()
    {
        let (unique, twin) = if key.is_empty() { ("UNIQUE", ", (2, 2), (3, 3), (3, 3)") } else { (*key, "") };
        let set_up = format!(
            "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2), (3); \
             CREATE TABLE c (id INT {key}, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE {action}); \
             INSERT INTO c VALUES (1, 1), (2, 2), (4, 2), (5, 3){twin}; \
             CREATE TABLE tree (id INT {unique}, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE {action}); \
             INSERT INTO tree VALUES (1, 1), (2, 1), (3, 3)"
        );
        assert_follows(&format!("both{number}"), &set_up, |connection| {
            connection.run(
                "DELETE p, c FROM p STRAIGHT_JOIN c ON c.p = p.id WHERE p.id = 2; \
                 DELETE p, c FROM c STRAIGHT_JOIN p ON c.p = p.id WHERE p.id = 3; \
                 BEGIN; DELETE FROM tree WHERE id = 1; INSERT INTO tree VALUES (1, 1); DELETE FROM tree; COMMIT",
            );
        });
    }
}

#[test]
fn a_row_whose_trigger_changes_its_parent_ends_as_the_server_has_it() {
    let mut set_up = String::new();
    for (number, action) in ["CASCADE", "SET NULL"].iter().enumerate() {
        set_up += &format!(
            "CREATE TABLE p# (id INT PRIMARY KEY); INSERT INTO p# VALUES (1), (2), (3), (4), (5); \
             CREATE TABLE c# (id INT PRIMARY KEY, p INT, n INT, \
               FOREIGN KEY (p) REFERENCES p# (id) ON DELETE {action} ON UPDATE {action}); \
             INSERT INTO c# SELECT id, id, 0 FROM p#; \
             CREATE TRIGGER u# BEFORE UPDATE ON c# FOR EACH ROW BEGIN \
               UPDATE p# SET id = 12 WHERE id = 2 AND OLD.id = 2; DELETE FROM p# WHERE id = 3 AND OLD.id = 3; END; \
             CREATE TRIGGER d# BEFORE DELETE ON c# FOR EACH ROW DELETE FROM p# WHERE id = OLD.p; "
        )
        .replace('#', &number.to_string());
    }
    assert_follows("triggered", &(set_up + "DO 0"), |connection| {
        for table in ["c0", "c1"] {
            connection
                .run(&format!("UPDATE {table} SET n = 5 WHERE id < 4; DELETE FROM {table} WHERE id = 4"));
        }
    });
}

#[test]
fn a_statement_too_large_for_memory_is_corrected_too() {
    let set_up = "CREATE TABLE digits (n INT PRIMARY KEY); \
        INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9); \
        CREATE TABLE tree (id INT PRIMARY KEY, up INT, note TEXT, \
        FOREIGN KEY (up) REFERENCES tree (id) ON DELETE SET NULL); INSERT INTO tree \
        SELECT 1 + a.n + 10 * b.n + 100 * c.n, 1, REPEAT('x', 6000) FROM digits a, digits b, digits c ORDER BY 1";
    assert_follows("large", set_up, |connection| connection.run("DELETE FROM tree WHERE id = 1"));
}

#[test]
fn random_statements_on_random_foreign_keys_are_followed() {
    let mut random = SmallRng::seed_from_u64(1);
    let mut set_up = String::new();
    let mut statements = Vec::new();
    for group in 0..12 {
        let tables = Vec::from_iter((0..1 + group % 3).map(|number| format!("t{group}_{number}")));
        let mut pick = |items: &[&str]| items.choose(&mut random).unwrap().to_string();
        let names = Vec::from_iter(tables.iter().map(String::as_str));
        for table in &tables {
            let keys = ["x", "y"].map(|column| {
                let [parent, on_delete] = [pick(&names), pick(&["CASCADE", "SET NULL"])];
                format!(
                    "FOREIGN KEY ({column}) REFERENCES {parent} (id) ON DELETE {on_delete} ON UPDATE CASCADE"
                )
            });
            set_up +=
                &format!("CREATE TABLE {table} (id INT PRIMARY KEY, x INT, y INT, {}); ", keys.join(", "));
        }
        for _ in 0..20 {
            let mut refill = "SET foreign_key_checks = 0; ".to_owned();
            for table in &tables {
                let mut parent = || pick(&["1", "2", "3", "NULL"]);
                let rows = [1, 2, 3].map(|id| format!("({id}, {}, {})", parent(), parent()));
                refill += &format!("DELETE FROM {table}; INSERT INTO {table} VALUES {}; ", rows.join(", "));
            }
            let (left, on) = (pick(&names), pick(&["l.id = r.x", "l.y = r.id", "l.id = r.id"]));
            let join = format!("{left} l STRAIGHT_JOIN {} r ON {on}", pick(&names));
            let statement = pick(&[
                &format!("DELETE FROM {left}"),
                &format!("DELETE l, r FROM {join}"),
                &format!("UPDATE {join} SET l.id = l.id + 10, r.y = NULL"),
            ]);
            let filter = pick(&["", "WHERE l.id = 1", "WHERE l.id > 1"]);
            let filter = if statement.contains("JOIN") { filter } else { filter.replace("l.", "") };
            statements.push((refill + "SET foreign_key_checks = 1", format!("{statement} {filter}")));
        }
    }
    assert_follows("random", &format!("SET foreign_key_checks = 0; {set_up} DO 0"), |connection| {
        // The server refuses an update that would cascade in a circle.
        let mut is_done = |(refill, statement): &&(String, String)| {
            connection.run(refill);
            connection.try_run(statement).is_ok()
        };
        assert!(statements.iter().filter(&mut is_done).count() > statements.len() / 2);
    });
}

/// So many changes come first that the job has ceased to hold each against the kept rows.
#[test]
fn such_a_row_is_deleted_once_in_a_backlog_too() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE backlog; USE backlog; CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2); \
         CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE); \
         INSERT INTO c VALUES (0, 2)",
    );
    let job = Job::jsonl(&server.url(), "backlog", 10);
    job.sync().ok();
    let rows = Vec::from_iter((1..100).map(|id| format!("({id}, 1)"))).join(",");
    server.run(&format!(
        "USE backlog; INSERT INTO c VALUES {rows}; DELETE p, c FROM p STRAIGHT_JOIN c ON c.p = p.id WHERE p.id = 2"
    ));
    assert_catches_up(&job, server, "backlog");
}

/// MySQL 5.7.20 then leaves some or all of the cascade undone.
#[test]
fn a_cascade_that_waits_for_a_lock_ends_as_the_server_has_it() {
    let set_up = "CREATE TABLE p (id INT PRIMARY KEY, n INT, KEY (n)); INSERT INTO p VALUES (1, 1), (2, 20), (3, 30); \
        CREATE TABLE c (id VARCHAR(9) PRIMARY KEY, p INT, \
          FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE); \
        CREATE TABLE keyless (p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL ON UPDATE SET NULL); \
        INSERT INTO c VALUES ('a', 1), ('b', 2), ('c', 2), ('d', 3); INSERT INTO keyless VALUES (1), (1), (2), (3)";
    assert_follows("waited", set_up, |connection| {
        for (n, statement) in
            [(1, "UPDATE waited.p SET id = 9 WHERE id = 1"), (20, "DELETE FROM waited.p WHERE id = 2")]
        {
            connection
                .run(&format!("BEGIN; SELECT n FROM p FORCE INDEX (n) WHERE n = {n} LOCK IN SHARE MODE"));
            std::thread::scope(|scope| {
                scope.spawn(|| Server::shared().connect().run(statement));
                let waits = format!(
                    "SELECT 1 FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' AND trx_query = '{statement}'"
                );
                // The server refreshes that table only after a tenth of a second with no reader.
                while connection.query::<u8>(&waits).is_empty() {
                    std::thread::sleep(std::time::Duration::from_millis(150));
                }
                connection.run("COMMIT");
            });
        }
    });
}
