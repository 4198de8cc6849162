//! `plimsoll sync`: runs one job, shows its progress, and stops it on a signal.

use std::time::Duration;

use plimsoll_embed::{Result, Status};
use plimsoll_job::config::Config;
use plimsoll_job::monitor::Monitor;
use plimsoll_job::report::Report;
use plimsoll_job::runner::{self, Supervisor, Until};
use plimsoll_job::signals;
use plimsoll_storage::StateFolder;

use crate::progress::Progress;

/// Returns whether it got there.
pub(crate) fn run(config: &Config, until: Until) -> Result<bool> {
    let job = config.job()?;
    crate::run_jobs(async {
        let mut stops = signals::stops().map_err(crate::cannot_set_up)?;
        let progress = Progress::new();
        crate::privacy::close_old_changelog(config);
        let folder = StateFolder::lock(&config.state_dir)?;
        let monitor = Monitor::start(config, &Report::load(&config.state_dir)).await?;
        let mut terminal = Terminal { progress, monitor, completeness: Ok(()) };
        let has_got_there = runner::run(config, job, folder, until, &mut terminal, &mut stops).await?;
        if has_got_there && until == Until::CaughtUp {
            terminal.completeness?;
        }
        Ok(has_got_there)
    })
}

struct Terminal {
    progress: Progress,
    monitor: Monitor,
    /// Whether the job had left no table out when it ended.
    completeness: Result<()>,
}

impl Supervisor for Terminal {
    const SHOW_EVERY: Duration = Duration::from_millis(100);
    const SAVE_EVERY: Duration = Duration::from_millis(850);
    const POLLS_PER_SEARCH: u64 = 1;

    fn show(&mut self, report: &Report, status: &Status) {
        self.progress.show(report, status);
        self.monitor.observe(report);
    }

    async fn finish(&mut self, report: &Report) {
        self.completeness = report.check_none_left_out();
        self.progress.finish(report);
        self.monitor.finish(report).await;
    }
}
