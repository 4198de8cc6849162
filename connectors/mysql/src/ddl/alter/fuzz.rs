//! Runs the whole of the statement parser on arbitrary bytes, with no server.

use std::collections::BTreeMap;
use std::sync::Arc;

use mysql_async::binlog::events::QueryEvent;
use plimsoll_engine::{Column, Reshape, Table, TableName};

use super::{Context, Dialect, Generated, Halt, Index, Notes, Part, reshape};
use crate::ddl::lineage::RawLineage;
use crate::ddl::{Change, Header, RawAlter, Rules, Statement, classify};
use crate::selection::Selection;
use crate::server::Flavor;

/// Takes a byte of choices, a byte that counts the status variables' bytes, those, and a statement in the database
/// `d`. An ALTER of `d.t` is applied to a table with many kinds of column, and then to what that leaves. Returns
/// whether the first was followed in place.
pub fn fuzz_statement(input: &[u8]) -> bool {
    let [choices, count, rest @ ..] = input else { return false };
    let (variables, text) = rest.split_at(rest.len().min((*count).into()));
    let flavor = if choices & 1 == 0 { Flavor::MySql } else { Flavor::MariaDb };
    let Ok(selection) = Selection::new(&["d.*".to_owned()], &[]) else { return false };
    let rules = Rules {
        selection: Arc::new(selection),
        lower_case_names: choices & 2 != 0,
        flavor,
        gives_lineage: false,
    };
    let query = QueryEvent::new(variables, &b"d"[..]).with_query(text);
    RawLineage::of(&query, 0, flavor, choices & 8 != 0);
    let Ok(Statement::Changes(changes)) =
        classify(&query, Header { flags: (choices & 4).into(), unix_seconds: 1 << 30 }, &rules)
    else {
        return false;
    };
    let Some(Change::Alter(_, alter)) = changes.first() else { return false };
    let first = apply(&Arc::new(table()), alter);
    first.inspect(|reshape| drop(apply(reshape.after(), alter))).is_some()
}

fn apply(table: &Arc<Table>, alter: &RawAlter) -> Option<Reshape> {
    let charsets =
        [("utf8mb4", "utf8mb4_general_ci", 4), ("latin1", "latin1_swedish_ci", 1), ("binary", "binary", 1)];
    let collations =
        [(45, "utf8mb4_general_ci"), (46, "utf8mb4_bin"), (8, "latin1_swedish_ci"), (63, "binary")];
    let dialect = Dialect {
        version: if alter.session.is_mariadb() { (10, 11, 0) } else { (8, 4, 0) },
        charsets: charsets
            .map(|(name, default, bytes)| (name.to_owned(), (default.to_owned(), bytes)))
            .into(),
        collations: collations.map(|(number, name)| (number, name.to_owned())).into(),
        index_max_bytes: 3072,
        always_copies: false,
    };
    let mut answers = BTreeMap::new();
    while answers.len() < 8 {
        let context = Context { session: &alter.session, dialect: &dialect, answers: &answers };
        match reshape(table, alter.text(), &context) {
            Ok(reshape) => return Some(reshape),
            Err(Halt::Ask(expression)) => drop(answers.insert(expression, Some("é".into()))),
            Err(Halt::Replace(_)) => break,
        }
    }
    None
}

fn table() -> Table {
    let types = [
        ("id", "int unsigned"),
        ("a", "int"),
        ("b", "varchar(9)"),
        ("e", "enum('x')"),
        ("g", "int"),
        ("w", "date"),
    ];
    let columns = types.map(|(name, sql_type)| {
        let mut column = Column::new(name, sql_type, name != "id");
        column.collation = ["b", "e"].contains(&name).then(|| "utf8mb4_general_ci".to_owned());
        column
    });
    let index = |name: &str, column, is_unique| {
        let parts = vec![Part { column: Some(column), ..Part::default() }];
        Index { name: name.to_owned(), parts, is_unique, ..Index::default() }
    };
    let notes = Notes {
        collation: Some("utf8mb4_general_ci".to_owned()),
        indexes: vec![index("PRIMARY", 0, true), index("b", 2, true), index("a", 1, false)],
        auto_increment: Some(0),
        generated: vec![Generated { column: 4, inputs: vec![1], ..Generated::default() }],
        ..Notes::default()
    };
    notes.table(TableName::new("d", "t"), columns.into())
}
