//! A real application's migrations, sent live in Debezium's format with the defaults, and read by a real Flink SQL job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use plimsoll_tests::{Broker, PASSWORD, Running, Server};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::peers::java;
use crate::support::scene;

const PACKAGES: [&str; 3] = ["wagtail==7.0.3", "django==5.2.8", "pymysql[rsa]==1.1.2"];
/// Takes the server's port, and the password from the environment.
const MIGRATE: &str = r#"
import os, sys, django, pymysql
from django.conf import settings
from django.core.management import call_command

pymysql.install_as_MySQLdb()
own = ["contrib.forms", "contrib.redirects", "contrib.search_promotions", "embeds", "sites", "users", "snippets", "documents", "images", "search", "admin"]
settings.configure(
    SECRET_KEY="test", STATIC_URL="/static/", USE_TZ=True, DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    INSTALLED_APPS=[f"wagtail.{app}" for app in own] + ["wagtail", "modelcluster", "taggit"]
        + [f"django.contrib.{app}" for app in ["admin", "auth", "contenttypes", "sessions", "messages"]],
    DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "NAME": "site", "HOST": "127.0.0.1", "PORT": sys.argv[1],
        "USER": "site", "PASSWORD": os.environ["SITE_PASSWORD"]}},
)
django.setup()
call_command("migrate", skip_checks=True)
"#;

fn succeed(command: &mut Command) -> String {
    let output = command.output().expect("the command can be run");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The interpreter of an environment that has Wagtail.
fn python() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("wagtail");
    succeed(Command::new("python3").args(["-m", "venv"]).arg(&folder));
    succeed(Command::new(folder.join("bin/pip")).args(["install", "--quiet", "--no-compile"]).args(PACKAGES));
    folder.join("bin/python")
}

#[test]
fn flink_sql_follows_wagtails_migrations_a_swap_and_a_partition_drop() {
    let rows = Vec::from_iter((0..600).map(|n| format!("({n}, 'note {n}', {n})"))).join(",");
    let sql = format!(
        "CREATE USER site IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON site.* TO site; \
         CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(20), old INT) \
         PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (200), PARTITION high VALUES LESS THAN MAXVALUE); \
         INSERT INTO orders VALUES {rows}"
    );
    let (server, consumer, job) = scene("site", &sql, "format = \"debezium\"");
    let mut running = job.start("sync", &[]);
    running.wait_until("its copy", |_| job.status()["state"] == "following");

    let mut migrate = Command::new(python());
    let log = succeed(migrate.args(["-c", MIGRATE, &server.port.to_string()]).env("SITE_PASSWORD", PASSWORD));
    assert!(log.matches("Applying").count() > 150, "{log}");
    let mut settle = |sql: &str| {
        server.run(&format!("USE site; {sql}; CREATE TABLE IF NOT EXISTS beats (n INT AUTO_INCREMENT PRIMARY KEY); INSERT INTO beats VALUES ()"));
        let beats = server.rows("site", "beats").len() as i64;
        // Each beat takes two offsets, with the end of its transaction.
        running.wait_until(sql, |_| {
            consumer.end("plimsoll.site.beats") >= 2 * beats && job.status()["state"] == "following"
        });
    };
    settle("DO 0");
    settle(
        "CREATE TABLE _orders_gho LIKE orders; ALTER TABLE _orders_gho DROP old, ADD tier INT NOT NULL DEFAULT 3; \
         INSERT INTO _orders_gho (id, note) SELECT id, note FROM orders; RENAME TABLE orders TO _orders_del, _orders_gho TO orders; \
         DROP TABLE _orders_del; UPDATE orders SET tier = 4 WHERE id % 3 = 0",
    );
    settle("ALTER TABLE orders DROP PARTITION low; DELETE FROM orders WHERE id % 7 = 0");
    running.signal(Signal::TERM);
    running.wait().ok();
    job.sync().ok();
    job.run("verify", &[]).ok();

    let records = consumer.read("plimsoll.site.");
    let copied =
        records.iter().filter(|record| record.topic.ends_with(".orders") && record.value["op"] == "r");
    assert_eq!(copied.count(), 600, "the table was not copied again");
    // Flink is given every column that any table has ever had, so it also holds what a dropped one leaves behind.
    let images = records.iter().filter_map(|record| record.value["after"].as_object());
    let names = BTreeSet::from_iter(images.flat_map(|row| row.keys()));
    let list = |each: fn(&str) -> String| Vec::from_iter(names.iter().map(|name| each(name))).join(", ");
    let mut flink = java("flink-sql", &[]);
    flink.arg(format!(
        "CREATE TABLE site (_table STRING METADATA FROM 'value.source.table' VIRTUAL, {}) WITH ('connector' = 'kafka', \
         'topic-pattern' = 'plimsoll\\.site\\..*', 'properties.bootstrap.servers' = '{}', 'properties.isolation.level' = 'read_committed', \
         'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset', 'value.format' = 'debezium-json')",
        list(|name| format!("`{name}` STRING")),
        Broker::shared().address()
    ));
    flink.arg(format!(
        "SELECT JSON_OBJECT('_table' VALUE _table, {} ABSENT ON NULL) FROM site",
        list(|name| format!("'{name}' VALUE `{name}`"))
    ));
    let mut held = BTreeSet::new();
    for line in Running::start(&mut flink).wait().ok().lines().filter(|line| *line != "+I\tOK") {
        let (kind, row) = line.split_once('\t').unwrap();
        let row = json!(serde_json::from_str::<BTreeMap<String, String>>(row).unwrap()).to_string();
        match kind.starts_with('+') {
            true => assert!(held.insert(row), "{line} came twice"),
            false => assert!(held.remove(&row), "{line} was not held"),
        }
    }
    let wanted =
        BTreeSet::from_iter(server.tables("site").iter().flat_map(|table| as_flink_has(server, table)));
    assert_eq!(Vec::from_iter(held.symmetric_difference(&wanted)), Vec::<&String>::new());
}

/// A table's rows, with each value as the text of what Debezium's format has for it.
fn as_flink_has(server: &Server, table: &str) -> Vec<String> {
    let sql = format!(
        "SELECT column_name FROM information_schema.columns WHERE table_schema = 'site' AND table_name = '{table}' AND data_type = 'datetime'"
    );
    let times = server.connect().query::<String>(&sql);
    let cell = |(name, value): (String, Value)| {
        let text = match value {
            Value::Null => return None,
            Value::String(text) if times.contains(&name) => {
                format!("{text}Z").parse::<jiff::Timestamp>().unwrap().as_microsecond().to_string()
            }
            Value::String(text) => text,
            other => other.to_string(),
        };
        Some((name, text))
    };
    let row = |row: plimsoll_tests::Row| {
        json!(BTreeMap::from_iter(
            row.into_iter().filter_map(cell).chain([("_table".to_owned(), table.to_owned())])
        ))
        .to_string()
    };
    server.rows("site", table).into_iter().map(row).collect()
}
