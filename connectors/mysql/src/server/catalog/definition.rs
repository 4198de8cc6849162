//! What only `SHOW CREATE TABLE` tells an account with nothing but SELECT.

use plimsoll_engine::source::{Action, ForeignKey};
use plimsoll_engine::{Column, TableName};

use crate::ddl::{ForeignKeys, Generated, fold_case};
use crate::sql::{self, Mode, Token};

/// Functions whose results depend on the session's time zone or locale. The rest of them only MariaDB allows: they depend
/// on the time, on chance, or on who asks.
const UNSTEADY_FUNCTIONS: &str = "date_format dayname from_unixtime monthname to_char unix_timestamp \
    connection_id curdate current_role current_timestamp current_user curtime database des_decrypt des_encrypt encrypt \
    rand random_bytes schema session_user sys_guid sysdate system_user user utc_date utc_time utc_timestamp uuid \
    uuid_short uuid_v4 uuid_v7 version";
/// Functions whose results depend on settings that few sessions change.
const SENSITIVE_FUNCTIONS: [&str; 3] = ["aes_decrypt", "aes_encrypt", "str_to_date"];

#[derive(Debug, Default)]
pub(super) struct Definition {
    pub(super) engine: String,
    pub(super) generated: Vec<Generated>,
    /// The column that ends a system-versioned row's period, if the table names it.
    pub(super) row_end: Option<usize>,
    /// The columns whose defaults read other columns.
    pub(super) defaults: Vec<Generated>,
    pub(super) foreign_keys: Option<ForeignKeys>,
    pub(super) has_checks: bool,
}

impl Definition {
    pub(super) fn read(text: &[u8], database: &str, columns: &[Column]) -> Self {
        let mut found = Self::default();
        let mut depth = 0usize;
        let mut item = Vec::new();
        let mut tokens = sql::tokens(text, Mode::default());
        for token in tokens.by_ref().skip_while(|token| *token != Token::Symbol(b'(')) {
            match token {
                Token::Symbol(b'(') => {
                    depth += 1;
                    item.extend((depth > 1).then_some((token, true)));
                }
                Token::Symbol(b')') => depth -= 1,
                Token::Symbol(b',') if depth == 1 => {
                    found.take(&std::mem::take(&mut item), database, columns)
                }
                token => item.push((token, depth > 1)),
            }
            if depth == 0 {
                break;
            }
        }
        found.take(&item, database, columns);
        if let Some(Token::Word(engine)) = tokens.skip_while(|token| !token.is("ENGINE")).nth(2) {
            found.engine = String::from_utf8_lossy(engine).into_owned();
        }
        found
    }

    /// Takes the tokens of one column, index or constraint, each with whether it is in parentheses.
    fn take(&mut self, item: &[(Token<'_>, bool)], database: &str, columns: &[Column]) {
        let outer: Vec<_> = item.iter().filter(|(_, is_inner)| !is_inner).map(|(token, _)| token).collect();
        let has = |keyword| outer.iter().any(|token| token.is(keyword));
        let index = |token: &Token<'_>| {
            let Token::Name(name) = token else { return None };
            let name = fold_case(&String::from_utf8_lossy(name));
            columns.iter().position(|column| fold_case(&column.name) == name)
        };
        self.has_checks |= has("CHECK");
        match outer[..] {
            [_, Token::Name(name), ..] if has("FOREIGN") => {
                let key = foreign_key(name, item, database, index);
                let keys = self.foreign_keys.get_or_insert_default();
                match (key.on_delete, key.on_update) {
                    (Action::None, Action::None) => keys.others.push(key.name),
                    _ => keys.cascading.push(key),
                }
            }
            [name, ..] if has("GENERATED") => {
                if outer.windows(2).any(|pair| pair[0].is("ROW") && pair[1].is("END")) {
                    self.row_end = index(name);
                }
                let inner = || item.iter().filter(|(_, is_inner)| *is_inner).map(|(token, _)| token);
                let inputs: Vec<_> = inner().filter_map(index).collect();
                let is_unsteady =
                    inputs.iter().any(|&input| columns[input].sql_type.starts_with("timestamp"))
                        || inner().zip(inner().skip(1)).any(|(token, next)| is_unsteady_call(token, next));
                // `sql_mode` may pad a CHAR, and `div_precision_increment` gives a quotient its digits.
                let is_sensitive = inputs.iter().any(|&input| columns[input].sql_type.starts_with("char"))
                    || inner().any(|token| {
                        *token == Token::Symbol(b'/') || SENSITIVE_FUNCTIONS.iter().any(|name| token.is(name))
                    });
                self.generated.extend(index(name).map(|column| {
                    // The session's zone and `sql_mode` decide how a date or time is stored, and how it is rounded.
                    let is_temporal =
                        ["date", "time"].iter().any(|stem| columns[column].sql_type.starts_with(stem));
                    let is_zoned = columns[column].sql_type.starts_with("timestamp");
                    let is_unsteady =
                        is_unsteady || is_zoned || !has("VIRTUAL") && (is_sensitive || is_temporal);
                    Generated { column, inputs, is_unsteady, is_virtual: has("VIRTUAL") }
                }));
            }
            [name, ..] if has("DEFAULT") => {
                let default = item.iter().map(|(token, _)| token).skip_while(|token| !token.is("DEFAULT"));
                let inputs: Vec<_> =
                    default.take_while(|token| !token.is("CHECK")).filter_map(index).collect();
                let column = index(name).filter(|_| !inputs.is_empty());
                self.defaults.extend(column.map(|column| Generated {
                    column,
                    inputs,
                    ..Generated::default()
                }));
            }
            _ => {}
        }
    }
}

/// Reads `FOREIGN KEY (columns) REFERENCES parent (columns)` and its actions. InnoDB treats SET DEFAULT as RESTRICT.
fn foreign_key(
    name: &[u8],
    item: &[(Token<'_>, bool)],
    database: &str,
    index: impl Fn(&Token<'_>) -> Option<usize>,
) -> ForeignKey {
    let (own, theirs) =
        item.split_at(item.iter().position(|(token, _)| token.is("REFERENCES")).unwrap_or_default());
    let names = |inner: bool| {
        theirs.iter().filter_map(move |(token, is_inner)| match token {
            Token::Name(name) if *is_inner == inner => Some(String::from_utf8_lossy(name).into_owned()),
            _ => None,
        })
    };
    let action = |event| {
        let mut words = theirs.iter().map(|(token, _)| token).skip_while(|token| !token.is(event)).skip(1);
        match (words.next(), words.next()) {
            (Some(first), _) if first.is("CASCADE") => Action::Cascade,
            (Some(first), Some(second)) if first.is("SET") && second.is("NULL") => Action::SetNull,
            _ => Action::None,
        }
    };
    let mut parent = Vec::from_iter(names(false));
    let table = parent.pop().unwrap_or_default();
    ForeignKey {
        name: String::from_utf8_lossy(name).into_owned(),
        columns: own.iter().filter(|(_, is_inner)| *is_inner).filter_map(|(token, _)| index(token)).collect(),
        parent: TableName::new(parent.pop().as_deref().unwrap_or(database), table),
        parent_columns: names(true).map(|name| fold_case(&name)).collect(),
        on_delete: action("DELETE"),
        on_update: action("UPDATE"),
        has_dependents: false,
    }
}

/// A week's number depends on the session's format, but WEEK is also the unit of an interval.
fn is_unsteady_call(token: &Token<'_>, next: &Token<'_>) -> bool {
    let is_call = *next == Token::Symbol(b'(');
    *token == Token::Symbol(b'@')
        || token.is("week") && (is_call || next.is("from"))
        || is_call && UNSTEADY_FUNCTIONS.split_whitespace().any(|name| token.is(name))
}
