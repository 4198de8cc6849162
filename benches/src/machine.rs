//! The hardware and the versions that the figures belong to.

use std::fs;
use std::process::Command;

use crate::Result;
use crate::arguments::{Contender, FULL_ROWS, Scenario};
use crate::process::kibibytes;
use crate::scenarios::Bench;

pub fn describe(bench: &Bench) -> Result<Vec<[String; 2]>> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let cores = std::thread::available_parallelism()?;
    let memory_gib = kibibytes("/proc/meminfo", "MemTotal:").unwrap_or_default() / f64::from(1 << 20);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let disk = output(Command::new("df").arg("--output=fstype").arg(&bench.source.server.folder))?;
    let disk = disk.lines().last().unwrap_or_default();
    let server = "SELECT CONCAT('MySQL ', @@version, ' on the same cores, buffer pool ', @@innodb_buffer_pool_size >> 30, \
                  ' GiB, sync_binlog=', @@sync_binlog, ', innodb_flush_log_at_trx_commit=', @@innodb_flush_log_at_trx_commit)";

    let mut rows = vec![
        (
            "Machine",
            format!("{cores} cores of {model}, {memory_gib:.0} GiB, Linux {}, {disk}", kernel.trim()),
        ),
        ("Server", bench.source.server.connect().query::<String>(server).concat()),
    ];
    if bench.has(Contender::Plimsoll) {
        rows.push(("Plimsoll", output(Command::new(&bench.programs.plimsoll).arg("--version"))?));
    }
    if bench.has(Contender::Debezium) {
        rows.push((
            "Debezium",
            format!("{}, embedded", version(bench, Contender::Debezium, "debezium-embedded-")?),
        ));
    }
    if bench.has(Contender::Flink) {
        let connector = version(bench, Contender::Flink, "flink-connector-mysql-cdc-")?;
        rows.push((
            "Flink CDC",
            format!("{connector} on Flink {}", version(bench, Contender::Flink, "flink-runtime-")?),
        ));
    }
    if Contender::PEERS.into_iter().any(|peer| bench.has(peer)) {
        let java = output(Command::new(&bench.programs.java).arg("--version"))?;
        rows.push(("Java", java.lines().next().unwrap_or_default().to_owned()));
    }
    rows.push(("Runs", format!("{}, each checked for every row; figures are medians", bench.arguments.runs)));
    if bench.arguments.scenarios.contains(&Scenario::Kafka) {
        let format = &bench.arguments.kafka_format;
        let copies = bench.arguments.warming_copies;
        rows.push(("Kafka", format!("Plimsoll writes the `{format}` format, after {copies} untimed copies")));
    }
    if bench.arguments.rows != FULL_ROWS {
        rows.push((
            "Size",
            format!("{} rows, though the targets are set for {FULL_ROWS}", bench.arguments.rows),
        ));
    }
    Ok(rows.into_iter().map(|(name, value)| [name.to_owned(), value]).collect())
}

fn output(command: &mut Command) -> Result<String> {
    let output =
        command.output().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// From the name of a library that the peer runs with.
fn version(bench: &Bench, peer: Contender, prefix: &str) -> Result<String> {
    let mut versions = Vec::new();
    for entry in fs::read_dir(bench.programs.peers.join(peer.word()).join("target/lib"))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        versions
            .extend(name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(".jar")).map(String::from));
    }
    match <[String; 1]>::try_from(versions) {
        Ok([version]) => Ok(version),
        Err(_) => {
            Err(format!("expected one {prefix}*.jar: remove {}'s target folder and build again", peer.word())
                .into())
        }
    }
}
