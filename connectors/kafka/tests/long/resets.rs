//! What consumers are told of truncates, new copies, drops and changes of shape.

use serde_json::json;

use crate::support::{Audience, CANAL, DEBEZIUM, Fold, OWN, WRAPPED, scene};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2)";

#[test]
fn our_own_format_tells_of_everything() {
    let (server, consumer, job) = scene("told", TABLE, "");
    job.sync().ok();
    for sql in [
        "ALTER TABLE t ADD tier CHAR(5) DEFAULT 'basic'; TRUNCATE t; INSERT INTO t (id) VALUES (3)",
        "ALTER TABLE t MODIFY id CHAR(3)",
        "DROP TABLE t",
    ] {
        server.run(&format!("USE told; {sql}"));
        job.sync().ok();
        Fold::of(&consumer.read("plimsoll.told.t")).assert_equals(server, "told");
    }
    let ops = Vec::from_iter(
        consumer.read("plimsoll.told.t").iter().map(|record| record.value["op"].as_str().unwrap().to_owned()),
    );
    assert_eq!(
        ops.join(" "),
        "schema read read copied schema truncate insert recopy schema read copied drop"
    );
}

#[test]
fn canals_format_has_its_fields_and_its_statements_on_request() {
    let (server, consumer, job) = scene("canal", TABLE, "format = \"canal\"");
    job.sync().ok();
    server.run("USE canal; ALTER TABLE t ADD note TEXT; UPDATE t SET note = 'a' WHERE id = 1");
    job.sync().ok();
    let mut update = consumer.read("plimsoll.canal.t").pop().unwrap();
    assert_eq!(update.key, None);
    ["es", "ts", "id"].iter().for_each(|field| assert!(update.value[field].take().is_u64()));
    let int = server
        .connect()
        .query::<(String, String, String, String, Option<String>, String)>("SHOW COLUMNS FROM canal.t")
        .remove(0)
        .1;
    let wanted = json!({
        "data": [{"id": "1", "n": "1", "note": "a"}], "database": "canal", "es": null, "gtid": "", "id": null, "isDdl": false,
        "mysqlType": {"id": int, "n": int, "note": "text"}, "old": [{"note": null}], "pkNames": ["id"], "sql": "",
        "sqlType": {"id": 4, "n": 4, "note": 2005}, "table": "t", "ts": null, "type": "UPDATE",
    });
    assert_eq!(update.value, wanted);

    job.edit("format", "allow_reshape = [\"canal.t\"]\nallow_truncate = [\"canal.*\"]\nformat");
    server.run("ALTER TABLE canal.t ADD tier INT DEFAULT 5");
    job.sync().ok();
    job.run("resync", &[]).ok();
    job.sync().ok();
    server.run("DROP TABLE canal.t");
    job.sync().ok();
    let kinds = Vec::from_iter(
        consumer
            .read("plimsoll.canal.t")
            .iter()
            .map(|record| record.value["type"].as_str().unwrap().to_owned()),
    );
    assert_eq!(kinds.join(" "), "INSERT INSERT UPDATE TRUNCATE INSERT INSERT ERASE");
}

#[test]
fn rows_move_to_their_new_keys() {
    let compacted = format!("{WRAPPED}\ntopic_config = {{ \"cleanup.policy\" = \"compact\" }}");
    let sql =
        "CREATE TABLE t (a INT, b INT, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 2), (2, 1), (3, 3)";
    let audience = Audience::new("rekeyed", sql, &[&compacted, DEBEZIUM, CANAL, OWN]);
    assert_eq!(audience.run("ALTER TABLE t MODIFY a BIGINT NOT NULL"), ["3 c, 3 d", "", "", "2 schema"]);
    let sent = audience
        .run("ALTER TABLE t CHANGE a b BIGINT NOT NULL, CHANGE b a INT NOT NULL; DELETE FROM t WHERE a = 1");
    assert_eq!(
        sent,
        ["3 c, 4 d", "3 c, 4 d", "4 DELETE, 3 INSERT", "2 copied, 1 delete, 3 read, 2 recopy, 2 schema"]
    );
    audience.assert_exact();
    audience.server.run("CREATE TABLE rekeyed.keyless (n INT)");
    audience.jobs[0].0.sync().fails(1, &["is compacted", "have no key"]);
}

#[test]
fn a_date_that_may_be_zero_stops_the_job_when_it_gets_another_encoding() {
    let sql = "SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, kind ENUM('a') NOT NULL, day DATE NOT NULL, other DATE NOT NULL, \
        at TIMESTAMP NOT NULL DEFAULT 0); INSERT INTO t VALUES (1, 'a', '0000-00-00', '2024-02-29', 0)";
    let audience = Audience::new("respelled", sql, &[DEBEZIUM, CANAL]);
    assert_eq!(
        audience.run("ALTER TABLE t MODIFY kind ENUM('a','b') NOT NULL, MODIFY other DATE NULL"),
        ["", ""]
    );
    assert_eq!(audience.run("ALTER TABLE t MODIFY at TIMESTAMP NULL"), ["1 u", ""]);
    // Its record has 0, which is also the first day of 1970.
    audience.server.run("SET sql_mode = ''; ALTER TABLE respelled.t MODIFY day DATE NULL");
    let debezium = &audience.jobs[0].0;
    debezium.sync().fails(1, &["column day", "allow_reshape", "resync"]);
    debezium.run("resync", &["respelled.t"]).ok();
    assert_eq!(audience.run("DO 0"), ["1 d, 1 r", ""]);
    audience.assert_exact();
}

#[test]
fn re_reads_send_differences_and_new_copies_send_deletes() {
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, n INT, at DATETIME(3), kind ENUM('a','b')) \
        PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (3), PARTITION high VALUES LESS THAN MAXVALUE); \
        INSERT INTO t VALUES (1, 1, NULL, 'a'), (2, 2, NULL, 'a'), (3, 3, '2024-02-29 01:02:03.004', 'b'), (4, NULL, NULL, NULL); \
        CREATE TABLE bag (n INT, old INT); INSERT INTO bag VALUES (1, 1), (1, 1), (1, 2)";
    let audience = Audience::new("reread", sql, &[OWN, DEBEZIUM, WRAPPED, CANAL]);
    let swap = |change: &str| {
        audience.run(&format!(
            "CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho {change}; INSERT INTO _t_gho (id, n, at, kind) SELECT id, n, at, kind FROM t; \
             RENAME TABLE t TO _t_del, _t_gho TO t; DROP TABLE _t_del"
        ))
    };
    assert_eq!(swap("ADD INDEX (n)"), ["", "", "", ""]);
    assert_eq!(audience.run("ALTER TABLE t DROP PARTITION low"), ["2 delete", "2 d", "2 d", "2 DELETE"]);
    assert_eq!(swap("ADD tier INT NOT NULL DEFAULT 7")[1..], ["2 u", "2 u", "2 UPDATE"]);
    audience.assert_exact();
    for change in [
        "DROP tier, MODIFY at DATETIME(6)",
        "MODIFY n VARCHAR(9), MODIFY kind ENUM('b','c')",
        "MODIFY at DATETIME",
    ] {
        let sent = swap(change);
        assert!(
            sent.iter()
                .all(|sent| !sent.contains(" d") && !sent.contains("DELETE") && !sent.contains("recopy")),
            "{change}: {sent:?}"
        );
    }
    audience.run(
        "ALTER TABLE t MODIFY id INT UNSIGNED NOT NULL; ALTER TABLE bag DROP old; DELETE FROM bag LIMIT 1",
    );
    audience.assert_exact();
    let sent = audience.run("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, n); DROP TABLE bag");
    assert_eq!(sent[1..], ["4 d, 2 r", "4 d, 2 r", "4 DELETE, 2 INSERT"]);
    audience.assert_exact();
}

#[test]
fn a_topic_that_has_lost_records_is_never_taken_for_whole() {
    let rows = Vec::from_iter((0..20).map(|n| format!("({n}, {n})"))).join(",");
    let sql = format!("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES {rows}");
    let audience = Audience::new("expired", &sql, &[OWN, DEBEZIUM]);
    let [(own, _), (debezium, _)] = &audience.jobs[..] else { unreachable!() };
    ["to0.expired.t", "to1.expired.t"].iter().for_each(|topic| audience.consumer.expire(topic));
    for job in [own, debezium] {
        let verified = job.run("verify", &[]);
        assert!(verified.code != Some(0) && format!("{verified:?}").contains("have expired"), "{verified:?}");
    }
    audience.server.run("ALTER TABLE expired.t ADD tier INT DEFAULT 5");
    debezium.sync().fails(1, &["have expired", "allow_reshape"]);
    debezium.edit("format", "allow_reshape = [\"expired.t\"]\nformat");
    audience.server.run("ALTER TABLE expired.t MODIFY n DECIMAL(4,1)");
    debezium.sync().fails(1, &["expired.t is to be copied again", "have expired", "allow_truncate"]);
    debezium.edit("format", "allow_truncate = [\"expired.t\"]\nformat");
    let sent = audience.run("DO 0");
    assert!(sent[0].contains("20 read, 2 recopy") && sent[1] == "20 r, 2 t", "{sent:?}");
    // The new copy is whole, whatever went before it.
    audience.each("verify", &[], 0);
}

#[test]
fn rows_that_were_left_in_an_old_shape_are_not_updated_from_their_records() {
    let keys = format!("{DEBEZIUM}\nallow_reshape = [\"*.*\"]");
    let audience = Audience::new("lagging", TABLE, &[&keys]);
    let job = &audience.jobs[0].0;
    assert_eq!(audience.run("ALTER TABLE t ADD tier INT DEFAULT 5"), [""]);
    job.edit("allow_reshape = [\"*.*\"]", "");
    audience.server.run("ALTER TABLE lagging.t DROP n");
    job.sync().fails(1, &["have not kept up", "resync"]);
    job.run("resync", &["lagging.t"]).ok();
    assert_eq!(audience.run("DO 0"), ["2 d, 2 r"]);
    assert_eq!(audience.run("ALTER TABLE t DROP tier"), ["2 u"]);
    audience.assert_exact();
}

#[test]
fn a_table_that_was_stored_with_no_log_is_read_back_and_then_emptied() {
    let keys = format!("{DEBEZIUM}\nstate_topic = \"unlogged\"");
    let audience = Audience::new("unlogged", TABLE, &[&keys]);
    let mut held = audience
        .consumer
        .read("unlogged")
        .into_iter()
        .rfind(|record| record.value["log"].is_object())
        .unwrap();
    held.value.as_object_mut().unwrap().remove("log");
    audience.consumer.write(&held);
    audience.each("verify", &[], 0);
    assert_eq!(audience.run("ALTER TABLE t DROP n; TRUNCATE t"), ["2 d, 2 u"]);
}
