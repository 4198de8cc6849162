//! ENUM and SET, whose rows hold numbers, and whose labels the catalog does not always show.

use plimsoll_tests::round_trip::{database, fill, round_trip};
use plimsoll_tests::{Job, Server};
use rustix::process::Signal;

fn numbers(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(|number| number.to_string()).collect()
}

#[test]
fn every_width() {
    let list = |count| (0..count).map(|index| format!("'l{index}'")).collect::<Vec<_>>().join(",");
    let mut columns = Vec::new();
    for count in [1, 255, 256, 300] {
        columns.push((format!("ENUM({})", list(count)), numbers(0..=count)));
    }
    for count in [1, 8, 9, 16, 17, 24, 25, 32, 33, 63, 64] {
        let mut values: Vec<_> = (0..count).map(|index| format!("'l{index}'")).collect();
        values.extend(["''".to_owned(), format!("'{}'", list(count).replace('\'', ""))]);
        columns.push((format!("SET({})", list(count)), values));
    }
    let mut connection = database("widths");
    fill(&mut connection, "t", &columns);
    round_trip(&mut connection, "widths");
}

#[test]
fn labels_with_any_character() {
    let labels = r#"'','o''k','"','a\\b','\\n','\\','a\nb\r\t','\0','\Z','%_\\%','why?','?','😀','😁','é中',' a','/*)','NULL'"#;
    let mut columns = Vec::new();
    for charset in ["utf8mb4 COLLATE utf8mb4_bin", "utf16 COLLATE utf16_bin"] {
        columns.push((format!("ENUM({labels},'x,y') CHARSET {charset}"), numbers(0..=19)));
        let values = numbers((0..18).map(|index| 1 << index).chain([3, 0x3ffff, 0x3fffe]));
        columns.push((format!("SET({labels}) CHARSET {charset}"), values));
    }
    columns.push(("ENUM('é','€','?') CHARSET latin1".to_owned(), numbers(1..=3)));
    columns.push(("ENUM('é','?','a ') CHARSET binary".to_owned(), numbers(1..=3)));
    columns.push(("SET('数','?') CHARSET gbk".to_owned(), numbers(0..=3)));
    columns.push(("SET('','😀','b')".to_owned(), numbers([7, 1, 3, 6])));
    let mut connection = database("odd_labels");
    fill(&mut connection, "t", &columns);
    round_trip(&mut connection, "odd_labels");
}

#[test]
fn a_hidden_label_is_learned_when_a_row_first_has_it() {
    let server = Server::shared();
    let mut connection = database("late_labels");
    connection.run(
        "CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a','😀','😁','😂') COLLATE utf8mb4_bin); \
         INSERT INTO t VALUES (1, 'a'), (2, '😂')",
    );
    let job = Job::jsonl(&server.url(), "late_labels", 3);
    let mut running = job.start("sync", &[]);
    let mut wait_for = |text: &str| {
        let committed =
            || String::from_utf8_lossy(plimsoll_tests::Changelog::committed(&job.output())).into_owned();
        running.wait_until(text, |_| committed().contains(text));
    };
    wait_for("😂");
    // The label that was known must outlast its last row.
    connection.run("BEGIN; INSERT INTO t VALUES (3, '😀'); DELETE FROM t WHERE id = 2; COMMIT");
    wait_for("😀");
    connection.run("INSERT INTO t VALUES (4, '😁')");
    wait_for("😁");
    running.signal(Signal::TERM);
    running.wait().ok();
    job.changelog().assert_equals(server, "late_labels");
}

#[test]
fn a_hidden_label_that_no_row_has_any_more_stops_the_job() {
    let mut connection = database("lost_labels");
    connection.run("CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a','😀'))");
    let job = Job::jsonl(&Server::shared().url(), "lost_labels", 3);
    job.sync().ok();
    connection.run("INSERT INTO t VALUES (1, '😀'); DELETE FROM t");
    job.sync().fails(1, &["the column e of lost_labels.t", "label"]);
    connection.run("INSERT INTO t VALUES (2, '😀')");
    job.sync().ok();
    job.changelog().assert_equals(Server::shared(), "lost_labels");
}
