//! Refuses a server whose binlog would not hold every change whole.

use std::collections::BTreeMap;

use mysql_async::Row;
use plimsoll_engine::{Error, ErrorKind, Result};

use super::connection::{field, unexpected};
use super::{Flavor, Link, split_file_name};

const DOING: &str = "checking the server";

pub(super) struct Facts {
    pub(super) flavor: Flavor,
    pub(super) identity: String,
    pub(super) log_name: String,
    pub(super) lower_case_names: bool,
    pub(super) show_end: &'static str,
}

fn refuse<T>(cause: impl std::fmt::Display, remedy: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Source, cause).with_remedy(remedy))
}

pub(super) async fn check(link: &mut Link) -> Result<Facts> {
    let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_id', 'log_bin', \
        'binlog_format', 'binlog_row_image', 'log_slave_updates', 'log_replica_updates', 'lower_case_table_names')";
    let variables: BTreeMap<String, String> = link.rows(DOING, sql).await?.into_iter().collect();
    let variable = |name: &str| variables.get(name).map_or("", String::as_str);

    let version = variable("version");
    let number: Vec<u32> = version.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
    let (flavor, oldest, identity) = match version.contains("MariaDB") {
        true => (Flavor::MariaDb, [10, 11], format!("MariaDB with server_id {}", variable("server_id"))),
        false => (Flavor::MySql, [5, 7], variable("server_uuid").to_owned()),
    };
    if number[..] < oldest[..] {
        return refuse(
            format_args!("the server is version {version}"),
            "use MySQL 5.7 or MariaDB 10.11, or later",
        );
    }
    if variable("log_bin") != "ON" {
        return refuse("the server's binlog is off", "start it with --log-bin and --binlog-format=ROW");
    }
    for (name, wanted) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL")] {
        if variable(name) != wanted {
            let remedy = format!(
                "run SET GLOBAL {name} = {wanted}, keep that in its config, and reconnect its writers"
            );
            return refuse(format_args!("the server's {name} is {}, not {wanted}", variable(name)), &remedy);
        }
    }
    // Statements could then name a table in any case, and one on a captured table would go unrecognised.
    if variable("lower_case_table_names") == "2" {
        return refuse("the server's lower_case_table_names is 2", "use a server on which it is 0 or 1");
    }
    if [variable("log_slave_updates"), variable("log_replica_updates")].contains(&"OFF")
        && is_replica(link, flavor).await?
    {
        let cause = "the server is a replica that leaves replicated changes out of its binlog";
        return refuse(cause, "start it with --log-slave-updates");
    }

    let show_end = match flavor {
        Flavor::MySql if number[..] >= [8, 2][..] => "SHOW BINARY LOG STATUS",
        Flavor::MySql | Flavor::MariaDb => "SHOW MASTER STATUS",
    };
    let status: Row = link.row("reading the binlog's end", show_end).await?;
    check_filters(&status)?;
    let file: String = field(&status, "File", DOING)?;
    let log_name = split_file_name(&file).ok_or_else(|| unexpected(DOING))?.0.to_owned();
    Ok(Facts {
        flavor,
        identity,
        log_name,
        lower_case_names: variable("lower_case_table_names") == "1",
        show_end,
    })
}

async fn is_replica(link: &mut Link, flavor: Flavor) -> Result<bool> {
    Ok(match flavor {
        // Showing a MariaDB replica's status takes a privilege that the account need not have.
        Flavor::MariaDb => {
            link.row::<(String, u64)>(DOING, "SHOW GLOBAL STATUS LIKE 'Slaves_running'").await?.1 > 0
        }
        Flavor::MySql => {
            let sql = if link.conn.server_version() >= (8, 0, 22) {
                "SHOW REPLICA STATUS"
            } else {
                "SHOW SLAVE STATUS"
            };
            !link.rows::<Row>(DOING, sql).await?.is_empty()
        }
    })
}

/// A filter judges DDL by the session's default database, not by the tables that it touches. So even one that lets
/// the captured databases through drops `USE other; TRUNCATE shop.t`.
fn check_filters(status: &Row) -> Result<()> {
    for (column, option) in [("Binlog_Do_DB", "binlog-do-db"), ("Binlog_Ignore_DB", "binlog-ignore-db")] {
        let databases: String = field(status, column, DOING)?;
        if !databases.is_empty() {
            return refuse(
                format_args!(
                    "the server filters its binlog with {option} = {databases}, which can hide a TRUNCATE or an ALTER of any table"
                ),
                &format!("start it without {option}, and filter on its replicas instead"),
            );
        }
    }
    Ok(())
}
