//! Other users of the machine cannot read what a job writes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use plimsoll_embed::{Recording, Settings};
use plimsoll_jsonl::JsonLines;
use plimsoll_storage::{RocksScratch, StateFolder};
use plimsoll_tests::support::{both, create};
use plimsoll_tests::{Job, Running, Server, built};
use rustix::fs::Mode;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// It, and all below it.
fn walk(path: &Path) -> Vec<PathBuf> {
    let below = fs::read_dir(path).into_iter().flatten().flat_map(|entry| walk(&entry.unwrap().path()));
    below.chain([path.to_owned()]).collect()
}

/// Gives the job's files the modes that a umask of 022 does.
fn open_all(job: &Job) {
    walk(&job.path("")).iter().for_each(|path| set_mode(path, if path.is_dir() { 0o755 } else { 0o644 }));
}

/// Runs a command in the job's folder, under the laxest umask.
fn run(job: &Job, words: &str) {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"umask 0 && exec "$0" {words}"#)]).arg(built("plimsoll"));
    Running::start(command.current_dir(job.path(""))).wait().ok();
}

fn sync(job: &Job) {
    run(job, "sync job.toml --until-caught-up");
}

#[track_caller]
fn assert_private(job: &Job) {
    for path in walk(&job.path("")) {
        let is_users = path == job.path("") || path == job.path("job.toml");
        assert!(is_users || mode(&path) & 0o077 == 0, "{} has mode {:o}", path.display(), mode(&path));
    }
}

#[test]
fn all_that_the_commands_write_is_private_and_so_becomes_what_was_left_open() {
    let server = Server::shared();
    create(server, "private", 5);
    for job in both(server, "private", 2) {
        for _ in ["new", "left open"] {
            sync(&job);
            run(&job, "trace job.toml --out job.trace");
            run(&job, "replay job.trace --html job.html");
            run(&job, "verify job.toml");
            run(&job, "resync job.toml");
            assert_private(&job);
            open_all(&job);
        }
    }
}

#[test]
fn what_was_shared_on_purpose_stays_shared() {
    let server = Server::shared();
    create(server, "shared", 5);
    let job = Job::jsonl(&server.url(), "shared", 2);
    let (changelog, state) = (job.path("changes.jsonl"), job.path("state"));
    sync(&job);
    open_all(&job);
    // The first is set before the folder is closed, and the others after.
    for chosen in [0o664, 0o644, 0o640] {
        set_mode(&changelog, chosen);
        sync(&job);
        assert_eq!((mode(&changelog), mode(&state)), (chosen, 0o700));
    }
    set_mode(&state, 0o750);
    sync(&job);
    assert_eq!((mode(&state), mode(&state.join("status.json")) & 0o047), (0o750, 0o040));
}

#[test]
fn a_state_folder_with_other_files_stays_open_but_its_state_does_not() {
    let server = Server::shared();
    create(server, "beside", 5);
    let job = Job::mirror(&server.url(), "beside", 2);
    job.edit("\"state\"", "\".\"");
    for _ in ["new", "left open"] {
        open_all(&job);
        sync(&job);
        assert_private(&job);
        assert_eq!((mode(&job.path("")), mode(&job.path("job.toml"))), (0o755, 0o644));
    }
}

#[test]
fn the_libraries_need_no_umask() {
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    let server = Server::shared();
    let folder = tempfile::tempdir().unwrap();
    create(server, "embedded", 5);
    let path = |name: &str| folder.path().join(name);
    ["used", "used/other", "recording"].iter().for_each(|name| fs::create_dir(path(name)).unwrap());
    let _scratch = RocksScratch::new(&path("used")).unwrap();
    let _mirror = StateFolder::lock(path("used")).unwrap().mirror().unwrap();
    let job = plimsoll_embed::Job::new(Settings::new(server.url(), ["embedded.*"]));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = StateFolder::lock(path("state")).unwrap().store().unwrap();
        let job = job.record(Recording::new(path("recording")));
        let handle = job.start(store, JsonLines::new(path("changes.jsonl"))).unwrap();
        handle.catch_up().await.unwrap();
        handle.stop().await.unwrap();
    });
    assert!(walk(&path("recording")).len() > 2);
    for file in walk(folder.path()).into_iter().filter(|path| path.is_file()) {
        let mut way = file.ancestors().take_while(|step| *step != folder.path());
        assert!(way.any(|step| mode(step) & 0o077 == 0), "every user can read {}", file.display());
    }
}
