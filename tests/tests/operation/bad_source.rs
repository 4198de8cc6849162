//! A config, an account, a server or a table that will not do: one message, and nothing lost.

use std::net::TcpListener;

use plimsoll_tests::support::{assert_catches_up, copied, create};
use plimsoll_tests::{Job, PASSWORD, Server, wait_for};

#[test]
fn a_wrong_config_is_named() {
    let server = Server::shared();
    let job = copied(server, "config");
    server.run("UPDATE config.t SET n = 0");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (port, closed_port) = (format!(":{}\"", server.port), format!(":{closed}\"\nretry_seconds = 0"));
    for (right, wrong, code, words) in [
        (PASSWORD, &*format!("{PASSWORD}-not"), 1, &["Access denied", "password in the source URL"][..]),
        (PASSWORD, "${PLIMSOLL_TEST_UNSET}", 2, &["PLIMSOLL_TEST_UNSET", "not set"]),
        ("chunk_rows", "chunk_size", 2, &["line 9", "`chunk_size`", "`chunk_rows`"]),
        ("config.*", "config.tt", 1, &["\"config.tt\" matches no table"]),
        ("\"jsonl\"\npath", "\"mirror\"\n# path", 1, &["belongs to a jsonl sink"]),
        (&port, &closed_port, 75, &["refused", "server is up"]),
    ] {
        job.edit(right, wrong);
        job.sync().fails(code, words);
        job.edit(wrong, right);
    }
    assert_catches_up(&job, server, "config");

    // A new job does not wait out an address that has never answered, and may still change its patterns.
    let job = Job::jsonl(&format!("mysql://cdc:{PASSWORD}@127.0.0.1:{closed}"), "confog", 2);
    job.sync().fails(75, &["refused", &closed.to_string()]);
    job.edit(&format!(":{closed}\""), &port);
    job.sync().fails(1, &["\"confog.*\" matches no table", "spelling"]);
    job.edit("confog", "config");
    assert_catches_up(&job, server, "config");
}

#[test]
fn each_missing_privilege_is_named() {
    let server = Server::shared();
    create(server, "rights", 5);
    server.run(&format!(
        "CREATE USER poor@'%' IDENTIFIED BY '{PASSWORD}'; \
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO poor@'%'"
    ));
    let url = server.url().replace("//cdc:", "//poor:");
    for (privilege, partial) in [
        ("REPLICATION SLAVE", None),
        ("REPLICATION CLIENT", None),
        ("SELECT", None),
        ("SELECT", Some("INSERT")),
        ("SELECT", Some("SELECT (id, n)")),
    ] {
        server.run(&format!("REVOKE {privilege} ON *.* FROM poor@'%'"));
        partial.inspect(|partial| server.run(&format!("GRANT {partial} ON rights.t TO poor@'%'")));
        let job = Job::jsonl(&url, "rights", 2);
        job.sync().fails(1, &[privilege]);
        partial.inspect(|partial| server.run(&format!("REVOKE {partial} ON rights.t FROM poor@'%'")));
        server.run(&format!("GRANT {privilege} ON *.* TO poor@'%'"));
        assert_catches_up(&job, server, "rights");
    }
}

#[test]
fn a_table_that_the_account_cannot_see_is_named_at_its_first_change() {
    let server = Server::shared();
    create(server, "veiled", 5);
    server.run(&format!(
        "CREATE USER narrow@'%' IDENTIFIED BY '{PASSWORD}'; \
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow@'%'; GRANT SELECT ON veiled.* TO narrow@'%'"
    ));
    let [granted, narrowed] =
        [(); 2].map(|()| Job::jsonl(&server.url().replace("//cdc:", "//narrow:"), "veiled", 2));
    for sql in [
        "DO 0",
        "REVOKE SELECT ON veiled.* FROM narrow@'%'; GRANT SELECT ON veiled.t TO narrow@'%'; \
         USE veiled; CREATE TABLE brief (n INT); INSERT INTO brief VALUES (1); DROP TABLE brief",
    ] {
        server.run(sql);
        granted.sync().ok();
        narrowed.sync().ok();
    }
    server.run("CREATE TABLE veiled.u (id INT PRIMARY KEY); INSERT INTO veiled.u VALUES (1)");
    // MySQL 5.7 lists a table that is asked for by name, and refuses only its schema.
    let remedy =
        if server.is_mysql_5() { "GRANT SELECT" } else { "GRANT SELECT ON `veiled`.`u` TO `narrow`@`%`" };
    for job in [&granted, &narrowed] {
        job.sync().fails(1, &["veiled.u", remedy]);
    }
    narrowed.edit("veiled.*", "veiled.t");
    narrowed.sync().ok();
    server.run("GRANT SELECT ON veiled.u TO narrow@'%'");
    assert_catches_up(&granted, server, "veiled");
}

#[test]
fn a_table_that_cannot_be_followed_is_refused() {
    let server = Server::shared();
    create(server, "myisam", 5);
    server.run("USE myisam; CREATE TABLE u (id INT PRIMARY KEY) ENGINE = MyISAM; INSERT INTO u VALUES (1)");
    let job = Job::jsonl(&server.url(), "myisam", 2);
    job.sync().fails(1, &["myisam.u", "MyISAM", "or exclude it"]);
    server.run("ALTER TABLE myisam.u ENGINE = InnoDB");
    assert_catches_up(&job, server, "myisam");
}

#[test]
fn a_server_whose_binlog_will_not_do_is_refused() {
    let mut server = Server::start(&["--server-id=2"]);
    let job = copied(&server, "shop");
    server.run("UPDATE shop.t SET n = 0");
    for (name, wrong, right) in [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "MINIMAL", "FULL")] {
        server.run(&format!("SET GLOBAL {name} = {wrong}"));
        job.sync().fails(1, &[&format!("{name} is {wrong}"), &format!("SET GLOBAL {name} = {right}")]);
        server.run(&format!("SET GLOBAL {name} = {right}"));
    }
    let own = server.url();
    let other = Server::shared().url();
    job.edit(&own, &other);
    job.sync().fails(1, &["belongs to another server"]);
    job.edit(&other, &own);
    for (flag, words) in [
        ("--skip-log-bin", ["binlog is off", "--log-bin"]),
        // Neither filter names `shop` as unwanted, yet both drop DDL on it that is run from `mysql`.
        ("--binlog-ignore-db=mysql", ["binlog-ignore-db = mysql", "accept_binlog_filter = true"]),
        ("--binlog-do-db=shop", ["binlog-do-db = shop", "without binlog-do-db"]),
    ] {
        server.restart_with(&[flag]);
        job.sync().fails(1, &words);
    }
    job.edit("tables =", "accept_binlog_filter = true\ntables =");
    assert_catches_up(&job, &server, "shop");
    job.edit("\"shop.*\"", "\"sho*.*\"");
    job.sync().fails(1, &["binlog-do-db = shop", "hides a database that the patterns may match"]);
    job.edit("\"sho*.*\"", "\"shop.*\"");
    server.restart_with(&["--binlog-ignore-db=shop"]);
    job.sync().fails(1, &["binlog-ignore-db = shop", "hides a database"]);
    server.restart_with(&["--binlog-ignore-db=other"]);
    server.run("UPDATE shop.t SET n = 1");
    assert_catches_up(&job, &server, "shop");
}

#[test]
fn a_binlog_that_was_reset_is_not_taken_for_the_old_one() {
    let server = Server::start(&[]);
    let version = &server.connect().query::<String>("SELECT @@version")[0];
    let is_older = server.is_mariadb || version.starts_with("5.") || version.starts_with("8.0.");
    let reset = if is_older { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" };
    create(&server, "shop", 5);
    server.run(&format!("{reset}; UPDATE shop.t SET n = 11"));
    let job = Job::jsonl(&server.url(), "shop", 2);
    assert_catches_up(&job, &server, "shop");
    let before = job.output();
    let now = || server.connect().query::<u64>("SELECT UNIX_TIMESTAMP()")[0];
    let begun = now();
    wait_for("the next second", || (now() > begun).then_some(()));
    server.run(reset);
    job.sync().fails(1, &["reset", "plimsoll resync"]);
    // Now the job's position is a transaction boundary of the new file too.
    server.run("UPDATE shop.t SET n = 12");
    job.sync().fails(1, &["reset", "plimsoll resync"]);
    server.run("UPDATE shop.t SET n = 13");
    job.sync().fails(1, &["reset", "plimsoll resync"]);
    assert_eq!(job.output(), before);
}

#[test]
fn an_unknown_user_or_a_url_as_an_argument_is_explained() {
    let server = Server::shared();
    // The server answers each unknown name with one of several pretended ways of logging in.
    for user in ["cdcc", "cdd", "nobody", "reader", "repl", "shop"] {
        let job = Job::jsonl(&server.url().replace("//cdc:", &format!("//{user}:")), "none", 2);
        job.sync().fails(1, &[user, "check the user and the password"]);
        job.run("sync", &[&server.url()]).fails(2, &["not taken on the command line"]);
    }
}
