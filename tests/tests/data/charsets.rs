//! Text in every character set reads as the server converts it, or stops the job.

use plimsoll_tests::round_trip::{database, round_trip};
use plimsoll_tests::{Job, Server};

#[test]
fn every_character_of_every_character_set() {
    let mut connection = database("charsets");
    let bytes = (0..256).map(|byte| format!("SELECT {byte} i")).collect::<Vec<_>>().join(" UNION ALL ");
    connection.run(&format!(
        "SET group_concat_max_len = 1000000; CREATE TEMPORARY TABLE n (n INT PRIMARY KEY); \
         INSERT INTO n SELECT a.i * 256 + b.i FROM ({bytes}) a, ({bytes}) b"
    ));
    let charsets: Vec<(String, u8)> = connection.query(
        "SELECT character_set_name, maxlen FROM information_schema.character_sets WHERE character_set_name <> 'binary'",
    );
    assert!(charsets.len() >= 39);
    let columns: String =
        charsets.iter().map(|(name, _)| format!(", {name} MEDIUMTEXT CHARSET {name}")).collect();
    connection.run(&format!("CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT{columns})"));
    for (name, max_bytes) in &charsets {
        let unicode = |code: &str| format!("CONVERT(CHAR({code} USING utf32) USING {name})");
        let coded = |code: &str| format!("CHAR({code} USING {name})");
        let (plane, astral) = (unicode("IF(n DIV 2048 = 27, 0, n)"), unicode("65536 + n * 16 + n % 16"));
        // Legacy sets are walked by their own codes, since several may stand for one character.
        let sources = match (max_bytes, &**name) {
            (_, "ascii") => vec![(coded("n"), 128)],
            (1, _) => vec![(coded("n"), 256)],
            (_, "ujis" | "eucjpms") => vec![(coded("n"), 65536), (coded("9371648 + n"), 65536)],
            (_, "gb18030") => vec![(coded("n"), 65536), (plane, 65536), (astral, 65536)],
            _ if name.starts_with('u') => vec![(plane, 65536), (astral, 65536)],
            _ => vec![(coded("n"), 65536)],
        };
        for (character, count) in sources {
            connection.run(&format!(
                "INSERT INTO t ({name}) SELECT GROUP_CONCAT({character} SEPARATOR '') FROM n WHERE n < {count} \
                 AND CHAR_LENGTH({character}) = 1 AND (n = 63 OR HEX(CONVERT({character} USING utf8mb4)) <> '3F')"
            ));
        }
    }
    let log = round_trip(&mut connection, "charsets");
    for (name, max_bytes) in &charsets {
        let texts = log.tables["charsets.t"].values().filter_map(|row| row[name].as_str());
        let count: usize = texts.map(|text| text.chars().count()).sum();
        assert!(count >= if *max_bytes == 1 { 127 } else { 7000 }, "only {count} characters of {name}");
    }
}

/// The server would give `?` for the first two, and bytes that are not UTF-8 for the third.
#[test]
fn a_code_that_unicode_lacks_stops_the_job() {
    for (charset, code) in [("cp1250", "81"), ("gbk", "a140"), ("ucs2", "d800")] {
        let name = format!("lacking_{charset}");
        let mut connection = database(&name);
        connection.run(&format!("CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9) CHARSET {charset})"));
        let [streaming, copying] = [(); 2].map(|()| Job::jsonl(&Server::shared().url(), &name, 3));
        streaming.sync().ok();
        connection.run(&format!("INSERT INTO t VALUES (1, x'{code}')"));
        for job in [streaming, copying] {
            job.sync().fails(1, &[&format!("the column s of {name}.t"), "not text"]);
        }
    }
}

#[test]
fn two_keys_with_one_text_stop_the_job() {
    let mut connection = database("twins");
    connection.run(
        "CREATE TABLE t (k VARCHAR(9) COLLATE cp932_bin PRIMARY KEY); INSERT INTO t VALUES (x'81e0'), (x'8790')",
    );
    Job::jsonl(&Server::shared().url(), "twins", 3)
        .sync()
        .fails(1, &["the column k of twins.t", "another value"]);
}
