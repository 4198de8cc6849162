//! The source's secondary indexes.

use crate::support::{assert_follows, count, indexes, job, run};

#[test]
fn they_follow_the_source_and_leave_those_of_readers_alone() {
    run("CREATE DATABASE ix; USE ix; CREATE TABLE up (id INT PRIMARY KEY); INSERT INTO up VALUES (1), (2); \
         CREATE TABLE t (id INT PRIMARY KEY, up INT, a VARCHAR(20), b INT, body TEXT, spot POINT NOT NULL, mine INT, \
            KEY ab (a(5), b), KEY (body(9)), FULLTEXT (body), SPATIAL (spot), FOREIGN KEY (up) REFERENCES up (id)); \
         INSERT INTO t VALUES (1, 1, 'a', 1, 'some words', POINT(1, 2), 1), (2, 2, 'b', 2, NULL, POINT(0, 0), 2)");
    let job = job("ix");
    assert_follows(&job, "ix");
    assert_eq!(indexes("ix_copy"), indexes("ix"));
    assert_eq!(count("information_schema.referential_constraints WHERE constraint_schema = 'ix_copy'"), 0);

    run("ALTER TABLE ix_copy.t ADD KEY readers (mine)");
    let assert_same = |step: &str| {
        assert_follows(&job, "ix");
        let mut found = indexes("ix_copy");
        assert_eq!(found.extract_if(.., |index| index == "t BTREE mine").count(), 1, "{step}");
        assert_eq!(found, indexes("ix"), "{step}");
    };
    for change in
        ["ADD KEY (b)", "CHANGE b c INT", "DROP KEY ab, ADD KEY ab (a, c)", "DROP KEY ab, MODIFY a BLOB"]
    {
        run(&format!("ALTER TABLE ix.t {change}"));
        assert_same(change);
    }
    job.run("resync", &[]).ok();
    assert_same("a new copy");

    job.edit("kind =", "secondary_indexes = false\nkind =");
    run("DELETE FROM ix.t WHERE id = 2");
    assert_follows(&job, "ix");
    assert_eq!(indexes("ix_copy"), ["t BTREE mine", "t UNIQUE BTREE id", "up UNIQUE BTREE id"]);
}

#[test]
fn they_end_before_an_excluded_column() {
    run(
        "CREATE DATABASE hid; CREATE TABLE hid.t (id INT PRIMARY KEY, ssn INT, a INT, mail VARCHAR(200), KEY (ssn, a), KEY (a, ssn), KEY (mail(99)))",
    );
    let job = job("hid");
    let columns = "[columns]\nexclude = ['hid.t.ssn']\nmask = ['hid.t.mail']\nmask_key = 'a key that is long enough for this'\n";
    job.edit("[snapshot]", &format!("{columns}[snapshot]"));
    job.sync().ok();
    assert_eq!(indexes("hid_copy"), ["t BTREE a", "t BTREE mail", "t UNIQUE BTREE id"]);
}
