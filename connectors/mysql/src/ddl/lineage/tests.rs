//! Statements as users and servers write them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

fn steps(sql: &str, facts: &Facts) -> String {
    let query = QueryEvent::new(&b""[..], &b"d"[..]).with_query(sql.as_bytes());
    let Some(raw) = RawLineage::of(&query, 0, Flavor::MariaDb, false) else { return String::new() };
    let column = |column: &Definition| {
        let base_type = column.base_type.as_ref().map_or(String::new(), |name| format!(":{name}"));
        let reads =
            column.reads.iter().map(|name| format!("{}{name}", if column.is_generated { '=' } else { '~' }));
        format!("{}{base_type}{}", column.name, reads.collect::<String>())
    };
    let list = |columns: &[Definition]| Vec::from_iter(columns.iter().map(column)).join(" ");
    let edit = |Edit { old, new }: &Edit| {
        format!("{}>{}", old.as_deref().unwrap_or_default(), new.as_ref().map(column).unwrap_or_default())
    };
    let show = |step: &TableOperation| match step {
        TableOperation::Create { table, from: Template::Like(original), .. } => {
            format!("{table} like {original}")
        }
        TableOperation::Create { table, from: Template::Listed(columns), .. } => {
            format!("{table} has {}", list(columns))
        }
        TableOperation::Create { table, from: Template::Selected(columns), .. } => {
            format!("{table} gets {}", list(columns))
        }
        TableOperation::Alter(table, edits) => {
            format!("{table} {}", Vec::from_iter(edits.iter().map(edit)).join(" "))
        }
        TableOperation::Rename(from, to) => format!("{from} to {to}"),
        TableOperation::Exchange(one, other) => format!("{one} with {other}"),
        TableOperation::Drop(table) => format!("drop {table}"),
        TableOperation::DropDatabase(name) => format!("drop {name}"),
    };
    Vec::from_iter(parse::steps(&raw, facts).0.iter().map(show)).join(", ")
}

#[test]
fn each_clause_that_moves_a_column_is_found() {
    for (sql, wanted) in [
        ("ALTER TABLE t RENAME COLUMN A TO `b c`, RENAME TO e.u", "d.t a>b c, d.t to e.u"),
        ("ALTER IGNORE TABLE .t WAIT 3 CHANGE t.a t.b CHAR(9) FIRST, DROP c", "d.t a>b:char(9) c>"),
        (
            "ALTER TABLE t ENGINE = InnoDB, CHANGE COLUMN IF EXISTS a b INT(11) PARTITION BY KEY (x, y)",
            "d.t a>b:int",
        ),
        ("ALTER TABLE t ADD x ENUM('a,b', ')') COMMENT ', DROP y', MODIFY z TEXT", "d.t >x:enum z>z:text"),
        (
            "ALTER TABLE t ADD (g INT AS (f(a) + CAST(`B` AS date)) STORED, KEY (g)), DROP h",
            "d.t >g:int=a=b h>",
        ),
        (
            "ALTER TABLE t ADD a TEXT DEFAULT concat(b, 'c') CHECK (e), ADD f INT DEFAULT t.g",
            "d.t >a:text~b >f:int~t~g",
        ),
        (
            "ALTER TABLE t ALTER a SET DEFAULT (b), ALTER c DROP DEFAULT, ADD e INT DEFAULT NULL",
            "d.t a>a~b >e:int",
        ),
        ("ALTER TABLE t DROP KEY a, DROP PRIMARY KEY, RENAME INDEX a TO b, ADD SYSTEM VERSIONING", ""),
        ("ALTER TABLE t RENAME u, RENAME AS v", "d.t to d.v"),
        ("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u", "d.t with d.u"),
        ("SET STATEMENT a = 1 FOR /*!50000 ALTER TABLE t CHANGE a b INT */", "d.t a>b:int"),
        ("RENAME TABLE t TO old, new NOWAIT TO t", "d.t to d.old, d.new to d.t"),
        ("CREATE OR REPLACE TABLE u (LIKE e.t)", "d.u like e.t"),
        (
            "CREATE TABLE u (a INTEGER, PRIMARY KEY (a), period DECIMAL(9,2))",
            "d.u has a:int period:decimal(9)",
        ),
        ("DROP TABLE IF EXISTS a, e.b", "drop d.a, drop e.b"),
        ("DROP SCHEMA e", "drop e"),
        ("CREATE TEMPORARY TABLE u LIKE t", ""),
        ("ALTER USER a IDENTIFIED BY 'b'", ""),
    ] {
        assert_eq!(steps(sql, &Facts::default()), wanted, "{sql}");
    }
}

#[test]
fn an_old_servers_layout_tells_a_query_from_a_dump() {
    let old = Facts { logs_select_apart: true, ..Facts::default() };
    let selected = "CREATE TABLE `u` (\n  `a` int(11) NOT NULL\n)";
    let dumped = "CREATE TABLE `u` (\n  `a` int(11) NOT NULL,\n  PRIMARY KEY (`a`)\n) ENGINE=InnoDB DEFAULT CHARSET=latin1";
    assert_eq!(steps(selected, &old), "d.u gets a:int");
    assert_eq!(steps(selected, &Facts::default()), "d.u has a:int");
    assert_eq!(steps(dumped, &old), "d.u has a:int");
}

const WORDS: [&str; 16] = [
    "ADD", "CHANGE", "RENAME", "ALTER", "COLUMN", "TABLE", "TO", "AS", "SET", "DEFAULT", "a", "(", ")", ",",
    ".", "'",
];

proptest! {
    #[test]
    fn any_words_come_to_an_end(
        start in select(&["ALTER TABLE t ", "CREATE TABLE t (", "RENAME TABLE "][..]),
        words in vec(select(&WORDS[..]), 0..12),
    ) {
        steps(&format!("{start}{}", words.join(" ")), &Facts::default());
    }
}
