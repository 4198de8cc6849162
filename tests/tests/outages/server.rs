//! One server that is cut off, killed, or purges what a job needs.

use plimsoll_tests::proxy::{Fault, assert_survives};
use plimsoll_tests::support::{
    assert_catches_up, copied, create, purge, tables_with, wait_for_line, wait_for_state,
};
use plimsoll_tests::{Job, Server};

use crate::{stalls, with_gtids};

/// These share a server, since one is slow to start.
#[test]
fn what_befalls_one_server() {
    let mut server = with_gtids(&["--sync-binlog=1"]);
    assert_survives(&server, "cut", Fault::Cut, "trying again");
    two_jobs_outlive_a_kill(&mut server);
    a_purge_stops_the_job_until_a_resync(&server);
    stalls::a_stalled_sink_loses_nothing(&server);
}

fn two_jobs_outlive_a_kill(server: &mut Server) {
    create(server, "killed", 5);
    let jobs = [(); 2].map(|()| Job::jsonl(&server.url(), "killed", 2));
    let mut running = jobs.each_ref().map(|job| job.start("sync", &[]));
    server.run("UPDATE killed.t SET note = 'side by side'");
    for (running, job) in running.iter_mut().zip(&jobs) {
        wait_for_line(running, job, "side by side");
        wait_for_state(running, job, "following");
    }
    running
        .iter()
        .for_each(|running| assert!(!running.said().contains("trying again"), "{}", running.said()));
    server.run("UPDATE killed.t SET n = n + 1");
    server.kill();
    server.launch();
    server.run("UPDATE killed.t SET n = n * 2; INSERT INTO killed.t VALUES (9, 0, 'the last')");
    for (mut running, job) in running.into_iter().zip(&jobs) {
        wait_for_line(&mut running, job, "the last");
        drop(running);
        assert_catches_up(job, server, "killed");
        assert_eq!(job.changelog().ops["read"], 5);
    }
}

fn a_purge_stops_the_job_until_a_resync(server: &Server) {
    let job = copied(server, "purged");
    server.run("DELETE FROM purged.t WHERE id = 1");
    purge(server);
    let before = job.output();
    job.sync().fails(1, &["purged", "plimsoll resync"]);
    assert_eq!(job.output(), before);
    job.run("resync", &[]).ok();
    assert_catches_up(&job, server, "purged");
    assert_eq!(tables_with(&job, "truncate"), ["purged.t"]);
}
