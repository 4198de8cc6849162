//! Match keys, against the server's own comparisons.

use std::collections::BTreeSet;

use plimsoll_engine::source::{Connect, FollowCascades, Packed};
use plimsoll_mysql::{MySqlSource, Settings};
use plimsoll_tests::Server;

/// Padding, case, accents, ignorables, and letters that expand or contract.
const TEXTS: &str =
    "| |a|A|a |A  |a\t|a\0|á|Á |ä|ae|aa|å|a-b|ab|a b|ch|CH|cH|c\0h|dzs|DZS|i|I|ı|ll|ss|ß|v|w|y|ü|あ|ア|😀|😁";

/// Their weights do not agree with their comparisons.
const MAY_BE_REFUSED: [&str; 6] = [
    "big5_chinese_ci",
    "big5_chinese_nopad_ci",
    "cp1250_czech_cs",
    "gb18030_chinese_ci",
    "tis620_thai_ci",
    "tis620_thai_nopad_ci",
];

/// Returns the collations for which ASCII text needs no server.
fn assert_matches(database: &str, filter: &str) -> Vec<String> {
    let server = Server::shared();
    let mut connection = server.connect();
    let rows = Vec::from_iter(
        TEXTS.split('|').enumerate().map(|(id, text)| format!("({id}, _utf8mb4 x'{}')", hex::encode(text))),
    );
    connection.run(&format!(
        "CREATE DATABASE {database}; USE {database}; SET sql_mode = ''; \
         CREATE TABLE texts (id INT PRIMARY KEY, t TEXT CHARSET utf8mb4); INSERT INTO texts VALUES {}",
        rows.join(", ")
    ));
    let column = if server.is_mariadb { "full_collation_name" } else { "collation_name" };
    let collations: Vec<(String, String)> = connection.query(&format!(
        "SELECT {column}, character_set_name FROM information_schema.collation_character_set_applicability \
         WHERE character_set_name <> 'binary' AND {column} REGEXP '{filter}' ORDER BY 1"
    ));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let source = MySqlSource::new(&Settings::new(server.url(), [format!("{database}.*")])).unwrap();
    runtime.block_on(source.connect()).unwrap();

    let mut local = Vec::new();
    let mut faults = Vec::new();
    for (collation, charset) in collations {
        let own = |table: &str| format!("CONVERT({table}.t USING {charset}) COLLATE {collation}");
        let texts: Vec<String> = connection
            .query(&format!("SELECT CONVERT({} USING utf8mb4) FROM texts ORDER BY id", own("texts")));
        // In this join MySQL's `=` tells apart texts of latin2_czech_cs that STRCMP and a foreign key take to be equal.
        let equal = connection.query(&format!(
            "SELECT a.id, b.id FROM texts a, texts b WHERE STRCMP({}, {}) = 0",
            own("a"),
            own("b")
        ));
        let asked = Packed::from_iter(texts.iter().map(String::as_bytes));
        let keys = match runtime.block_on(source.match_keys(&collation, asked)) {
            Ok(keys) => Vec::from_iter(keys.iter().map(<[u8]>::to_vec)),
            Err(error) => {
                faults.extend(
                    (!MAY_BE_REFUSED.contains(&&*collation)).then(|| format!("{collation}: {error}")),
                );
                continue;
            }
        };
        let pairs = (0..keys.len()).flat_map(|a| (0..keys.len()).map(move |b| (a, b)));
        let (ours, theirs) =
            (BTreeSet::from_iter(pairs.filter(|&(a, b)| keys[a] == keys[b])), BTreeSet::from_iter(equal));
        faults.extend(
            ours.symmetric_difference(&theirs)
                .next()
                .map(|&(a, b)| format!("{collation}: {:?} and {:?}", texts[a], texts[b])),
        );
        for (text, key) in texts.iter().zip(&keys) {
            let mut own = Vec::new();
            assert!(
                if source.match_key(&collation, text, &mut own) { own == *key } else { own.is_empty() },
                "{collation}: {text:?}"
            );
        }
        local.extend(source.match_key(&collation, "a", &mut Vec::new()).then_some(collation));
    }
    assert!(faults.is_empty(), "{faults:#?}");
    local
}

#[test]
fn common_collations_match_as_the_server_does() {
    let local = assert_matches(
        "matched",
        "^(latin1_swedish_ci|utf8mb4_(bin|(general|unicode|czech|0900_ai)_ci|0900_as_cs))$",
    );
    for collation in ["latin1_swedish_ci", "utf8mb4_bin", "utf8mb4_general_ci", "utf8mb4_unicode_ci"] {
        assert!(local.iter().any(|own| own == collation), "{collation} is not in {local:?}");
    }
}

#[test]
fn every_collation_matches_as_the_server_does() {
    assert!(assert_matches("all_matched", ".").len() > 100);
}
