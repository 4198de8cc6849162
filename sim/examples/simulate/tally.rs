//! The record of an endless campaign: a line for each block of seeds, so that the files of several machines can be joined.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A run of consecutive seeds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Block {
    pub(crate) format: u32,
    /// The code that it ran. Seeds change their meaning with that.
    pub(crate) revision: String,
    pub(crate) from: u64,
    pub(crate) seeds: u64,
    pub(crate) failed: Vec<u64>,
    /// In how many runs each rare situation came about.
    pub(crate) reached: BTreeMap<String, u64>,
}

pub(crate) const FORMAT: u32 = 1;

#[derive(Default)]
struct Sum {
    /// Where each block begins. One that is in several files counts once.
    blocks: BTreeSet<u64>,
    seeds: u64,
    failed: Vec<u64>,
    reached: BTreeMap<String, u64>,
}

impl Block {
    pub(crate) fn append_to(&self, path: &Path) -> Result<(), String> {
        let line = ron::to_string(self).expect("it is plain data") + "\n";
        let append = || {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())
        };
        append().map_err(|error| format!("cannot add to the tally {}: {error}", path.display()))
    }
}

/// Prints the totals of each revision, and returns whether no seed has failed.
pub(crate) fn print_sum(paths: &[PathBuf]) -> Result<bool, String> {
    let mut sums = BTreeMap::<String, Sum>::new();
    for path in paths {
        let unreadable =
            |why: &dyn std::fmt::Display| format!("cannot read the tally {}: {why}", path.display());
        let text = std::fs::read_to_string(path).map_err(|error| unreadable(&error))?;
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let block: Block =
                ron::from_str(line).map_err(|why| unreadable(&format_args!("in line {number}, {why}")))?;
            if block.format != FORMAT {
                return Err(unreadable(&format_args!(
                    "line {number} has format {}, not {FORMAT}",
                    block.format
                )));
            }
            let sum = sums.entry(block.revision).or_default();
            if sum.blocks.insert(block.from) {
                sum.seeds += block.seeds;
                sum.failed.extend(block.failed);
                block
                    .reached
                    .into_iter()
                    .for_each(|(name, runs)| *sum.reached.entry(name).or_default() += runs);
            }
        }
    }
    for (revision, Sum { seeds, failed, reached, .. }) in &sums {
        println!("{revision}: {seeds} seeds, {} failed", failed.len());
        failed.iter().for_each(|seed| println!("  failed: seed {seed}"));
        if let Some((name, runs)) = reached.iter().min_by_key(|(_, runs)| **runs) {
            println!("  rarest: {name}, in {runs} runs");
        }
    }
    Ok(sums.values().all(|sum| sum.failed.is_empty()))
}
