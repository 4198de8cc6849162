//! Finds each reason why a server's binlog would not hold every change whole.

use std::collections::BTreeMap;

use plimsoll_engine::{Error, ErrorKind, Result};

use super::connection::{field, unexpected};
use super::{Filter, Flavor, Link, Logging, split_file_name};
use crate::sql;

const DOING: &str = "checking the server";
/// Stands in for the end of a binlog that cannot be read, so that the tables can still be checked. No job runs on it.
const SHOW_NO_END: &str = "SELECT 'none.000001' AS File, 4 AS Position";

pub(super) struct Facts {
    pub(super) flavor: Flavor,
    pub(super) identity: String,
    pub(super) log_name: String,
    pub(super) lower_case_names: bool,
    pub(super) show_end: &'static str,
    pub(super) logging: Logging,
    pub(super) filter: Filter,
}

pub(super) fn problem(cause: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Source, cause).with_remedy(remedy)
}

/// The facts are fit for a job only if there are no problems.
pub(super) async fn survey(link: &mut Link) -> Result<(Facts, Vec<Error>)> {
    let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_id', 'log_bin', \
        'log_slave_updates', 'log_replica_updates', 'lower_case_table_names', 'binlog_storage_engine')";
    let variables: BTreeMap<String, Option<String>> = link.rows(DOING, sql).await?.into_iter().collect();
    let variable = |name: &str| variables.get(name).and_then(Option::as_deref).unwrap_or_default();

    let version = variable("version");
    let number: Vec<u32> = version.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
    let (flavor, oldest, identity) = match version.contains("MariaDB") {
        true => (Flavor::MariaDb, [10, 11], format!("MariaDB with server_id {}", variable("server_id"))),
        false => (Flavor::MySql, [5, 7], variable("server_uuid").to_owned()),
    };
    let mut problems = Vec::new();
    if number[..] < oldest[..] {
        let remedy = "use MySQL 5.7 or MariaDB 10.11, or later";
        problems.push(problem(format_args!("the server is version {version}"), remedy));
    }
    if variable("log_bin") != "ON" {
        problems
            .push(problem("the server's binlog is off", "start it with --log-bin and --binlog-format=ROW"));
    }
    let logs_replicated = ![variable("log_slave_updates"), variable("log_replica_updates")].contains(&"OFF");
    // Statements could then name a table in any case, and one on a captured table would go unrecognised.
    if variable("lower_case_table_names") == "2" {
        problems
            .push(problem("the server's lower_case_table_names is 2", "use a server on which it is 0 or 1"));
    }

    let show_end = match flavor {
        Flavor::MySql if number[..] >= [8, 2][..] => "SHOW BINARY LOG STATUS",
        Flavor::MySql | Flavor::MariaDb => "SHOW MASTER STATUS",
    };
    let explain = link.explainer("reading the binlog's end");
    let status = match link.conn.rows(show_end).await {
        Err(error) if is_denial(&error) => {
            problems.push(lacking("REPLICATION CLIENT", "*.*", &account(link).await?));
            None
        }
        status => status.map_err(explain)?.pop(),
    };
    // Without REPLICATION CLIENT, MySQL does not say whether it is a replica.
    let logging = Logging::read(link, flavor, logs_replicated || status.is_none()).await?;
    problems.extend(logging.problems.iter().cloned());
    let lower_case_names = variable("lower_case_table_names") == "1";
    let mut facts = Facts {
        flavor,
        identity,
        log_name: "none".to_owned(),
        lower_case_names,
        show_end: SHOW_NO_END,
        filter: Filter::default(),
        logging,
    };
    let in_engine = check_storage(variable("binlog_storage_engine"));
    let status = status.filter(|_| in_engine.is_none());
    problems.extend(in_engine);
    let Some(status) = status else {
        return if problems.is_empty() { Err(unexpected(DOING)) } else { Ok((facts, problems)) };
    };
    let file: String = field(&status, "File", DOING)?;
    facts.log_name = split_file_name(&file).ok_or_else(|| unexpected(DOING))?.0.to_owned();
    facts.show_end = show_end;

    facts.filter = Filter::new(
        &field::<String>(&status, "Binlog_Do_DB", DOING)?,
        &field::<String>(&status, "Binlog_Ignore_DB", DOING)?,
    );
    Ok((facts, problems))
}

/// From 12.3 on, MariaDB can keep its binlog in InnoDB, which cannot be read from a file and an offset.
fn check_storage(engine: &str) -> Option<Error> {
    (!engine.is_empty()).then(|| {
        let cause =
            format!("the server keeps its binlog in an engine, with binlog_storage_engine = {engine}");
        problem(cause, "start it without binlog_storage_engine, or point the job at a replica that has none")
    })
}

pub(crate) fn is_denial(error: &mysql_async::Error) -> bool {
    matches!(error, mysql_async::Error::Server(error) if [1044, 1045, 1142, 1227].contains(&error.code))
}

/// The account that the server took this connection for, as GRANT names it.
pub(crate) async fn account(link: &mut Link) -> Result<String> {
    let account: String = link.row(DOING, "SELECT CURRENT_USER()").await?;
    let (user, host) = account.rsplit_once('@').ok_or_else(|| unexpected(DOING))?;
    Ok(format!("{}@{}", sql::name(user), sql::name(host)))
}

pub(crate) fn lacking(privilege: &str, on: &str, account: &str) -> Error {
    problem(
        format_args!("the account {account} lacks the privilege {privilege} on {on}"),
        format_args!("run GRANT {privilege} ON {on} TO {account}"),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_binlog_in_innodb_is_refused() {
        assert!(super::check_storage("").is_none());
        assert!(super::check_storage("innodb").unwrap().cause().contains("binlog_storage_engine = innodb"));
    }
}
