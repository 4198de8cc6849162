//! Accounts that may read only part of a server.

use plimsoll_tests::support::create;
use plimsoll_tests::{Job, PASSWORD, Server};

#[test]
fn a_new_job_is_refused_if_its_patterns_may_match_a_hidden_table() {
    let server = Server::start(&["--loose-partial-revokes=OFF"]);
    for database in ["shop_1", "shop_2", "other"] {
        create(&server, database, 1);
        server.run(&format!("USE {database}; CREATE TABLE u LIKE t; CREATE TABLE v LIKE t"));
    }
    server.run("SET GLOBAL sql_quote_show_create = 0, GLOBAL sql_mode = 'ANSI_QUOTES'");
    let tables = "SELECT ON shop_1.t; SELECT ON shop_1.u";
    let shop_1 = "`shop_1`.*";
    let long = format!("['shop_1.{}*']", "t".repeat(60));
    // The account's grants, the job's patterns, and how many tables it gets or else on what it lacks SELECT.
    let mut cases = vec![
        (tables, "['shop_1.*']", Err(shop_1)),
        (tables, &long, Err(shop_1)),
        (tables, "['shop_1.t', 'shop_1.u']", Ok(2)),
        (tables, "['shop_1.{t,u}']", Ok(2)),
        (tables, "['shop_1.[t-v]']", Err("`shop_1`.`v`")),
        (tables, "['shop_1.[t-v]']\nexclude = ['*.v']", Ok(2)),
        (tables, "['shop_?.t']", Err("*.*")),
        ("SELECT (id, n, note) ON shop_1.t", "['shop_1.?']", Err(shop_1)),
        (r"SELECT ON `shop\_1`.*", "['shop_1.*']", Ok(3)),
        (r"SELECT ON `shop\_1`.*", "['shop_*.*']", Err("*.*")),
        (r"SELECT ON `shop\_1`.*", "['shop_{1,2}.*']", Err("`shop_2`.*")),
        (r"SELECT ON `shop\_%`.*", "['shop_*.*']", Ok(6)),
        (r"SELECT ON `shop\_%`.*", "['*.t']", Err("*.*")),
        ("SELECT ON shop_1.*; SELECT ON shop_2.*; SHOW DATABASES ON *.*", "['shop_*.*']", Ok(6)),
    ];
    if !server.is_mysql_5() {
        server.run("CREATE ROLE reader; GRANT SELECT ON shop_1.* TO reader");
        cases.push(("reader", "['shop_1.*']", Ok(3)));
    }
    if !server.is_mysql_5() && !server.is_mariadb {
        let revoked = "SELECT ON *.*; -SELECT ON shop_2.*";
        cases.extend([
            (revoked, "['*.*']", Err("`shop_2`.*")),
            (revoked, "['*.*']\nexclude = ['shop_2.*']", Ok(6)),
        ]);
    }
    for (number, (grants, patterns, wanted)) in cases.into_iter().enumerate() {
        let account = format!("u{number}@'%'");
        server.run(&format!(
            "CREATE USER {account} IDENTIFIED BY '{PASSWORD}'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}"
        ));
        for grant in grants.split("; ") {
            server.run(&match grant.strip_prefix('-') {
                Some(revoke) => format!("SET GLOBAL partial_revokes = ON; REVOKE {revoke} FROM {account}"),
                None => format!("GRANT {grant} TO {account}"),
            });
        }
        if grants == "reader" {
            server.run(&format!(
                "SET DEFAULT ROLE reader {} {account}",
                if server.is_mariadb { "FOR" } else { "TO" }
            ));
        }
        let url = server.url().replace("//cdc:", &format!("//u{number}:"));
        let job = Job::new(&format!("state_dir = 'state'\n[source]\nurl = '{url}'\ntables = {patterns}"));
        match wanted {
            Ok(count) => {
                job.sync().ok();
                assert_eq!(
                    job.status()["tables"].as_array().unwrap().len(),
                    count,
                    "{grants} for {patterns}"
                );
            }
            Err(on) => {
                let grant = format!("GRANT SELECT ON {on} TO `u{number}`@`%`");
                job.sync().fails(1, &["cannot see", &grant]);
                server.run(&grant);
                job.run("check", &[]).ok();
            }
        }
    }
}

#[test]
fn a_sinks_privileges_are_found_however_the_server_quotes_names() {
    let server = Server::start(&[]);
    create(&server, "shop", 1);
    server.run(&format!(
        "SET GLOBAL sql_quote_show_create = 0; CREATE USER sink@'%' IDENTIFIED BY '{PASSWORD}'; \
         GRANT ALL ON plimsoll.* TO sink@'%'; GRANT ALL ON report.* TO sink@'%'"
    ));
    let job = Job::mirror(&server.url(), "shop", 2);
    let url = server.url().replace("//cdc:", "//sink:");
    let sink =
        format!("[sink]\nkind = 'mysql'\nurl = '{url}'\n[[sink.route]]\nfrom = 'shop.t'\nto = 'report.t'");
    job.edit("[snapshot]", &format!("{sink}\n[snapshot]"));
    job.run("check", &[]).ok();
}
