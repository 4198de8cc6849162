//! Topics, keys and partitions: merged shards, one topic for all, and names of any kind.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_tests::{Broker, assert_same_rows};

use crate::support::{Fold, job, scene};

fn table(name: &str) -> String {
    format!(
        "CREATE TABLE {name} (id INT PRIMARY KEY, n INT); INSERT INTO {name} VALUES (1, 1), (2, 2), (3, 3), (4, 4);"
    )
}

#[test]
fn shards_from_two_jobs_share_a_topic_and_are_reset_one_by_one() {
    for (database, format) in [("joined", "debezium"), ("pooled", "canal")] {
        let keys = format!(
            "format = \"{format}\"\npartitions = 3\n[[sink.route]]\nfrom = \"{database}.orders_*\"\nto = \"{database}\""
        );
        let (server, consumer, eu) = scene(database, &(table("orders_1") + &table("orders_2")), &keys);
        let us = job(server, &Broker::shared().url(), database, &keys);
        eu.edit("tables =", "name = \"eu\"\ntables =");
        us.edit("tables =", "name = \"us\"\ntables =");
        let sync = || {
            [&eu, &us].map(|job| job.start("sync", &["--until-caught-up"])).map(|running| running.wait().ok())
        };
        sync();
        server.run(&format!("USE {database}; TRUNCATE orders_1; INSERT INTO orders_1 VALUES (2, 9); ALTER TABLE orders_2 ADD note TEXT"));
        for job in [&eu, &us] {
            job.run("resync", &[&format!("{database}.orders_2")]).ok();
        }
        sync();

        let records = consumer.read(database);
        let key = format!(r#"{{"id":2,"_origin":"eu/{database}.orders_1"}}"#);
        assert!(records.iter().any(|record| record.key.as_ref() == Some(&key)));
        [&eu, &us].iter().for_each(|job| drop(job.run("verify", &[]).ok()));
        for (source, table) in
            [("eu", "orders_1"), ("eu", "orders_2"), ("us", "orders_1"), ("us", "orders_2")]
        {
            let origin = format!("{source}/{database}.{table}");
            let mut rows = server.rows(database, table);
            let values = rows.iter_mut().flat_map(|row| row.values_mut());
            values
                .filter(|value| format == "canal" && value.is_number())
                .for_each(|value| *value = value.to_string().into());
            assert_same_rows(&origin, &Fold::of(&records).rows(&origin), &rows);
        }
    }
}

#[test]
fn in_one_topic_for_all_each_table_keeps_its_keys_and_its_partition() {
    let keys = "topic = \"everything\"\npartitions = 8\npartition_by = \"table\"";
    let (server, consumer, job) = scene("together", &["a", "b", "c"].map(table).concat(), keys);
    job.sync().ok();
    let (records, mut partitions) = (consumer.read("everything"), BTreeMap::<_, BTreeSet<_>>::new());
    for record in &records {
        partitions.entry(record.value["table"].to_string()).or_default().insert(record.partition);
    }
    assert_eq!(Vec::from_iter(partitions.values().map(BTreeSet::len)), [1, 1, 1]);
    assert_eq!(BTreeSet::from_iter(records.iter().map(|record| &record.key)).len(), records.len());

    job.edit("\"table\"", "\"key\"");
    server.run("DELETE FROM together.a WHERE id = 1");
    job.sync().fails(1, &["partitioning for together.a", "resync"]);
    job.run("resync", &[]).ok();
    job.sync().ok();
    Fold::of(&consumer.read("everything")).assert_equals(server, "together");
    job.run("verify", &[]).ok();
}

#[test]
fn names_stay_text_and_never_share_a_topic_unnoticed() {
    let sql = "CREATE TABLE `a \"é/` (`k\"\\` VARCHAR(9) PRIMARY KEY, `}` INT); INSERT INTO `a \"é/` VALUES ('\"}', 1); \
        CREATE TABLE `b!` (n INT); INSERT INTO `b!` VALUES (1), (1)";
    let (server, consumer, job) = scene("names", sql, "partitions = 2");
    job.sync().ok();
    Fold::of(&consumer.read("plimsoll.names.")).assert_equals(server, "names");
    job.run("verify", &[]).ok();
    server.run("CREATE TABLE names.`b-21` (id INT PRIMARY KEY)");
    assert!(job.run("check", &[]).stdout.contains("would both go to the topic"));
    job.sync().fails(1, &["names.b-21 and names.b! would both go to the topic plimsoll.names.b-21"]);
}

#[test]
fn a_job_with_no_copy_sends_only_changes() {
    let (server, consumer, job) = scene("later", &table("t"), "format = \"debezium\"");
    job.edit("tables =", "start = \"now\"\ntables =");
    job.sync().ok();
    server.run("UPDATE later.t SET n = 0 WHERE id = 2");
    job.sync().ok();
    assert_eq!(
        Vec::from_iter(consumer.read("plimsoll.later.t").iter().map(|record| record.value["op"].clone())),
        ["u"]
    );
    server.run("TRUNCATE later.t");
    job.sync().fails(1, &["does not show", "allow_truncate"]);
}
