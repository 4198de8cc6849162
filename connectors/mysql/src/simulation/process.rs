//! The process in which the jobs and their relay run, and what happens to its disk.
//!
//! The relay's files are real. It syncs none of them and calls the file system only from its own tasks, so a run stays
//! deterministic, and a power cut is whatever can be done to them while the process is down.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::try_join_all;
use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use super::job::{self, Job};
use super::oracle::Verdict;
use super::world::{State, Trouble, World};
use crate::Relays;

/// Runs until every job has caught up.
pub(super) async fn run(world: &World, folder: &Path) -> Verdict {
    let count = world.state().random.random_range(1..=3);
    let mut jobs = Vec::from_iter((0..count).map(|name| Job::new(world, name, world.chance(0.7))));
    // From a log that holds a transaction or two to one that holds them all.
    let max_bytes = 1 << world.state().random.random_range(11..18);
    loop {
        let relays = Relays::new(folder, max_bytes);
        // Otherwise the log grows only while a job runs.
        let kept =
            world.chance(0.5).then(|| relays.keep_through(job::connector(world), &job::settings()).unwrap());
        let damage = async {
            loop {
                world.wait_for(Trouble::Damage, 3).await;
                let mut state = world.state();
                if let Some(segment) = segments(folder).choose(&mut state.random) {
                    harm(&mut state, segment);
                }
            }
        };
        tokio::select! {
            biased;
            () = world.wait_for(Trouble::ProcessCrash, 6) => {}
            () = damage => {}
            verdict = try_join_all(jobs.iter_mut().map(|job| job.run(&relays))) => return verdict.map(drop),
        }
        drop(kept);
        // The tasks that were aborted end meanwhile.
        sleep(Duration::from_millis(1)).await;
        let mut state = world.state();
        state.say("the process dies");
        let harmed_share = *[0.0, 0.5, 0.9].choose(&mut state.random).unwrap();
        for (age, segment) in (1..).zip(segments(folder).iter().rev()) {
            if state.chance(harmed_share / f64::from(age)) {
                harm(&mut state, segment);
            }
        }
    }
}

/// The oldest comes first.
fn segments(folder: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut segments =
        Vec::from_iter(list(folder).flat_map(|log| list(&log)).filter(|path| path.extension().is_some()));
    segments.sort();
    segments
}

/// Loses a file, its end, or the contents of a part of it.
fn harm(state: &mut State, segment: &Path) {
    let mut bytes = fs::read(segment).unwrap();
    let start = state.random.random_range(0..=bytes.len());
    let end = state.random.random_range(start..=bytes.len());
    let name = segment.file_name().unwrap().display();
    match state.random.random_range(0..4) {
        0 => {
            state.say(format_args!("{name} is lost"));
            return fs::remove_file(segment).unwrap();
        }
        1 => {
            state.say(format_args!("{name} has zeros from {start} to {end}"));
            bytes[start..end].fill(0);
        }
        _ => {
            state.say(format_args!("{name} is cut at {start}"));
            bytes.truncate(start);
        }
    }
    fs::write(segment, bytes).unwrap();
}
