//! How long the server keeps its binlog, which is how long a job may be stopped or behind.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_engine::{Error, ErrorKind, Result};

use super::Link;

const DOING: &str = "reading the binlog retention";
const HOUR_SECONDS: f64 = 3600.0;
const DAY_SECONDS: f64 = 24.0 * HOUR_SECONDS;
const ON_RDS: &str = "run CALL mysql.rds_set_configuration('binlog retention hours', 168)";

/// How long a server keeps a binlog file after its last write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    kept: Option<Duration>,
    /// How to make it a week.
    remedy: &'static str,
}

impl Retention {
    /// That time, or `None` if files stay until someone purges them.
    pub fn kept(&self) -> Option<Duration> {
        self.kept
    }

    /// Fails if the server keeps nothing.
    pub fn check(&self) -> Result<()> {
        let cause = "the server keeps no binlog, so a job that stops or falls behind cannot resume";
        match self.kept {
            Some(Duration::ZERO) => Err(Error::new(ErrorKind::Source, cause).with_remedy(self.remedy)),
            _ => Ok(()),
        }
    }

    pub(crate) fn warning(&self) -> Option<Error> {
        let seconds = self.kept.filter(|kept| !kept.is_zero() && kept.as_secs_f64() < DAY_SECONDS)?.as_secs();
        let time = if seconds % 3600 == 0 { format!("{} h", seconds / 3600) } else { format!("{seconds} s") };
        let cause = format!(
            "the server keeps its binlog for only {time}, and a job that is stopped for longer must copy again"
        );
        Some(Error::new(ErrorKind::Source, cause).with_remedy(self.remedy))
    }

    pub(crate) async fn read(link: &mut Link) -> Result<Self> {
        let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN \
            ('basedir', 'binlog_expire_logs_auto_purge', 'binlog_expire_logs_seconds', 'expire_logs_days')";
        let variables: BTreeMap<String, String> = link.rows(DOING, sql).await?.into_iter().collect();
        let number = |name: &str| variables.get(name).and_then(|value| value.parse::<f64>().ok());
        // RDS and Aurora purge by a setting of their own, whatever the variables say.
        let sql = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
        let is_rds = variables.get("basedir").is_some_and(|folder| folder.starts_with("/rdsdbbin"));
        let (seconds, remedy) = match link.rows::<Option<String>>(DOING, sql).await {
            Ok(hours) => {
                let hours = hours.into_iter().flatten().find_map(|hours| hours.trim().parse::<f64>().ok());
                (Some(hours.unwrap_or(0.0) * HOUR_SECONDS), ON_RDS)
            }
            Err(error) if is_rds || error.kind() == ErrorKind::Outage => return Err(error),
            Err(_) => {
                let seconds = number("binlog_expire_logs_seconds");
                let days = number("expire_logs_days");
                let purges =
                    variables.get("binlog_expire_logs_auto_purge").is_none_or(|purges| purges != "OFF");
                let mut limits = seconds.into_iter().chain(days.map(|days| days * DAY_SECONDS));
                let remedy = match seconds {
                    Some(_) => {
                        "run SET GLOBAL binlog_expire_logs_seconds = 604800, and keep that in its config"
                    }
                    None => "run SET GLOBAL expire_logs_days = 7, and keep that in its config",
                };
                (limits.find(|limit| purges && *limit > 0.0), remedy)
            }
        };
        Ok(Self { kept: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()), remedy })
    }
}
