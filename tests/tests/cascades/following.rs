//! Cascades that the server does not log, from the first copy to the settings that bear on them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use plimsoll_tests::support::{assert_catches_up, both, kill, tables_with, wait_for_line};
use plimsoll_tests::{Changelog, Job, PASSWORD, Server};

/// A server that logs no cascades. Only `shop` is captured.
fn shop() -> Server {
    let server = Server::start(&["--loose-innodb-native-foreign-keys=ON"]);
    server.run(
        "CREATE DATABASE other; USE other; CREATE TABLE regions (id INT PRIMARY KEY); \
         CREATE TABLE teams (id INT PRIMARY KEY, region INT, secret TEXT, \
           FOREIGN KEY (region) REFERENCES regions (id) ON DELETE CASCADE); \
         CREATE DATABASE shop CHARSET utf8mb4 COLLATE utf8mb4_general_ci; USE shop; \
         CREATE TABLE users (team INT NOT NULL, name VARCHAR(9) NOT NULL, email VARCHAR(20) UNIQUE, PRIMARY KEY (team, name), \
           CONSTRAINT of_team FOREIGN KEY (team) REFERENCES other.teams (id) ON DELETE CASCADE ON UPDATE CASCADE); \
         CREATE TABLE posts (id INT PRIMARY KEY, team INT, name VARCHAR(9), up INT, \
           CONSTRAINT of_user FOREIGN KEY (team, name) REFERENCES users (team, name) ON DELETE CASCADE ON UPDATE CASCADE, \
           CONSTRAINT of_post FOREIGN KEY (up) REFERENCES posts (id) ON DELETE CASCADE); \
         CREATE TABLE visits (note TEXT, email VARCHAR(20), \
           CONSTRAINT by_email FOREIGN KEY (email) REFERENCES users (email) ON DELETE SET NULL ON UPDATE SET NULL); \
         INSERT INTO other.regions VALUES (1), (2), (3), (4); \
         INSERT INTO other.teams SELECT id, id, 'not captured' FROM other.regions; \
         INSERT INTO users SELECT id, 'René', CONCAT(id, '@x') FROM other.teams; \
         INSERT INTO posts SELECT id, id, 'RENE ', NULL FROM other.teams; \
         INSERT INTO posts SELECT id + 10, NULL, NULL, id FROM other.teams; \
         INSERT INTO visits SELECT 'twice', UPPER(email) FROM users, other.regions WHERE id < 3",
    );
    server
}

#[test]
fn children_change_in_their_parents_transaction() {
    let server = shop();
    let jobs = both(&server, "shop", 3);
    let assert_follow = |sql: &str| {
        server.run(&format!("USE shop; {sql}"));
        for job in &jobs {
            let ended = job.sync();
            assert!(ended.code == Some(0) && !ended.stderr.contains("WARN"), "{sql}: {ended:#?}");
            job.assert_equals(&server, "shop");
        }
    };
    assert!(jobs[0].run("check", &[]).ok().contains("in the state folder, to follow cascades into 4 tables"));
    jobs.iter().for_each(|job| drop(job.sync().ok()));
    assert_eq!(fs::metadata(jobs[0].path("state/kept")).unwrap().permissions().mode() & 0o077, 0);
    let mut unread = vec![jobs[0].path("state/kept")];
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            assert!(!String::from_utf8_lossy(&fs::read(path).unwrap()).contains("not captured"));
        }
    }

    assert_follow("DELETE FROM other.regions WHERE id = 1");
    let mut changes = Vec::new();
    Changelog::fold(&jobs[0].output(), |log, line| {
        changes.extend(line.get("before").map(|_| (log.batch, line["table"].as_str().unwrap().to_owned())));
    });
    changes.sort();
    let wanted =
        ["posts", "posts", "users", "visits", "visits"].map(|table| (changes[0].0, format!("shop.{table}")));
    assert_eq!(changes, wanted);

    assert_follow(
        "UPDATE other.teams SET id = 12 WHERE id = 2; UPDATE users SET name = 'rene', email = 'new' WHERE team = 12; \
         SET foreign_key_checks = 0; DELETE FROM users WHERE team = 3",
    );
    // As on another node of a cluster.
    jobs.iter().for_each(|job| fs::remove_dir_all(job.path("state/kept")).unwrap());
    server.run("DELETE FROM other.regions WHERE id = 4");
    for job in &jobs {
        job.sync().ok();
        job.assert_equals(&server, "shop");
    }
    server.run("DELETE FROM other.teams WHERE id = 12");
    jobs.iter().for_each(|job| drop(job.run("verify", &[]).ok()));
    assert_follow("DO 0");
    assert_eq!(tables_with(&jobs[0], "truncate"), [""; 0]);
}

#[test]
fn a_key_that_cannot_be_followed_is_refused_until_it_is_accepted() {
    let server = shop();
    let account = "narrow@'%'";
    server.run(&format!(
        "CREATE USER {account} IDENTIFIED BY '{PASSWORD}'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}; \
         GRANT SELECT ON shop.* TO {account}; GRANT SELECT ON other.teams TO {account}"
    ));
    let narrow = Job::jsonl(&server.url().replace("//cdc:", "//narrow:"), "shop", 3);
    assert!(narrow.run("check", &[]).stdout.contains("GRANT SELECT ON `other`.`regions`"));
    narrow.sync().fails(1, &["GRANT SELECT ON `other`.`regions`", "accept_cascades"]);
    server.run(&format!("GRANT SELECT ON other.regions TO {account}"));
    assert_catches_up(&narrow, &server, "shop");

    for column in ["shop.visits.email", "shop.users.email"] {
        let job = Job::jsonl(&server.url(), "shop", 3);
        let columns = format!("[columns]\nmask = [\"{column}\"]\nmask_key = \"0123456789abcdef\"\n[sink]");
        job.edit("[sink]", &columns);
        assert!(job.run("check", &[]).stdout.contains(&format!("{column} is hidden")));
        job.sync().fails(1, &[column, "\"shop.visits.by_email\" to accept_cascades"]);
        job.edit("tables =", "accept_cascades = [\"shop.visits.by_email\"]\ntables =");
        job.sync().ok();
    }

    let [accepting, hiding] = [(); 2].map(|()| Job::jsonl(&server.url(), "shop", 3));
    accepting.edit("tables =", "accept_cascades = [\"shop.*\"]\ntables =");
    hiding.edit("[sink]", "[columns]\nexclude = [\"shop.visits.note\"]\n[sink]");
    [&accepting, &hiding].iter().for_each(|job| drop(job.sync().ok()));
    server.run("DELETE FROM other.regions WHERE id = 1");
    [&accepting, &hiding].iter().for_each(|job| drop(job.sync().ok()));
    assert_eq!(tables_with(&hiding, "update"), ["shop.visits"; 2]);
    assert!(tables_with(&accepting, "delete").is_empty() && !accepting.path("state/kept").exists());

    // What it has missed is made up for.
    accepting.edit("[\"shop.*\"]\ntables", "[]\ntables");
    assert_catches_up(&accepting, &server, "shop");
    assert_eq!(tables_with(&accepting, "truncate"), [""; 0]);
}

#[test]
fn a_child_is_delivered_while_it_is_kept_and_follows_cascades_and_a_kill_meanwhile() {
    let server = Server::start(&["--loose-innodb-native-foreign-keys=ON"]);
    let parents = Vec::from_iter((0..50).map(|id| format!("({id})"))).join(",");
    server.run(&format!(
        "CREATE DATABASE other; CREATE TABLE other.p (id INT PRIMARY KEY); INSERT INTO other.p VALUES {parents}; \
         CREATE DATABASE once; USE once; CREATE TABLE c (id VARCHAR(9) PRIMARY KEY, p INT, \
           FOREIGN KEY (p) REFERENCES other.p (id) ON DELETE CASCADE ON UPDATE CASCADE); \
         INSERT INTO c SELECT CONCAT(a.id, 'x', b.id), b.id FROM other.p a, other.p b"
    ));
    let job = Job::jsonl(&server.url(), "once", 10);
    // At this rate, a second pass would not begin before the test gives up waiting.
    job.edit("chunk_rows", "rows_per_second = 10\nchunk_rows");
    let mut running = job.start("sync", &[]);
    wait_for_line(&mut running, &job, r#""id":"0x10""#);
    server.run(
        "USE once; UPDATE other.p SET id = 100 WHERE id = 0; ALTER TABLE c ADD COLUMN n INT; \
         DELETE p, c FROM other.p p STRAIGHT_JOIN c ON c.p = p.id WHERE p.id = 1",
    );
    wait_for_line(&mut running, &job, r#""op":"delete""#);
    assert!(!running.said().contains(" again"), "{}", running.said());
    kill(running);

    server.run("DELETE FROM other.p WHERE id IN (10, 100)");
    job.edit("rows_per_second = 10\n", "");
    assert_catches_up(&job, &server, "once");
    server.run("DELETE FROM other.p WHERE id > 20");
    assert_catches_up(&job, &server, "once");
    assert_eq!(tables_with(&job, "truncate"), [""; 0]);
}
