//! `plimsoll park`, on the sinks that need no server.

use plimsoll_tests::support::{both, create, kill, wait_for_state};
use plimsoll_tests::{Server, assert_same_rows};
use rustix::process::Signal;

#[test]
fn a_parked_table_waits_through_ddl_and_crashes_while_the_others_flow() {
    let server = Server::shared();
    for (round, database) in ["parked_a", "parked_b"].into_iter().enumerate() {
        create(server, database, 5);
        server.run(&format!("USE {database}; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t"));
        let job = &both(server, database, 2)[round];
        let table = format!("{database}.u");
        let states = || [0, 1].map(|index| job.status()["tables"][index]["state"].clone());
        let mut running = job.start("sync", &[]);
        wait_for_state(&mut running, job, "following");
        let old = server.rows(database, "u");
        job.run("park", &["nowhere.u"]).fails(2, &["no table named nowhere.u"]);
        job.run("park", &[&table]).ok();
        running.wait_until("it is parked", |_| states() == ["live", "suspended"]);
        kill(running);

        server.run(&format!(
            "USE {database}; UPDATE t SET n = 0; ALTER TABLE u MODIFY n TEXT; UPDATE u SET n = 'x'"
        ));
        job.sync().ok();
        assert_eq!(states(), ["live", "suspended"]);
        assert!(job.run("status", &[]).ok().contains("suspended until it is resynced"));
        if !job.has_changelog() {
            assert_same_rows("t", &job.export(&format!("{database}.t")), &server.rows(database, "t"));
            assert_same_rows("the old rows", &job.export(&table), &old);
        }
        // What is suspended is not vouched for.
        let verified = job.run("verify", &[]);
        assert!(verified.code != Some(0) && (verified.stdout + &verified.stderr).contains("it is parked"));

        let mut running = job.start("sync", &[]);
        job.run("resync", &[&table]).ok();
        running
            .wait_until("it is back", |_| job.status()["resync"].is_null() && states() == ["live", "live"]);
        running.signal(Signal::TERM);
        running.wait().ok();
        job.assert_equals(server, database);
    }
}
