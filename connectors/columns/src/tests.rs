//! What sinks and checkpoints hold of the rules, which no release may change.

use std::sync::Arc;

use plimsoll_engine::source::{Cursor, Described};
use plimsoll_engine::{Column, Position, Table, TableName, UniqueIndex, Value};

use crate::history::History;
use crate::lineage::{Definition, Edit, Lineage, TableOperation, Template};
use crate::marks::Marks;
use crate::rules::has_word;
use crate::screen::{Screen, WHOLE, masked};
use crate::source::needs_characters;
use crate::tracker::Tracker;
use crate::{Columns, Rules};

const KEY: &str = "0123456789abcdef";

fn definitions(table: &Table) -> Vec<Definition> {
    table
        .columns
        .iter()
        .map(|column| Definition { name: column.name.clone(), ..Definition::default() })
        .collect()
}

fn rules(exclude: &[&str], mask: &[&str], key: &str) -> Arc<Rules> {
    let owned = |texts: &[&str]| texts.iter().copied().map(str::to_owned).collect();
    Rules::new(
        &Columns { exclude: owned(exclude), mask: owned(mask), allow: Vec::new(), mask_key: key.to_owned() },
        definitions,
    )
    .unwrap()
}

/// The hashes are those of Python's `hmac`.
#[test]
fn a_value_keeps_its_hash() {
    let rules = rules(&[], &["d.t.c"], KEY);
    for (value, hash) in [
        (Value::Int(-7), "dc36c4ce207858e5dbe272dce3ac510520f14d15a76a8d4809cd742adce47bbe"),
        (Value::UInt(u64::MAX), "dad80558513972ca9161ada54196b96f37fe14faf3f0648831795134f293a52c"),
        (Value::Float(0.1), "dc5c1a329ba856271ddcb1bb5c015ba2a5151b59b63fdd9e3af74ebcf9018ffd"),
        (Value::Double(1e21), "4fd7dfbf86d5eda5be8795760e74d2d29e6643fb4c52cdb74275e83b01e6e80f"),
        (Value::Double(1e-7), "1a34286eee29daa97bc2c1de6f390457ce5cc5233583bae4c3a317fe15b35b5c"),
        (Value::Text("zoë"), "45ceb6d5f4a77270008fc409f4c091ac2cbc9bd4a517dab931024cbcd3ecc07b"),
        (Value::Bytes(&[0, 255]), "d8fabb2fbd7078d2302e2c28f5eca4ecec7ae0b017ceca06a0c1724be619535c"),
    ] {
        assert_eq!(masked(value, &rules).as_deref(), Some(hash), "{value:?}");
    }
    assert_eq!(masked(Value::Null, &rules), None);
}

#[test]
fn the_patterns_have_one_canonical_form_in_any_order() {
    let written = r#"{"d.t.a", "d.t.b\"é"}"#;
    assert_eq!(rules(&["d.t.b\"é", "d.t.a"], &[], "").canonical(), written);
    assert_eq!(rules(&["d.t.a", "d.t.b\"é"], &[], "").canonical(), written);
}

#[test]
fn only_patterns_that_bytes_would_match_otherwise_are_stored_as_new() {
    for (pattern, wanted) in
        [("t?", true), ("[!a]", true), ("[ó]", true), ("t{,s}", true), ("{a,b}_[0-9]*", false)]
    {
        assert_eq!(
            needs_characters(&format!(r#"["d.*", "e.*"] without ["d.{pattern}"]"#)),
            wanted,
            "{pattern}"
        );
    }
}

#[test]
fn a_stored_table_may_be_written_otherwise_but_not_hidden_otherwise() {
    let columns = Vec::from(["id", "a", "b"].map(|name| Column::new(name, "int", false)));
    let whole = Arc::new(Table::new(TableName::new("d", "t"), columns, UniqueIndex::new("PRIMARY", vec![0])));
    let same = rules(&["d.t.a"], &["d.t.b"], KEY);
    let mut stored = Table::clone(&same.show(&whole).unwrap());
    stored.notes.insert(WHOLE.to_owned(), serde_json::to_string_pretty(&whole).unwrap());
    let stored = Arc::new(stored);

    let screen = Screen::behind(&stored, &same).unwrap();
    assert_eq!((&screen.whole, &screen.shown), (&whole, &stored));
    for other in [
        rules(&[], &[], ""),
        rules(&["d.t.b"], &["d.t.a"], KEY),
        rules(&["d.t.a"], &["d.t.b"], "fedcba9876543210"),
    ] {
        let error = Screen::behind(&stored, &other).err().unwrap();
        assert!(error.cause().contains("other columns hidden"), "{error}");
    }
}

#[test]
fn marks_keep_their_stored_form() {
    let key = r#"hidden ["d","u"]"#;
    let stored = r#"{"ancestors":[{"database":"d","table":"t"}],"columns":{"g":[{"link":"derived","table":null,"column":"a"}],"x":[{"link":"same","table":{"database":"d","table":"t"},"column":"a"}],"y":[{"link":"maybe","table":null,"column":"b"}]},"dropped":["b"],"is_copy":true,"gone_at":{"file":1,"offset":4}}"#;
    let mut cursor = Cursor::default();
    let mut saved = Cursor::default();
    cursor.note(key.into(), Some(stored.into()));
    let mut tracker = Tracker::new(rules(&["d.t.a", "d.t.b"], &[], ""));
    tracker.load(&cursor).unwrap();
    tracker.save(&mut saved);
    assert_eq!(saved, cursor);
}

#[test]
fn copies_that_come_and_go_leave_few_notes() {
    let mut tracker = Tracker::new(rules(&["d.t.a"], &[], ""));
    let mut cursor = Cursor::default();
    let name = |number: u64| TableName::new("d", format!("copy_{number}"));
    for number in 0..500 {
        let from = Template::Like(TableName::new("d", "t"));
        for step in [
            TableOperation::Create { table: name(number), from, if_absent: false },
            TableOperation::Drop(name(number)),
        ] {
            let lineage = Lineage { start: Position::new(1, number), is_certain: true, steps: vec![step] };
            tracker.follow(&lineage, |_| true).into_iter().for_each(|(key, value)| cursor.note(key, value));
        }
    }
    assert_eq!(cursor.notes.len(), 64);
    assert!(tracker.marks(&name(0)) == Marks::default() && tracker.marks(&name(499)) != Marks::default());
}

#[test]
fn a_copy_is_known_by_a_whole_word() {
    for (name, word) in
        [("_users_gho", "users"), ("users2027", "users"), ("usersOld", "users"), ("uu_u", "u")]
    {
        assert!(has_word(name, word), "{name}");
    }
    for (name, word) in [("backup_2027", "u"), ("superusers", "users"), ("t10", "t1"), ("éu", "u")] {
        assert!(!has_word(name, word), "{name}");
    }
}

fn table(columns: &[&str]) -> Arc<Table> {
    let columns = columns.iter().map(|name| Column::new(*name, "int", false)).collect();
    Arc::new(Table::new(TableName::new("d", "t"), columns, UniqueIndex::new("PRIMARY", vec![0])))
}

/// The job follows some DDL on a hidden column, and then finds the table with a column `z`, after a binlog that is purged.
#[test]
fn a_column_that_was_followed_once_is_not_shown_after_a_rename_that_was_missed() {
    let named = |name: &str| Some(Definition { name: name.to_owned(), ..Definition::default() });
    let alter = |old: Option<&str>, new| {
        TableOperation::Alter(TableName::new("d", "t"), vec![Edit { old: old.map(str::to_owned), new }])
    };
    let cases = [
        (vec![alter(Some("pin"), named("pin2"))], &["id", "pin2"][..]),
        (vec![alter(Some("pin"), None)], &["id"]),
        (
            vec![alter(Some("pin"), named("old")), alter(None, named("pin")), alter(Some("old"), None)],
            &["id", "pin"],
        ),
        (vec![alter(Some("pin"), None), alter(None, named("pin"))], &["id", "pin"]),
    ];
    for (steps, columns) in cases {
        let mut history = History::new(rules(&["d.t.pin"], &[], ""));
        history.show(&table(&["id", "pin"]), Position::default()).unwrap();
        history.follow(&Lineage { start: Position::default(), is_certain: true, steps }, |_| true);
        let shown = history.show(&table(columns), Position::default()).unwrap();
        assert_eq!(shown.columns.len(), 1);
        history.give(&shown);
        let found =
            |columns| [Described { table: table(columns), estimated_rows: 0, estimated_row_bytes: 0 }];
        history.bridge(&found(columns)).unwrap();
        let error = history.bridge(&found(&["id", "z"])).unwrap_err();
        assert!(
            error.cause().contains(if columns.len() == 1 { "d.t.z may have" } else { "has no column that" }),
            "{columns:?}: {error}"
        );
    }
}

#[test]
fn a_renamed_column_that_is_allowed_and_then_dropped_is_accounted_for() {
    let columns = Columns {
        exclude: vec!["d.t.pin".to_owned()],
        allow: vec!["d.t.pin2".to_owned()],
        ..Columns::default()
    };
    let mut history = History::new(Rules::new(&columns, definitions).unwrap());
    let edits =
        [("pin", Some(Definition { name: "pin2".to_owned(), ..Definition::default() })), ("pin2", None)];
    let steps = edits.map(|(old, new)| {
        TableOperation::Alter(TableName::new("d", "t"), vec![Edit { old: Some(old.to_owned()), new }])
    });
    history.follow(&Lineage { start: Position::default(), is_certain: true, steps: steps.into() }, |_| true);
    history.show(&table(&["id"]), Position::default()).unwrap();
}

/// The table drops its hidden column, and its name then goes to another table.
#[test]
fn a_drop_excuses_a_table_from_a_dump_but_none_with_the_values_of_another() {
    let (name, other) = (TableName::new("d", "t"), TableName::new("d", "u"));
    let create = |from| TableOperation::Create { table: name.clone(), from, if_absent: false };
    let columns = definitions(&table(&["id", "z"]));
    for (step, is_excused) in [
        (create(Template::Listed(columns.clone())), true),
        (create(Template::Selected(columns)), false),
        (create(Template::Like(other.clone())), false),
        (TableOperation::Rename(other, name.clone()), false),
    ] {
        let mut history = History::new(rules(&["d.t.pin"], &[], ""));
        let drop = TableOperation::Alter(name.clone(), vec![Edit { old: Some("pin".to_owned()), new: None }]);
        for step in [drop, TableOperation::Drop(name.clone()), step.clone()] {
            history
                .follow(&Lineage { start: Position::default(), is_certain: true, steps: vec![step] }, |_| {
                    true
                });
        }
        assert_eq!(history.show(&table(&["id", "z"]), Position::default()).is_ok(), is_excused, "{step:?}");
    }
}

#[test]
fn a_dump_from_before_a_column_lost_a_name_does_not_show_it() {
    let name = TableName::new("d", "t");
    let edit = |old: Option<&str>, new: Option<&str>| {
        let new = new.map(|name| Definition { name: name.to_owned(), ..Definition::default() });
        TableOperation::Alter(name.clone(), vec![Edit { old: old.map(str::to_owned), new }])
    };
    let dumped = table(&["id", "z"]);
    let restore = TableOperation::Create {
        table: name.clone(),
        from: Template::Listed(definitions(&dumped)),
        if_absent: false,
    };
    for (steps, shown_columns) in [
        (vec![edit(Some("z"), None)], Some(1)),
        (vec![edit(Some("z"), Some("y")), edit(Some("y"), None)], Some(1)),
        (vec![edit(Some("z"), None), edit(None, Some("z"))], None),
    ] {
        let mut history = History::new(rules(&["d.t.pin"], &[], ""));
        let ending = [TableOperation::Drop(name.clone()), restore.clone()];
        for step in [edit(Some("pin"), Some("z"))].into_iter().chain(steps).chain(ending) {
            history
                .follow(&Lineage { start: Position::default(), is_certain: true, steps: vec![step] }, |_| {
                    true
                });
        }
        let shown = history.show(&dumped, Position::default());
        assert_eq!(shown.ok().map(|shown| shown.columns.len()), shown_columns);
    }
}
