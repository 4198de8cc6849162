//! Every collation that the server offers is either ordered exactly or refused by name.

use std::sync::Arc;

use plimsoll_engine::{Table, UniqueIndex};
use plimsoll_tests::Server;
use plimsoll_tests::key_order::Port;
use plimsoll_tests::round_trip::database;
use rand::prelude::*;

const LENGTH: usize = 6;
/// Padding, controls, ignorables, and letters that expand, contract or reorder in some language.
const PIECES: &str = " | |\t|\0|\u{1}|\u{7f}|\u{a0}|\u{ad}|\u{200b}|\u{301}|\u{3000}|-|_|.|1|9|a|A|á|ä|å|aa|ae|æ|b|c|C|č|ch|\
    Ch|cs|d|dz|dž|e|é|h|i|I|ı|İ|l|ll|n|ñ|o|ö|oe|s|ss|ß|u|ü|ue|v|w|y|z|ž|ÿ|[|`|~|и|й|Я|ё|ґ|α|Ά|א|ا|ก|เ|่|中|丁|あ|ア|ｱ|ー|\
    가|ﬃ|ﷺ|㍿|\u{fffd}|\u{ffff}|😀|😁|𐐀|𠀀";

fn texts() -> Vec<String> {
    let (pieces, mut random): (Vec<_>, _) = (PIECES.split('|').collect(), SmallRng::seed_from_u64(4));
    let mut texts: Vec<String> = pieces.iter().map(|&piece| piece.to_owned()).collect();
    texts.extend(
        ["", "a ", "a  ", "a\t", "a \t", "a\0", "a\0b", "a b", "a\u{a0}", "a\u{301}"].map(String::from),
    );
    texts.extend(
        ["ßßßßßß", "ßßßßßs", "ßßßßßt", "ssssss", "ﷺﷺﷺﷺﷺﷺ", "ﷺﷺﷺﷺﷺa", "aaaaa\t", "aaaaa"].map(String::from),
    );
    for _ in 0..20 {
        // Texts that share a stem are neighbours, so that their endings decide.
        let stem = pieces.choose(&mut random).unwrap();
        for _ in 0..3 {
            let ending: String = pieces.choose_multiple(&mut random, 2).copied().collect();
            texts.push(format!("{stem}{ending}"));
        }
    }
    texts
}

/// Fails unless a key column of this type is refused where `is_refused` says, and is exact everywhere else.
fn assert_exact(kind: &str, is_refused: impl Fn(&str) -> bool) {
    let name = format!("collated_{kind}");
    let mut connection = database(&name);
    let column = if Server::shared().is_mariadb { "full_collation_name" } else { "collation_name" };
    let collations: Vec<(String, String)> = connection.query(&format!(
        "SELECT {column}, character_set_name FROM information_schema.collation_character_set_applicability \
         WHERE character_set_name <> 'binary' ORDER BY 1"
    ));
    assert!(collations.len() >= if Server::shared().is_mysql_5() { 221 } else { 251 });
    let rows: Vec<_> = texts()
        .iter()
        .enumerate()
        .map(|(id, text)| format!("({id}, _utf8mb4 x'{}')", hex::encode(text)))
        .collect();
    connection.run(&format!(
        "CREATE TABLE texts (id INT PRIMARY KEY, t TEXT); INSERT INTO texts VALUES {}",
        rows.join(", ")
    ));
    // Tables are slow to create, so each holds several collations, with an index for each.
    for (index, group) in collations.chunks(12).enumerate() {
        let columns = group.iter().map(|(name, _)| {
            format!(", {name} {kind}({LENGTH}) COLLATE {name} NOT NULL, UNIQUE KEY {name} ({name}, id)")
        });
        let values = group.iter().map(|(_, charset)| format!(", CONVERT(t USING {charset})"));
        connection.run(&format!(
            "CREATE TABLE t{index} (id INT PRIMARY KEY{}); INSERT INTO t{index} SELECT id{} FROM texts",
            columns.collect::<String>(),
            values.collect::<String>()
        ));
    }

    let port = Port::open(&name);
    let mut refused = Vec::new();
    let mut faults = Vec::new();
    for table in port.tables() {
        for index in &table.unique {
            let columns = index.columns.iter().map(|&column| table.columns[column].clone()).collect();
            let keyed =
                Arc::new(Table::new(table.name.clone(), columns, UniqueIndex::new(&index.name, vec![0, 1])));
            match port.prepare(&keyed) {
                Ok(()) => {
                    let fault = port.check(&mut connection, &keyed, 60).err();
                    faults.extend(fault.map(|fault| format!("{}: {fault:.150}", index.name)));
                }
                Err(error) => {
                    assert!(error.cause().contains(&format!("collation {}", index.name)), "{error}");
                    refused.push(index.name.clone());
                }
            }
        }
    }
    refused.sort();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let mut wanted: Vec<_> =
        collations.into_iter().map(|(name, _)| name).filter(|name| is_refused(name)).collect();
    wanted.sort();
    assert_eq!(refused, wanted);
}

/// The server's weights for these do not sort as its comparisons do.
fn has_false_weights(name: &str) -> bool {
    [
        "big5_chinese_ci",
        "big5_chinese_nopad_ci",
        "cp1250_czech_cs",
        "gb18030_chinese_ci",
        "tis620_thai_nopad_ci",
    ]
    .contains(&name)
        || name == "tis620_thai_ci" && !Server::shared().is_mariadb
}

#[test]
fn varchar_keys() {
    assert_exact("varchar", has_false_weights);
}

#[test]
fn char_keys() {
    assert_exact("char", |name| {
        let is_no_pad = name.contains("_nopad_") || Server::shared().is_mariadb && name.contains("_0900_");
        has_false_weights(name) || is_no_pad || name == "tis620_thai_ci"
    });
}
