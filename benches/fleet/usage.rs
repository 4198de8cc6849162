//! What a running process takes, as Linux tells it.

use std::time::{Duration, Instant};
use std::{fmt, fs};

pub struct Usage {
    cores: f64,
    status: String,
    files: usize,
}

fn cpu_seconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).expect("the process runs");
    let fields = stat.rsplit_once(") ").expect("it has a name").1.split(' ');
    let ticks: u64 = fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}

impl Usage {
    /// Watches it for `duration`.
    pub fn over(process: u32, duration: Duration) -> Self {
        let before = cpu_seconds(process);
        let since = Instant::now();
        std::thread::sleep(duration);
        Self {
            cores: (cpu_seconds(process) - before) / since.elapsed().as_secs_f64(),
            status: fs::read_to_string(format!("/proc/{process}/status")).expect("the process runs"),
            files: fs::read_dir(format!("/proc/{process}/fd")).expect("the process runs").count(),
        }
    }

    fn figure(&self, name: &str) -> u64 {
        let find = |line: &str| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok();
        self.status.lines().find_map(find).expect("the status has that figure")
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (resident, peak) = (self.figure("VmRSS:") >> 10, self.figure("VmHWM:") >> 10);
        let percent = 100.0 * self.cores;
        let threads = self.figure("Threads:");
        let files = self.files;
        write!(
            out,
            "{percent:.1}% of a core, {resident} MiB (peak {peak}), {threads} threads, {files} open files"
        )
    }
}
