//! Tables and columns that cannot be followed, and that stop nothing else.

use plimsoll_tests::{Job, Server, assert_same_rows};

use crate::support::{catch_up, mysql_version, stop};

#[test]
fn a_new_table_in_another_engine_is_left_out_until_it_is_converted() {
    let server = Server::shared();
    server.run("CREATE DATABASE mixed; CREATE TABLE mixed.t (id INT PRIMARY KEY, n INT); INSERT INTO mixed.t VALUES (1, 0)");
    let job = Job::jsonl(&server.url(), "mixed", 100);
    job.sync().ok();
    let mut running = job.start("sync", &[]);
    server.run(
        "USE mixed; CREATE TABLE fast (id INT PRIMARY KEY, n INT) ENGINE = MEMORY; INSERT INTO fast VALUES (1, 1); \
         CREATE TABLE plain (id INT PRIMARY KEY, n INT) ENGINE = MyISAM; INSERT INTO plain VALUES (1, 1), (2, 2)",
    );
    running.wait_until("both are named", |running| {
        ["mixed.fast", "mixed.plain"].iter().all(|name| running.said().contains(name))
    });
    server.run(
        "USE mixed; UPDATE fast SET n = 2; ALTER TABLE plain ADD m INT; TRUNCATE fast; UPDATE t SET n = 4321",
    );
    running.wait_until("the other table flows", |_| {
        String::from_utf8_lossy(&job.output()).contains("\"n\":4321")
    });

    // A new job refuses them, and goes on with the lines that it gives.
    let new = Job::jsonl(&server.url(), "mixed", 100);
    new.sync().fails(1, &["mixed.fast", "MEMORY", "exclude = [\"mixed.fast\"] in [source]"]);
    new.edit("tables =", "exclude = [\"mixed.fast\"]\ntables =");
    new.sync().fails(1, &["mixed.plain", "MyISAM", "exclude = [\"mixed.plain\"] in [source]"]);
    new.edit("\"mixed.fast\"", "\"mixed.fast\", \"mixed.plain\"");
    new.sync().ok();

    server.run("USE mixed; DROP TABLE fast; ALTER TABLE plain ENGINE = InnoDB; UPDATE plain SET m = 8765");
    running.wait_until("it is taken up", |_| String::from_utf8_lossy(&job.output()).contains("\"m\":8765"));
    stop(running);
    catch_up(&job, server, "mixed");
}

#[test]
fn what_is_wrong_with_an_excluded_column_does_not_matter() {
    let server = Server::shared();
    let version = mysql_version(server);
    let mut columns = String::from(
        "x_text VARCHAR(9) CHARSET cp1251, x_label ENUM('😀', 'b') CHARSET utf8mb4, x_at TIMESTAMP(3) NULL, \
         x_day DATE AS (DATE(x_at)) VIRTUAL, x_shape POINT AS (POINT(id, id)) VIRTUAL, x_price DECIMAL(21,10) DEFAULT 1.5, \
         x_bits BIT(9) DEFAULT 1, x_real FLOAT DEFAULT 1, x_time TIME(1) DEFAULT 1, x_when DATETIME(5) DEFAULT '2020-01-02', \
         x_set SET('a') DEFAULT 'a', x_blob BLOB, x_doc JSON",
    );
    if version == 0 {
        columns += ", x_year YEAR(2) DEFAULT 1";
    }
    server.run(&format!(
        "CREATE DATABASE junk; USE junk; CREATE TABLE t (id INT PRIMARY KEY, {columns}, n INT); \
         INSERT INTO t (id, x_text, x_at, x_blob, x_doc, n) VALUES (1, _cp1251 0x98, NOW(), 'b', '[]', 1)"
    ));
    let job = Job::jsonl(&server.url(), "junk", 100);
    job.edit("[snapshot]", "[columns]\nexclude = [\"junk.t.x_*\"]\n[snapshot]");
    job.run("check", &[]).ok();
    job.sync().ok();
    server.run(
        "USE junk; INSERT INTO t (id, x_text, x_label, n) VALUES (2, _cp1251 0x98, 1, 2), (3, '', 2, 3); \
         UPDATE t SET n = n + 1; DELETE FROM t WHERE id = 3; SET binlog_row_image = NOBLOB; UPDATE t SET n = n + 1",
    );
    let ended = job.sync();
    // NOBLOB logs a blob only if it is needed, so what is missing is all excluded.
    assert!(ended.code == Some(0) && !ended.stderr.contains("again"), "{}", ended.stderr);
    let rows = server.connect().query::<(i64, i64)>("SELECT id, n FROM junk.t").into_iter();
    let wanted = Vec::from_iter(
        rows.map(|(id, n)| serde_json::json!({"id": id, "n": n}).as_object().unwrap().clone()),
    );
    assert_same_rows("junk.t", job.changelog().tables["junk.t"].values(), &wanted);
}

#[test]
fn a_new_table_is_left_out_for_as_long_as_its_cascades_cannot_be_followed() {
    let server = Server::start(&["--loose-innodb-native-foreign-keys"]);
    server.run("CREATE DATABASE kin; CREATE DATABASE afar; CREATE TABLE kin.t (id INT PRIMARY KEY, n INT)");
    let job = Job::jsonl(&server.url(), "kin", 100);
    job.sync().ok();
    let mut running = job.start("sync", &[]);
    let each = |sql: &str| {
        for (parent, child) in [("kin.parent", "kin.near"), ("afar.parent", "kin.far")] {
            server.run(&sql.replace("$parent", parent).replace("$child", child));
        }
    };
    each(
        "CREATE TABLE $parent (id INT PRIMARY KEY, at TIMESTAMP NULL, day DATE AS (DATE(at)) VIRTUAL); \
         CREATE TABLE $child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES $parent (id) ON DELETE CASCADE); \
         INSERT INTO $parent (id) VALUES (1), (2); INSERT INTO $child VALUES (1), (2)",
    );
    let count = || job.status()["left_out"].as_array().unwrap().len();
    running.wait_until("the parent and both children are left out", |_| count() == 3);
    assert!(job.status()["left_out"].to_string().contains("accept_cascades"));
    server.run("INSERT INTO kin.t VALUES (1, 4321)");
    running.wait_until("the other table flows", |_| {
        String::from_utf8_lossy(&job.output()).contains("\"n\":4321")
    });

    each("ALTER TABLE $parent DROP day");
    running.wait_until("all are taken up", |_| count() == 0);
    each("DELETE FROM $parent WHERE id = 1");
    stop(running);
    catch_up(&job, &server, "kin");
}
