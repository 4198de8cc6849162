//! The process in which the jobs and their relay run, and what happens to its disk.
//!
//! The relay's files are real. It syncs none of them and calls the file system only from its own tasks, so a run stays
//! deterministic, and a power cut is whatever can be done to them while the process is down.

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::try_join_all;
use plimsoll_engine::ErrorKind;
use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::time::sleep;

use super::job::{self, Job};
use super::oracle::Verdict;
use super::world::{State, Trouble, World};
use crate::Relays;

/// The folder of a relay that no job uses, and one that is no relay's.
const UNUSED_LOG: &str = "0123456789abcdef";
const OTHER_FOLDER: &str = "other";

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
            Err(why) = watch(world, &relays, folder, max_bytes) => return Err(why),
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

/// Looks at the relay's status as a server's pages do, may sweep as it does, and breaks and repairs the disk.
async fn watch(world: &World, relays: &Relays, folder: &Path, max_bytes: u64) -> Verdict<Infallible> {
    let sweeps = world.chance(0.3);
    for name in [UNUSED_LOG, OTHER_FOLDER] {
        fs::create_dir_all(folder.join(name)).unwrap();
    }
    let mut swept = 0;
    loop {
        sleep(Duration::from_millis(700)).await;
        let mut in_use = vec![folder.join(OTHER_FOLDER)];
        for status in relays.status() {
            if status.is_connected {
                check_size(folder, status.size_bytes, max_bytes)?;
            }
            if status.error.is_some_and(|error| error.kind() == ErrorKind::State) {
                world.state().reach("a relay cannot use its disk");
            }
            let log = folder.join(status.folder);
            // Permissions do not stop root, but nobody can open a folder as a file.
            let lock = log.join("lock");
            if world.strikes(Trouble::BadDisk, 0.1) && fs::remove_file(&lock).is_ok() {
                world.state().say("the disk breaks");
                fs::create_dir(lock).unwrap();
            } else if world.chance(0.03) && fs::remove_dir(lock).is_ok() {
                world.state().say("the disk is repaired");
            }
            in_use.extend(log.exists().then_some(log));
        }
        if sweeps {
            relays.sweep();
            swept += 1;
        }
        if !in_use.iter().all(|path| path.exists()) || folder.join(UNUSED_LOG).exists() != (swept < 2) {
            return Err(format!(
                "sweep {swept} has not removed just the logs that were unused at the one before"
            ));
        }
    }
}

/// The files of a relay that is connected take no more than it says, and unless there is just one, no more than its limit.
fn check_size(folder: &Path, said_bytes: u64, max_bytes: u64) -> Verdict {
    let segments = segments(folder);
    let size_bytes: u64 = segments.iter().map(|segment| fs::metadata(segment).unwrap().len()).sum();
    match size_bytes > said_bytes || size_bytes > max_bytes && segments.len() > 1 {
        true => {
            Err(format!("the relay takes {size_bytes} bytes, says {said_bytes}, and may take {max_bytes}"))
        }
        false => Ok(()),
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
