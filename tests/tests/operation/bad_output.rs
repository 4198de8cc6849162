//! A changelog or a state folder that was tampered with, is in use, or has no room.

use std::fs;
use std::process::Command;

use plimsoll_tests::support::{
    assert_catches_up, assert_mirror_catches_up, copied, create, wait_for_line, wait_for_state,
};
use plimsoll_tests::{Changelog, Ended, Job, Running, Server, built};
use rustix::process::Signal;

#[test]
fn an_edited_changelog_is_refused_and_left_alone() {
    let server = Server::shared();
    let job = copied(server, "edited");
    server.run("UPDATE edited.t SET n = 0");
    job.sync().ok();
    server.run("DELETE FROM edited.t WHERE id = 1");
    let path = job.path("changes.jsonl");
    let whole = String::from_utf8(job.output()).unwrap();
    let but_last_batch = Changelog::committed(&whole.as_bytes()[..whole.len() - 1]).len();
    for (text, words) in [
        (whole.replace("row 1", "row one"), "was edited"),
        (whole.replace("row 1", "row 7"), "was edited"),
        (whole.replace('\n', "\r\n"), "was edited"),
        (format!("{whole}a note\n"), "was edited"),
        (whole[..but_last_batch].to_owned(), "has committed batch"),
        (whole[..whole.len() - 1].to_owned(), "has committed batch"),
        (String::new(), "removed or emptied"),
    ] {
        fs::write(&path, &text).unwrap();
        job.sync().fails(1, &[words]);
        assert_eq!(job.output(), text.as_bytes());
    }
    fs::remove_file(&path).unwrap();
    job.sync().fails(1, &["removed or emptied"]);
    fs::write(&path, &whole).unwrap();

    fs::rename(job.path("state"), job.path("aside")).unwrap();
    job.sync().fails(1, &["whose state was removed"]);
    assert_eq!(job.output(), whole.as_bytes());
    fs::remove_dir_all(job.path("state")).unwrap();
    fs::rename(job.path("aside"), job.path("state")).unwrap();
    assert_catches_up(&job, server, "edited");
}

#[test]
fn a_changelog_that_is_moved_or_cut_under_a_running_job_stops_it() {
    let server = Server::shared();
    let job = copied(server, "moved");
    let path = job.path("changes.jsonl");
    for (n, words) in [(100, "removed or replaced"), (200, "length was changed")] {
        let mut running = job.start("sync", &[]);
        server.run(&format!("UPDATE moved.t SET n = {n}"));
        wait_for_line(&mut running, &job, &format!("\"n\":{n}"));
        let whole = job.output();
        if n == 100 { fs::remove_file(&path) } else { fs::write(&path, "") }.unwrap();
        server.run("UPDATE moved.t SET n = 0");
        running.wait().fails(1, &[words, "put the file back"]);
        assert!(job.output().is_empty());
        fs::write(&path, whole).unwrap();
        assert_catches_up(&job, server, "moved");
    }
}

#[test]
fn a_foreign_file_at_the_output_path_is_left_untouched() {
    let server = Server::shared();
    create(server, "foreign_file", 5);
    let job = Job::jsonl(&server.url(), "foreign_file", 2);
    for text in [
        "my notes\n",
        "{\"op\":\"c\",\"after\":{}}\n",
        "{\"op\":\"insert\",\"id\":1}\n",
        "\0\0\0\x18ftypmp42",
    ] {
        fs::write(job.path("changes.jsonl"), text).unwrap();
        job.sync().fails(1, &["changes.jsonl", "is not a changelog", "another path"]);
        assert_eq!(job.output(), text.as_bytes());
    }
    fs::remove_file(job.path("changes.jsonl")).unwrap();
    assert_catches_up(&job, server, "foreign_file");
}

#[test]
fn a_state_folder_and_a_changelog_serve_one_job_at_a_time() {
    let server = Server::shared();
    let job = copied(server, "twice");
    let mut running = job.start("sync", &[]);
    wait_for_state(&mut running, &job, "following");
    job.sync().fails(1, &["in use by another process"]);
    assert_eq!(job.status()["state"], "following");

    let other = Job::jsonl(&server.url(), "twice", 2);
    other.edit("changes.jsonl", job.path("changes.jsonl").to_str().unwrap());
    other.sync().fails(1, &["in use by another job"]);
    running.signal(Signal::TERM);
    running.wait().ok();
    other.sync().fails(1, &["of another job"]);
    server.run("UPDATE twice.t SET n = 0");
    assert_catches_up(&job, server, "twice");
}

/// Runs the job with no file allowed past 256 KiB.
fn sync_with_little_room(job: &Job) -> Ended {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -f 512; exec "$0" sync "$1" --until-caught-up"#]);
    Running::start(command.arg(built("plimsoll")).arg(job.path("job.toml"))).wait()
}

#[test]
fn a_full_disk_loses_nothing() {
    let server = Server::shared();
    create(server, "full", 3000);
    server.run("UPDATE full.t SET note = REPEAT(SHA2(id, 256), 5)");
    let changelog = Job::jsonl(&server.url(), "full", 100);
    let mirror = Job::mirror(&server.url(), "full", 100);
    // The disk fills during the copy, then under a transaction that spills.
    for change in ["n = 0", "note = REPEAT(SHA2(id, 256), 20)"] {
        server.run(&format!("UPDATE full.t SET {change}"));
        for job in [&changelog, &mirror] {
            sync_with_little_room(job).fails(1, &["File too large", "make room"]);
            assert_eq!(job.status()["state"], "failed");
        }
        assert_eq!(Changelog::committed(&changelog.output()).len(), changelog.output().len());
        assert_catches_up(&changelog, server, "full");
        assert_mirror_catches_up(&mirror, server, "full");
    }
}
