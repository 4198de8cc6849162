//! The process's one log, on standard error and above any progress bars.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::MultiProgress;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::writer::MakeWriterExt;

static TELLS_ALL: AtomicBool = AtomicBool::new(false);

static BARS: LazyLock<MultiProgress> = LazyLock::new(|| {
    let is_told = |event: &Metadata<'_>| {
        TELLS_ALL.load(Relaxed)
            || *event.level() <= Level::WARN && !event.target().starts_with("plimsoll_engine")
    };
    tracing_subscriber::fmt()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer((|| Log).with_filter(is_told))
        .init();
    MultiProgress::new()
});

/// For a running job. Returns the bars, which are hidden unless standard error is a terminal.
pub(crate) fn log_all() -> MultiProgress {
    TELLS_ALL.store(true, Relaxed);
    BARS.clone()
}

/// For a comparison. What the engine says there is of a run that keeps nothing, and would mislead.
pub(crate) fn log_connector_warnings() {
    LazyLock::force(&BARS);
}

struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
