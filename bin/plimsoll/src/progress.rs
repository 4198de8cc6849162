//! What a running job shows on standard error: bars on a terminal, and plain log lines elsewhere.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressState, ProgressStyle};
use plimsoll_embed::Status;
use plimsoll_job::report::{Report, State, TableState};

use crate::status::lag;

const LOG_COPY_EVERY: Duration = Duration::from_secs(5);
const LOG_STREAM_EVERY: Duration = Duration::from_secs(60);
/// The width of a bar's name, as its template has it.
const NAME_COLUMNS: usize = 22;

pub(crate) struct Progress {
    /// Hidden unless standard error is a terminal.
    bars: MultiProgress,
    total: Option<ProgressBar>,
    copying: BTreeMap<String, ProgressBar>,
    stream: ProgressBar,
    /// The tables that were not live when they were last looked at.
    unfinished: HashSet<String>,
    suspended: HashSet<String>,
    was_following: bool,
    /// The time of the last log line, with the rows copied and the changes committed by then.
    logged: Option<(Instant, u64, u64)>,
    changes: u64,
}

impl Progress {
    /// Also sends the log to standard error, above the bars.
    pub(crate) fn new() -> Self {
        let bars = crate::log::log_all();
        let stream = bars.add(ProgressBar::no_length().with_style(style("{wide_msg}")));
        Self {
            bars,
            total: None,
            copying: BTreeMap::new(),
            stream,
            unfinished: HashSet::new(),
            suspended: HashSet::new(),
            was_following: false,
            logged: None,
            changes: 0,
        }
    }

    pub(crate) fn show(&mut self, report: &Report, status: &Status) {
        // Until then the report is the last run's.
        if status.position.is_none() {
            return;
        }
        self.changes = report.changes;
        for table in &report.tables {
            if table.state == TableState::Suspended {
                if self.suspended.insert(table.table.clone()) {
                    tracing::warn!(
                        "{} is suspended: the sink gets none of its changes until it is resynced",
                        table.table
                    );
                }
            } else if table.state == TableState::Live {
                if self.unfinished.remove(&table.table) {
                    tracing::info!("{} is copied and live", table.table);
                }
            } else if table.state != TableState::Repairing && !self.unfinished.contains(&table.table) {
                self.unfinished.insert(table.table.clone());
                self.suspended.remove(&table.table);
                if table.keyless {
                    tracing::warn!(
                        "{} has no key, so it is read in one snapshot, while other tables wait",
                        table.table
                    );
                }
            }
        }
        let is_following = report.state == State::Following;
        if is_following && !self.was_following {
            let other = if report.count(TableState::Suspended) > 0 || !report.left_out.is_empty() {
                " other"
            } else {
                ""
            };
            tracing::info!(
                "every{other} table is copied ({} rows); following the binlog",
                HumanCount(report.copied_rows)
            );
        }
        self.was_following = is_following || (self.was_following && report.state != State::Copying);
        if self.bars.is_hidden() { self.log(report) } else { self.draw(report) }
    }

    pub(crate) fn finish(&mut self, report: &Report) {
        self.copying
            .values()
            .chain(&self.total)
            .chain([&self.stream])
            .for_each(ProgressBar::finish_and_clear);
        if let Some(position) = report.position.as_ref().filter(|_| report.state == State::Stopped) {
            let (rows, changes) = (HumanCount(report.copied_rows), HumanCount(self.changes));
            tracing::info!(
                "stopped at {position}: {rows} rows copied in all, {changes} changes since this start"
            );
        }
    }

    fn stream_line(&self, report: &Report) -> String {
        let position = report.position.as_deref().unwrap_or_default();
        let lag = report.lag_seconds.map_or("unknown".to_owned(), lag);
        format!("at {position}, {} changes, lag {lag}", HumanCount(self.changes))
    }

    fn log(&mut self, report: &Report) {
        let now = (Instant::now(), report.copied_rows, self.changes);
        let (then, rows, changes) = *self.logged.get_or_insert(now);
        if report.state == State::Copying && then.elapsed() >= LOG_COPY_EVERY {
            let rate = report.copied_rows.saturating_sub(rows) as f64 / then.elapsed().as_secs_f64();
            let left = Duration::try_from_secs_f64(report.rows_left() as f64 / rate);
            let left = left.map_or(String::new(), |left| format!(", about {} left", HumanDuration(left)));
            let (copied, total) =
                (HumanCount(report.copied_rows), HumanCount(report.copied_rows + report.rows_left()));
            let rate = HumanCount(rate as u64);
            let stream = self.stream_line(report);
            tracing::info!("copied {copied} of about {total} rows, {rate} a second{left}; {stream}");
        } else if report.state == State::Following
            && then.elapsed() >= LOG_STREAM_EVERY
            && changes != self.changes
        {
            tracing::info!("following {}", self.stream_line(report));
        } else {
            return;
        }
        self.logged = Some(now);
    }

    fn draw(&mut self, report: &Report) {
        self.stream.set_message(self.stream_line(report));
        let copying = report.tables.iter().filter(|table| table.state == TableState::Copying);
        self.copying.retain(|name, _| copying.clone().any(|table| table.table == *name));
        for table in copying {
            let copied = table.copied_rows.unwrap_or(0);
            let bar = self.copying.entry(table.table.clone());
            let bar = bar.or_insert_with(|| {
                self.bars
                    .insert_from_back(1 + usize::from(self.total.is_some()), new_bar(&table.table, copied))
            });
            advance(bar, copied, table.estimated_rows);
        }
        if report.state.is_streaming() {
            self.total = None;
        } else if report.tables.len() > 1 {
            let bar = self.total.get_or_insert_with(|| {
                self.bars.insert_from_back(1, new_bar("all tables", report.copied_rows))
            });
            advance(bar, report.copied_rows, report.copied_rows + report.rows_left());
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        write!(out, "{}", HumanCount(state.per_sec() as u64)).expect("a string takes any text");
    };
    ProgressStyle::with_template(template)
        .expect("the template is valid")
        .progress_chars("=> ")
        .with_key("rate", rate)
}

/// A bar that begins at `copied`, and does not count those rows into its rate.
fn new_bar(name: &str, copied: u64) -> ProgressBar {
    // Long names tend to differ at their ends, so that is the part to keep.
    let cut = name.char_indices().nth_back(NAME_COLUMNS - 2).filter(|_| name.chars().count() > NAME_COLUMNS);
    let name = cut.map_or(name.to_owned(), |(index, _)| format!("…{}", &name[index..]));
    let template = "{prefix:22!} [{wide_bar}] {human_pos:>10} rows {rate:>9}/s {eta:>3} left";
    let bar = ProgressBar::hidden().with_style(style(template)).with_prefix(name).with_position(copied);
    bar.tick();
    bar.reset_eta();
    bar
}

/// The total is only the server's guess, so it gives way to the count.
fn advance(bar: &ProgressBar, copied: u64, total: u64) {
    bar.update(|state| {
        state.set_len(total.max(copied + 1));
        state.set_pos(copied);
    });
}
