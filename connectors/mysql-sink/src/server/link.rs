//! A connection whose session stores and shows values in one way, and whose every wait is watched.

use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Row};
use plimsoll_engine::Result;
use plimsoll_kit::Tls;
use plimsoll_kit::sink::{finding, outage, refusal};
use plimsoll_mysql_client::Connector;
use tokio::time::{sleep, timeout};

use super::errors::{Failure, REACH, unexpected};

/// Not strict, since an ENUM's invalid value can be stored in no other way. Warnings are counted instead.
const MODE: &str = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";
const LOCK_SECONDS: u32 = 60;
/// Readers queue behind DDL that waits for a table, so it waits briefly, and lets them through between tries.
const DDL_LOCK_SECONDS: u32 = 2;
const DDL_TRIES: u32 = 15;
const SILENCE: Duration = Duration::from_secs(20);

/// Overrides every global setting that would change what is stored or shown, or cut a statement short. READ COMMITTED
/// locks no gaps, which jobs in one table would fight over, and sees a table that was made after the transaction began.
fn set_up() -> String {
    format!(
        "SET NAMES utf8mb4; SET SESSION sql_mode = '{MODE}', time_zone = '+00:00', autocommit = 0, completion_type = 0, \
         foreign_key_checks = 0, unique_checks = 1, sql_notes = 1, sql_safe_updates = 0, sql_auto_is_null = 0, \
         sql_big_selects = 1, sql_select_limit = 18446744073709551615, sql_buffer_result = 0, sql_quote_show_create = 1, \
         lock_wait_timeout = {LOCK_SECONDS}, innodb_lock_wait_timeout = {LOCK_SECONDS}, wait_timeout = 28800, \
         net_write_timeout = 3600 /*!50709 , max_execution_time = 0, range_optimizer_max_mem_size = 0 */ \
         /*M! , max_statement_time = 0, idle_transaction_timeout = 0, idle_write_transaction_timeout = 0 */; \
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
    )
}

/// Makes connections to one server.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    connector: Connector,
    account: Arc<str>,
}

impl Endpoint {
    pub(crate) fn new(url: &str, tls: Option<&Tls>, role: &str) -> Result<Self> {
        let connector = Connector::new(url, tls, role)?;
        Ok(Self { account: connector.to_string().into(), connector })
    }

    pub(crate) async fn connect(&self) -> Result<Link> {
        let conn = self.with_timeout("connecting", self.connector.connect()).await?;
        let mut link = Link { conn, endpoint: self.clone() };
        link.run("setting up a connection", set_up()).await?;
        Ok(link)
    }

    /// The first row of a query, on a connection of its own.
    pub(super) async fn query_once<T: FromRow + Send + 'static>(
        &self,
        doing: &str,
        sql: &str,
    ) -> Result<Option<T>, Failure> {
        let mut conn = self.with_timeout("connecting", self.connector.connect()).await?;
        self.with_timeout(doing, conn.query_first(sql)).await
    }

    async fn with_timeout<T>(
        &self,
        doing: &str,
        work: impl Future<Output = mysql_async::Result<T>>,
    ) -> Result<T, Failure> {
        let outcome = timeout(SILENCE, work).await.map_err(|_| self.silent(doing))?;
        outcome.map_err(|error| Failure::new(error, doing, &self.account))
    }

    fn silent(&self, doing: &str) -> Failure {
        let cause = format!("{doing} as {}: the server does not answer", self.account);
        Failure { code: None, error: outage(cause).with_remedy(REACH) }
    }

    /// Waits for `work` on the connection `id`. An ALTER may take hours, so the limit is not on the time, but on how long
    /// the server fails to show that it is at it.
    pub(crate) async fn watch<T>(
        &self,
        id: u32,
        doing: &str,
        work: impl Future<Output = mysql_async::Result<T>>,
    ) -> Result<T, Failure> {
        let lost = async {
            let mut misses = 0;
            while misses < 2 {
                sleep(SILENCE).await;
                let sql = format!(
                    "SELECT 1 FROM information_schema.processlist WHERE id = {id} AND command <> 'Sleep'"
                );
                match Box::pin(self.query_once::<Row>(doing, &sql)).await {
                    // A server that refuses one more connection is alive too.
                    Ok(Some(_)) | Err(Failure { code: Some(_), .. }) => {
                        tracing::info!("the sink is still {doing}");
                        misses = 0;
                    }
                    Ok(None) => misses += 1,
                    Err(_) => break,
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome.map_err(|error| Failure::new(error, doing, &self.account)),
            () = lost => Err(self.silent(doing)),
        }
    }
}

/// A statement begins a transaction if none is open.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) conn: Conn,
    pub(crate) endpoint: Endpoint,
}

impl Link {
    /// Returns how many rows the statement found.
    pub(crate) async fn run(&mut self, doing: &str, sql: impl AsRef<[u8]>) -> Result<u64, Failure> {
        self.endpoint.watch(self.conn.id(), doing, self.conn.query_drop(sql.as_ref())).await?;
        Ok(self.conn.affected_rows())
    }

    /// Runs a statement for which a warning means that a value was changed on its way.
    pub(crate) async fn run_exactly(&mut self, doing: &str, sql: &str) -> Result<()> {
        self.run(doing, sql).await?;
        if self.conn.get_warnings() == 0 {
            return Ok(());
        }
        let warning = self.warnings().await?.into_iter().next().unwrap_or_default();
        Err(refusal(format!("{doing}: {warning}")))
    }

    /// Those of the last statement.
    pub(crate) async fn warnings(&mut self) -> Result<Vec<String>> {
        let rows = self.rows::<(String, u16, Vec<u8>)>("reading warnings", "SHOW WARNINGS").await?;
        Ok(rows.iter().map(|(_, _, message)| String::from_utf8_lossy(message).into_owned()).collect())
    }

    pub(crate) async fn rows<T: FromRow>(&mut self, doing: &str, sql: &str) -> Result<Vec<T>, Failure> {
        let rows: Vec<Row> = self.endpoint.watch(self.conn.id(), doing, self.conn.query(sql)).await?;
        let read = |row| T::from_row_opt(row).map_err(|_| Failure { code: None, error: unexpected(doing) });
        rows.into_iter().map(read).collect()
    }

    /// Runs two statements in one round trip, and returns the rows of the second.
    pub(crate) async fn second_rows(&mut self, doing: &str, sql: &str) -> Result<Vec<Row>, Failure> {
        let id = self.conn.id();
        let conn = &mut self.conn;
        let work = async {
            let mut result = conn.query_iter(sql).await?;
            result.collect::<Row>().await?;
            result.collect_and_drop().await
        };
        self.endpoint.watch(id, doing, work).await
    }

    pub(crate) async fn row<T: FromRow>(&mut self, doing: &str, sql: &str) -> Result<T> {
        self.rows(doing, sql).await?.pop().ok_or_else(|| unexpected(doing))
    }

    pub(crate) async fn commit(&mut self) -> Result<()> {
        self.run("committing", "COMMIT").await?;
        Ok(())
    }

    /// Runs DDL, which commits. It is strict, so that it fails where it would change a value or a type.
    pub(crate) async fn run_ddl(&mut self, doing: &str, sql: &str) -> Result<()> {
        Ok(self.run_ddl_in_mode(&format!("STRICT_ALL_TABLES,{MODE}"), doing, sql).await?)
    }

    /// The same for rows that are about to be compared with the source. The server changes the values that do not fit.
    pub(crate) async fn run_lenient_ddl(&mut self, doing: &str, sql: &str) -> Result<(), Failure> {
        self.run_ddl_in_mode(MODE, doing, sql).await
    }

    /// Lets this connection make a table of which not every conceivable row fits a page. A row that does not is still refused.
    pub(crate) async fn allow_wide_tables(&mut self) -> Result<(), Failure> {
        match self.run("allowing a very wide table", "SET SESSION innodb_strict_mode = OFF").await {
            Err(Failure { code: code @ Some(1227), error }) => {
                let remedy = "run GRANT SESSION_VARIABLES_ADMIN ON *.* TO ... on the sink, so that the job can turn \
                    innodb_strict_mode off for itself";
                Err(Failure { code, error: finding(error.cause(), remedy) })
            }
            outcome => outcome.map(drop),
        }
    }

    async fn run_ddl_in_mode(&mut self, mode: &str, doing: &str, sql: &str) -> Result<(), Failure> {
        self.set_mode(mode, DDL_LOCK_SECONDS).await?;
        let mut outcome = self.run_patiently(doing, sql).await;
        if outcome.as_ref().is_err_and(Failure::is_row_too_large) {
            outcome = match self.allow_wide_tables().await {
                Ok(()) => self.run_patiently(doing, sql).await,
                Err(Failure { code, error }) => Err(Failure { code, error: error.context(doing) }),
            };
        }
        if !matches!(outcome, Err(Failure { code: None, .. })) {
            self.set_mode(MODE, LOCK_SECONDS).await?;
        }
        outcome.map(drop)
    }

    async fn run_patiently(&mut self, doing: &str, sql: &str) -> Result<u64, Failure> {
        let mut outcome = self.run(doing, sql).await;
        for tries in 1..DDL_TRIES {
            if !outcome.as_ref().is_err_and(Failure::is_lock_timeout) {
                break;
            }
            if tries == 2 {
                tracing::info!("{doing} waits for the transactions that use the table");
            }
            sleep(Duration::from_secs(DDL_LOCK_SECONDS.into())).await;
            outcome = self.run(doing, sql).await;
        }
        outcome
    }

    async fn set_mode(&mut self, mode: &str, lock_seconds: u32) -> Result<u64, Failure> {
        let sql = format!("SET SESSION sql_mode = '{mode}', lock_wait_timeout = {lock_seconds}");
        self.run("setting up a connection", sql).await
    }
}
