//! The session that a statement runs in, and the many ways to write the same statement there.

use plimsoll_tests::Connection;

use super::clauses::Alter;
use super::dice::Dice;

const MODES: &str = "||ANSI_QUOTES|ANSI|NO_BACKSLASH_ESCAPES|STRICT_ALL_TABLES|STRICT_TRANS_TABLES,NO_BACKSLASH_ESCAPES,REAL_AS_FLOAT\
    |TRADITIONAL|ALLOW_INVALID_DATES|NO_ZERO_DATE|NO_ZERO_IN_DATE|PAD_CHAR_TO_FULL_LENGTH|STRICT_ALL_TABLES,PAD_CHAR_TO_FULL_LENGTH\
    |NO_AUTO_VALUE_ON_ZERO|ORACLE|MAXDB|MSSQL|TIME_TRUNCATE_FRACTIONAL|TIME_ROUND_FRACTIONAL|EMPTY_STRING_IS_NULL|IGNORE_SPACE\
    |NO_UNSIGNED_SUBTRACTION|MYSQL40";
const CLIENTS: &str = "latin1|utf8|sjis|gbk|cp1251|big5|ascii|binary|ujis";
const SETTINGS: &str = "time_zone = '+05:30'|time_zone = '-08:00'|explicit_defaults_for_timestamp = OFF\
    |explicit_defaults_for_timestamp = ON|old_alter_table = ON|alter_algorithm = COPY|character_set_connection = latin1\
    |character_set_connection = utf16|collation_connection = 'binary'|default_collation_for_utf8mb4 = utf8mb4_general_ci\
    |binlog_alter_two_phase = ON|sql_generate_invisible_primary_key = ON|old_mode = ''|sql_if_exists = ON";
const BLANKS: &str = "  |\n|\t|\r\n|/**/| /* , DROP `id` ' */ | -- ' , DROP `id`\n| # \" RENAME x\n| /*!99999 , DROP `id` */ |/*!*/ ";
const COMMENTS: &str = "/* gh-ost */ |/* ApplicationName=a tool; it's */\n|-- ALTER TABLE x\n|#\n| \n";

pub struct Session {
    /// Statements that the server may refuse.
    pub settings: Vec<String>,
    client: &'static str,
    ansi_quotes: bool,
    /// Whether it has stock settings, but for ANSI_QUOTES.
    pub is_usual: bool,
    /// Whether it has every ALTER copy its table, which the binlog does not show.
    pub copies_unseen: bool,
}

impl Session {
    /// Puts a new connection into a random session.
    pub fn enter(connection: &mut Connection, may_be_odd: bool, dice: &mut Dice) -> Self {
        let mut odd = |percent, choices| (may_be_odd && dice.percent(percent)).then(|| dice.pick(choices));
        let (mode, client, setting) = (odd(45, MODES), odd(30, CLIENTS), odd(35, SETTINGS));
        // The binlog does not show these two, and without strict checks they may change dates: see docs/schema.md.
        let is_unseen =
            |setting: &str| setting.contains("alter_table") || setting.contains("alter_algorithm");
        let setting =
            setting.filter(|setting| !is_unseen(setting) || mode.is_none_or(|mode| mode.contains("STRICT")));
        // The tests' rows need no parents.
        let mut settings = vec!["SET foreign_key_checks = 0".to_owned()];
        settings
            .extend(dice.percent(20).then(|| "SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES')".to_owned()));
        settings.extend(mode.map(|mode| format!("SET sql_mode = '{mode}'")));
        settings.extend(client.map(|client| format!("SET NAMES {client}")));
        settings.extend(setting.map(|setting| format!("SET {setting}")));
        settings.retain(|sql| connection.try_run(sql).is_ok());
        let mode = &connection.query::<String>("SELECT @@sql_mode")[0];
        Self {
            settings,
            client: client.unwrap_or("utf8mb4"),
            ansi_quotes: mode.contains("ANSI_QUOTES"),
            is_usual: !may_be_odd,
            copies_unseen: setting.is_some_and(is_unseen),
        }
    }

    /// The statement in the client's character set, converted by the server that `helper` leads to.
    pub fn encode(&self, sql: &str, helper: &mut Connection) -> Vec<u8> {
        if matches!(self.client, "utf8mb4" | "utf8" | "binary") || sql.is_ascii() {
            return sql.into();
        }
        let hex = hex::encode(sql);
        helper
            .query(&format!("SELECT CAST(CONVERT(_utf8mb4 X'{hex}' USING {}) AS BINARY)", self.client))
            .remove(0)
    }

    pub fn format(&self, alter: &Alter, dice: &mut Dice) -> String {
        let noise = [0, 0, 10, 40][dice.below(4)];
        let is_lower = dice.percent(30);
        let mut sql =
            dice.maybe(15, COMMENTS).to_owned() + &self.reformat(&alter.head, noise, is_lower, dice);
        for (index, clause) in alter.clauses.iter().enumerate() {
            sql += if index == 0 { " " } else { dice.pick(", |,| ,\n  ") };
            sql += &match dice.maybe(8, "/*!|/*!40101 |/*!50500 ") {
                "" => self.reformat(clause, noise, is_lower, dice),
                opening => format!("{opening}{} */", self.reformat(clause, 0, is_lower, dice)),
            };
        }
        sql + dice.maybe(10, ";| -- the end| /* the end */| /*M!999999 , DROP `id` */")
    }

    /// Quotes names anew, and writes `noise` percent of the blanks in other ways.
    fn reformat(&self, text: &str, noise: usize, is_lower: bool, dice: &mut Dice) -> String {
        let mut out = String::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let piece;
            (piece, rest) =
                rest.split_at(if "`'\"".contains(first) { quoted_length(rest) } else { first.len_utf8() });
            match first {
                '`' => out += &self.name(piece, dice),
                '\'' | '"' => out += piece,
                ' ' if dice.percent(noise) => out += dice.pick(BLANKS),
                _ if is_lower => out.push(first.to_ascii_lowercase()),
                _ => out.push(first),
            }
        }
        out
    }

    fn name(&self, quoted: &str, dice: &mut Dice) -> String {
        let name = quoted[1..quoted.len() - 1].replace("``", "`");
        let is_reserved =
            ["rename", "table", "key", "partition", "primary", "system"].contains(&&*name.to_lowercase());
        match dice.below(3) {
            0 => quoted.to_owned(),
            1 if self.ansi_quotes => format!("\"{}\"", name.replace('"', "\"\"")),
            _ if !is_reserved && name.chars().all(|char| char.is_alphanumeric() || char == '_') => name,
            _ => quoted.to_owned(),
        }
    }
}

/// The length of the name or string that `text` begins with.
fn quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut index = 1;
    while index < bytes.len() {
        let is_quote = bytes[index] == bytes[0];
        if is_quote && bytes.get(index + 1) != Some(&bytes[0]) {
            return index + 1;
        }
        index += if is_quote || bytes[index] == b'\\' && bytes[0] != b'`' { 2 } else { 1 };
    }
    text.len()
}
