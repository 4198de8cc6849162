//! Changes of shape, and new copies.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::support::{assert_follows, count, indexes, job, run, server};

#[test]
fn each_change_is_followed_in_place() {
    run("CREATE DATABASE shape; USE shape; \
         CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, c INT UNSIGNED, e ENUM('x','y'), d DATE, UNIQUE ab (a, b)); \
         INSERT INTO t VALUES (1, 1, 2, 3, 0, 0), (2, 4, 5, 4294967295, 'y', '2020-02-02')");
    let job = job("shape");
    assert_follows(&job, "shape");
    // A new copy would lose it.
    run(
        "ALTER TABLE shape_copy.t ADD own INT; ALTER TABLE shape_copy.t COMMENT 'first'; ALTER TABLE shape_copy.t DROP own",
    );
    for change in [
        "CHANGE a b INT, CHANGE b a INT",
        "DROP c, ADD c INT UNSIGNED NOT NULL DEFAULT 9 AFTER a",
        "MODIFY c BIGINT, MODIFY id BIGINT AFTER e, MODIFY e ENUM('x','y','z') FIRST",
        "ADD t TEXT NOT NULL, ADD v VARCHAR(9) NOT NULL DEFAULT 'é''\\\\', ADD f FLOAT DEFAULT 0.5, ADD at DATETIME NOT NULL",
        "DROP INDEX ab, ADD UNIQUE (a), CHANGE id `key` BIGINT",
        "DROP a, MODIFY b INT NOT NULL",
    ] {
        run(&format!(
            "SET sql_mode = 'STRICT_ALL_TABLES'; ALTER TABLE shape.t {change}; UPDATE shape.t SET b = b + 10 LIMIT 1"
        ));
        assert_follows(&job, "shape");
        assert_eq!(indexes("shape_copy"), indexes("shape"), "{change}");
        let kept = "information_schema.tables WHERE table_schema = 'shape_copy' AND table_comment = 'first'";
        assert_eq!(count(kept), 1, "{change}");
    }
}

#[test]
fn readers_keep_whole_tables_and_their_indexes_through_a_re_read_and_a_new_copy() {
    let rows = Vec::from_iter((0..2000).map(|id| format!("({id}, {id}, {id})"))).join(",");
    run(&format!(
        "CREATE DATABASE again; CREATE TABLE again.t (id INT PRIMARY KEY, n INT, m INT); INSERT INTO again.t VALUES {rows}"
    ));
    let (job, is_over) = (job("again"), AtomicBool::new(false));
    job.sync().ok();
    run("ALTER TABLE again_copy.t ADD KEY readers (m); ALTER TABLE again.t MODIFY n VARCHAR(9)");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut reader = server().connect();
            while !is_over.load(Relaxed) {
                assert_eq!(reader.query::<u64>("SELECT COUNT(*) FROM again_copy.t"), [2000]);
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        let ended = [job.sync(), job.run("resync", &["again.t"]), job.sync()];
        is_over.store(true, Relaxed);
        ended.into_iter().for_each(|ended| drop(ended.ok()));
    });
    assert_follows(&job, "again");
    assert_eq!(count("again_copy.t FORCE INDEX (readers)"), 2000);
}
