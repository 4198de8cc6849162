//! Shards in one table, from one job or from two.

use plimsoll_tests::Job;

use crate::support::{assert_merged, count, job_between, route, run, server};

fn create(databases: [&str; 2]) {
    for (database, first) in databases.into_iter().zip([1, 101]) {
        run(&format!(
            "CREATE DATABASE {database}; CREATE TABLE {database}.t (id INT PRIMARY KEY, n INT UNIQUE, price DECIMAL(6,1), \
             size ENUM('s','m')); INSERT INTO {database}.t VALUES ({first}, {first}, 1.5, 0), ({first} + 1, NULL, 2, 'm')"
        ));
    }
}

fn named(name: &str, to: &str, origin: &str) -> Job {
    let tables = format!("{name}.*");
    let job = job_between(server(), server(), &tables, &format!("{}origin = '{origin}'", route(&tables, to)));
    job.edit("[source]", &format!("[source]\nname = '{name}'"));
    job
}

#[test]
fn two_jobs_alter_their_shards_one_after_the_other() {
    create(["eu", "us"]);
    let jobs = ["eu", "us"].map(|name| (name, named(name, "world.t", "key")));
    let both = [("eu/", "eu", "t"), ("us/", "us", "t")];
    for running in jobs.each_ref().map(|(_, job)| job.start("sync", &["--until-caught-up"])) {
        running.wait().ok();
    }
    assert_merged(("world", "t"), &both);
    for (round, change) in [
        "ADD note TEXT NOT NULL, MODIFY id BIGINT, MODIFY size ENUM('s','m','l')",
        "CHANGE id code BIGINT, DROP INDEX n",
        "MODIFY price DECIMAL(9,3), MODIFY n VARCHAR(20)",
        "DROP note, ADD UNIQUE (n)",
    ]
    .iter()
    .enumerate()
    {
        for (name, job) in &jobs {
            run(&format!(
                "ALTER TABLE {name}.t {change}; UPDATE eu.t SET n = n + 1; UPDATE us.t SET n = n + 1"
            ));
            job.sync().ok();
            for (_, job) in &jobs {
                job.sync().ok();
                assert_eq!(job.run("verify", &[]).ok(), "", "round {round}");
            }
        }
        assert_merged(("world", "t"), &both);
    }
    assert_eq!(server().keys("world", "t"), [["_origin", "code"]]);
    run("DROP TABLE eu.t");
    jobs[0].1.sync().ok();
    assert_merged(("world", "t"), &both[1..]);
    run("DROP TABLE us.t");
    jobs[1].1.sync().ok();
    assert_eq!(server().tables("world"), [""; 0]);
}

#[test]
fn a_keyless_shard_deletes_the_right_number_once_another_job_has_made_its_column_text() {
    run("CREATE DATABASE near; CREATE TABLE near.t (n BIGINT, d DECIMAL(30,2), b BIT(64)); \
         CREATE DATABASE far; CREATE TABLE far.t LIKE near.t; INSERT INTO far.t VALUES (1, 1, 1); \
         SET @n = 9007199254740992; INSERT INTO near.t VALUES (@n, @n, @n), (@n + 1, @n, @n)");
    let [near, far] = ["near", "far"].map(|name| named(name, "banks.t", "key"));
    far.sync().ok();
    let mut running = near.start("sync", &[]);
    running.wait_until("its copy", |_| count("banks.t") == 3);
    // With this change the job has a writer for the columns as they are so far.
    run("SET @n = 9007199254740992; INSERT INTO near.t VALUES (@n, @n + 0.01, @n)");
    running.wait_until("the insert", |_| count("banks.t") == 4);
    run("ALTER TABLE far.t MODIFY n VARCHAR(40), MODIFY d VARCHAR(40)");
    far.sync().ok();
    run("DELETE FROM near.t WHERE n % 2 = 1 OR d % 1 > 0");
    running.wait_until("the deletes", |_| count("banks.t") == 2);
    let left = "banks.t WHERE n = '9007199254740992' AND d = '9007199254740992.00'";
    assert_eq!(count(left), 1);
}

#[test]
fn with_the_origin_only_as_a_column_equal_keys_are_rejected() {
    create(["east", "west"]);
    let [east, west] = ["east", "west"].map(|name| named(name, "land.t", "column"));
    east.sync().ok();
    west.sync().ok();
    assert_eq!(server().keys("land", "t"), [["id"]]);
    run("INSERT INTO west.t (id) VALUES (7), (2), (8)");
    west.sync().fails(1, &["west.t", "key [2]", "Duplicate", "park"]);
    assert_eq!(count("land.t"), 4);

    // A new copy meets the same row only after its batch is committed.
    west.run("resync", &["west.t"]).ok();
    for _ in 0..2 {
        west.sync().fails(1, &["west.t", "Duplicate", "park"]);
    }
    assert_eq!(count("land.t"), 4);
    west.run("park", &["west.t"]).ok();
    west.sync().ok();
    run("DELETE FROM west.t WHERE id = 2");
    west.run("resync", &["west.t"]).ok();
    west.sync().ok();
    assert_merged(("land", "t"), &[("east/", "east", "t"), ("west/", "west", "t")]);
    run("CREATE DATABASE north; CREATE TABLE north.t LIKE east.t");
    named("north", "land.t", "key").sync().fails(1, &["do not merge in the same way"]);
}

#[test]
fn equal_keys_that_came_while_the_shards_keys_differed_are_both_kept() {
    run(
        "CREATE DATABASE clash; USE clash; CREATE TABLE a (id INT PRIMARY KEY, n INT); CREATE TABLE b LIKE a; \
         INSERT INTO a VALUES (1, 1)",
    );
    let rest = format!("{}origin = 'column'", route("clash.*", "clash_all.t"));
    let job = job_between(server(), server(), "clash.*", &rest);
    job.sync().ok();
    run(
        "USE clash; ALTER TABLE a CHANGE id code INT; INSERT INTO b VALUES (1, 2); ALTER TABLE b CHANGE id code INT",
    );
    let ended = job.sync();
    assert!(ended.stderr.contains("stays wider") && ended.stderr.contains("Duplicate"), "{ended:?}");
    ended.ok();
    run("UPDATE clash.b SET n = 3");
    job.sync().ok();
    assert_eq!([1, 3].map(|n| count(&format!("clash_all.t WHERE code = 1 AND n = {n}"))), [1, 1]);
    assert_eq!(job.run("verify", &[]).ok(), "");
}

#[test]
fn shards_keep_their_values_while_their_types_differ() {
    let columns = [
        ("FLOAT", "DECIMAL(12,3)", "16777217"),
        ("DECIMAL(12,3)", "FLOAT", "1234567.125"),
        ("DOUBLE(9,2)", "INT", "0.1"),
        ("FLOAT", "DOUBLE", "0.1"),
        ("BIT(1)", "TINYINT", "1"),
        ("TINYINT", "BIT(8)", "1"),
        ("YEAR", "SMALLINT", "0"),
        ("SMALLINT", "YEAR", "0"),
        ("VARCHAR(9)", "VARBINARY(9)", "'é'"),
        ("BLOB", "TEXT", "'é'"),
        ("DATE", "DATETIME(3)", "'2020-01-02'"),
        ("TIMESTAMP(2)", "DATETIME", "'2020-01-02 03:04:05.06'"),
        ("TEXT", "JSON", "'[9088544342.689999]'"),
        ("VARCHAR(9)", "ENUM('2','1')", "'1'"),
        ("VARCHAR(9) CHARSET latin1", "VARCHAR(9) CHARSET utf16", "'é'"),
    ];
    let list = |spell: fn(usize, (&str, &str, &str)) -> String| {
        Vec::from_iter(columns.into_iter().enumerate().map(|(place, column)| spell(place, column))).join(", ")
    };
    let values = list(|_, (_, _, value)| value.to_owned());
    run(&format!(
        "CREATE DATABASE mixed; USE mixed; CREATE TABLE a (id INT PRIMARY KEY, {}); CREATE TABLE b LIKE a; \
         INSERT INTO a VALUES (1, {values}); INSERT INTO b VALUES (1, {values})",
        list(|place, (kind, _, _)| format!("c{place} {kind} NULL"))
    ));
    let job = job_between(server(), server(), "mixed.*", &route("mixed.*", "blend.t"));
    job.sync().ok();
    for (id, shard) in [(2, "a"), (3, "b")] {
        run(&format!(
            "ALTER TABLE mixed.{shard} {}",
            list(|place, (_, kind, _)| format!("MODIFY c{place} {kind} NULL"))
        ));
        job.sync().ok();
        run(&format!(
            "USE mixed; INSERT INTO a VALUES ({id}, {values}); INSERT INTO b VALUES ({id}, {values})"
        ));
        job.sync().ok();
        assert_eq!(job.run("verify", &[]).ok(), "", "{shard}");
    }
    let texts = "information_schema.columns WHERE table_schema = 'blend' AND data_type = 'varchar'";
    assert_eq!(count(texts), 3, "only the origin, the YEAR and the last column stay VARCHAR");
}

#[test]
fn a_renamed_column_is_not_misread_from_text() {
    run("CREATE DATABASE years; USE years; CREATE TABLE a (id INT PRIMARY KEY, x YEAR); \
         CREATE TABLE b (id INT PRIMARY KEY, x VARCHAR(9))");
    let job = job_between(server(), server(), "years.*", &route("years.*", "ages.t"));
    job.sync().ok();
    run("INSERT INTO years.a VALUES (1, 0); ALTER TABLE years.a CHANGE x y YEAR");
    job.sync().fails(1, &["ages.t", "misread", "resync", "job.toml years.a"]);
    job.run("resync", &["years.a"]).ok();
    job.sync().ok();
    assert_merged(("ages", "t"), &[("", "years", "a"), ("", "years", "b")]);
}

#[test]
fn a_new_copy_of_the_only_shard_keeps_the_readers_indexes() {
    run(
        "CREATE DATABASE lone; CREATE TABLE lone.a (id INT PRIMARY KEY, n INT); INSERT INTO lone.a VALUES (1, 1)",
    );
    let job = job_between(server(), server(), "lone.*", &route("lone.*", "lone_all.t"));
    job.sync().ok();
    run("ALTER TABLE lone_all.t ADD KEY readers (n)");
    job.run("resync", &["lone.a"]).ok();
    job.sync().ok();
    assert_eq!(count("lone_all.t FORCE INDEX (readers)"), 1);
}
