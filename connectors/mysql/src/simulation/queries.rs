//! A simulated server's answers to the connector's queries. Any query that is not listed here fails the run.

use std::collections::BTreeMap;
use std::sync::Arc;

use mysql_async::consts::ColumnType;
use mysql_async::{Column, Row, Value};

use super::encode::{self, file_name};
use super::node::{Entry, Node, Settings, State};
use super::transaction::{Gtid, tag};

/// The columns of the one answer that is read by name.
const END_COLUMNS: [&str; 4] = ["File", "Position", "Binlog_Do_DB", "Binlog_Ignore_DB"];

macro_rules! row {
    ($($value:expr),*) => { vec![$($value.to_string()),*] };
}

pub(super) fn answer(node: &Node, sql: &str, unix_micros: u64) -> Vec<Row> {
    let column = |name: &&str| Column::new(ColumnType::MYSQL_TYPE_VAR_STRING).with_name(name.as_bytes());
    let row = |texts: Vec<String>| {
        let columns = Arc::from_iter(END_COLUMNS[..texts.len()].iter().map(column));
        mysql_common::row::new_row(texts.into_iter().map(Value::from).collect(), columns)
    };
    texts(node, sql, unix_micros).into_iter().map(row).collect()
}

pub(super) fn texts(node: &Node, sql: &str, unix_micros: u64) -> Vec<Vec<String>> {
    let Settings { dialect, server_id, has_gtids, orders_commits, is_synced, .. } = node.settings;
    let begins = |start: &str| sql.starts_with(start);
    let show_end = if dialect.is_mysql_8() { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
    match sql {
        _ if begins("SET ") => Vec::new(),
        _ if begins("SELECT CONCAT_WS(' ', @@hostname") => vec![row![node.instance()]],
        _ if begins("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version'") => vec![
            row!["version", dialect.version],
            row!["server_uuid", uuid(server_id)],
            row!["server_id", server_id],
            row!["log_bin", "ON"],
            row!["log_slave_updates", "ON"],
        ],
        _ if begins("SELECT @@global.binlog_format") => vec![row!["ROW", "FULL", u8::from(is_synced), 1]],
        _ if begins("SELECT 0 /*M! + 1 */") => {
            vec![row![u8::from(dialect.is_mariadb()), u8::from(dialect.is_mysql_5())]]
        }
        _ if begins("SELECT CAST(UNIX_TIMESTAMP(NOW(6))") => vec![row![unix_micros]],
        _ if sql == show_end => vec![row![file_name(node.end().file), node.end().offset, "", ""]],
        "SHOW BINARY LOGS" => node.files.iter().map(|file| row![file_name(file.number)]).collect(),
        "SELECT @@version" => vec![row![dialect.version]],
        "SELECT @@global.server_id" => vec![row![server_id]],
        "SHOW GLOBAL VARIABLES LIKE 'rds\\_release\\_date'" => Vec::new(),
        "XA RECOVER" if !dialect.is_mysql_8() => {
            let listed = node.prepared(|entry| !entry.is_unfinished());
            listed.into_keys().map(|xid| row![1, 1, 0, char::from(xid)]).collect()
        }
        _ if dialect.is_mariadb() => mariadb(node, sql),

        "SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'" => {
            vec![row!["innodb_native_foreign_keys", "OFF"]]
        }
        "SELECT @@global.performance_schema" => vec![row![1]],
        _ if begins("SELECT THREAD_ID, PROCESSLIST_INFO") => {
            Vec::from_iter(node.shown_early.map(|xid| row![xid, "XA COMMIT"]))
        }
        "SELECT @@global.gtid_mode" => vec![row![if has_gtids { "ON" } else { "OFF" }]],
        "SELECT @@global.gtid_executed" => vec![row![set(node, |entry| !entry.is_unfinished())]],
        "SELECT @@global.gtid_purged" => vec![row![set(node, |entry| entry.end.file < node.files[0].number)]],
        "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'" => {
            let is_counted = |entry: &&Entry| entry.is_unfinished() && entry.transaction.gtid.is_none();
            vec![row!["Ongoing_anonymous_transaction_count", node.entries.iter().filter(is_counted).count()]]
        }
        "SELECT @@global.binlog_order_commits, @@global.gtid_owned" => {
            let owned = |Gtid { domain, server_id, number }| {
                format!("{}{}:{number}#7", uuid(server_id), tag_part(domain))
            };
            vec![row![
                u8::from(orders_commits),
                Vec::from_iter(node.gtids(Entry::is_unfinished).map(owned)).join(",\n")
            ]]
        }
        _ => panic!("{} does not know the query: {sql}", dialect.name),
    }
}

fn mariadb(node: &Node, sql: &str) -> Vec<Vec<String>> {
    if let Some(arguments) = sql.strip_prefix("SELECT BINLOG_GTID_POS(") {
        return vec![row![gtids_at(node, arguments)]];
    }
    match sql {
        "SELECT @@global.gtid_binlog_state" => vec![row![set(node, |_| true)]],
        "SELECT @@global.gtid_slave_pos" => {
            vec![row![position(node, |entry| entry.transaction.node != node.index)]]
        }
        "SHOW SESSION STATUS LIKE 'Binlog\\_snapshot\\_%'" => {
            let unordered = node.entries.iter().find(|entry| entry.state == State::Logged);
            let at = unordered.map_or(node.end(), |entry| entry.start);
            vec![
                row!["Binlog_snapshot_file", file_name(at.file)],
                row!["Binlog_snapshot_position", at.offset],
            ]
        }
        _ => panic!("MariaDB does not know the query: {sql}"),
    }
}

/// Takes a file's name, in hex or not, and an offset. The answer for a position that is no event's is not a GTID.
fn gtids_at(node: &Node, arguments: &str) -> String {
    let (name, offset) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
    let offset = offset.parse().unwrap();
    let file = node.files.iter().find(|file| {
        let contents = file.contents();
        let has_offset = offset == contents.size_bytes || contents.events.contains_key(&offset);
        has_offset && name == crate::sql::text(&file_name(file.number))
    });
    file.map_or("NULL".to_owned(), |file| {
        position(node, |entry| (entry.end.file, entry.end.offset) <= (file.number, offset))
    })
}

fn uuid(server_id: u32) -> uuid::Uuid {
    uuid::Uuid::from_bytes([server_id as u8; 16])
}

fn tag_part(domain: u32) -> String {
    if domain == 0 { String::new() } else { format!(":{}", tag(domain)) }
}

/// The GTIDs of the entries that `counts`, as the server writes a set.
fn set(node: &Node, counts: impl Fn(&Entry) -> bool) -> String {
    let series = encode::runs(node.gtids(counts)).into_iter();
    if node.settings.dialect.is_mariadb() {
        let lasts = series
            .map(|((domain, server_id), runs)| format!("{domain}-{server_id}-{}", runs[runs.len() - 1][1]));
        return Vec::from_iter(lasts).join(",");
    }
    let mut servers = BTreeMap::new();
    for ((domain, server_id), runs) in series {
        let run = |[first, last]: [u64; 2]| {
            if first == last { format!(":{first}") } else { format!(":{first}-{last}") }
        };
        let text = servers.entry(server_id).or_insert_with(|| uuid(server_id).to_string());
        text.extend([tag_part(domain)].into_iter().chain(runs.into_iter().map(run)));
    }
    Vec::from_iter(servers.into_values()).join(",\n")
}

/// The same as a replica gives its position. On MariaDB that is the last GTID of each domain.
pub(super) fn position(node: &Node, counts: impl Fn(&Entry) -> bool) -> String {
    if !node.settings.dialect.is_mariadb() {
        return set(node, counts);
    }
    let lasts = BTreeMap::from_iter(node.gtids(counts).map(|gtid| (gtid.domain, gtid)));
    let text = |Gtid { domain, server_id, number }| format!("{domain}-{server_id}-{number}");
    Vec::from_iter(lasts.into_values().map(text)).join(",")
}
