//! A server that goes down, fills up, or comes back with less.

use plimsoll_tests::RedisServer;

use crate::support::{Wanted, ask, job, leftovers, source, tell};

#[test]
fn a_server_that_lost_its_latest_batches_is_filled_again() {
    let mut redis = RedisServer::start(&[]);
    let server = source(
        "lost",
        "CREATE TABLE a (id INT PRIMARY KEY, n INT); INSERT INTO a VALUES (1,1), (2,2); \
         CREATE TABLE gone LIKE a; INSERT INTO gone SELECT * FROM a",
    );
    let job = job("lost", &redis, "");
    job.sync().ok();
    tell(&redis, "SAVE");
    for sql in ["DELETE FROM a WHERE id = 1", "DROP TABLE gone", "INSERT INTO a VALUES (3,3)"] {
        server.run(&format!("USE lost; {sql}"));
        job.sync().ok();
    }
    let (mut running, wanted) = (job.start("sync", &[]), Wanted::default().hashes("lost.a", "lost:a:{id}"));
    running.wait_until("its start", |running| running.said().contains("resuming after"));
    redis.kill();
    running.wait_until("a retry", |running| running.said().contains("cannot reach Redis"));
    redis.launch();
    running.wait_until("a new copy", |_| wanted.is_in(&redis));
    assert!(running.said().contains("lacks the job's latest batches"), "{}", running.said());
    assert_eq!((ask::<u64>(&redis, "HLEN _plimsoll:tables"), leftovers(&redis)), (1, Vec::new()));
}

#[test]
fn a_full_server_is_waited_for() {
    let redis = RedisServer::start(&["--maxmemory", "4mb"]);
    let server = source("brim", "CREATE TABLE t (id INT PRIMARY KEY, note TEXT)");
    let job = job("brim", &redis, "step_keys = 50");
    job.sync().ok();
    let rows = Vec::from_iter((0..2000).map(|id| format!("({id}, REPEAT('n', 4000))")));
    server.run(&format!("INSERT INTO brim.t VALUES {}", rows.join(",")));
    let mut running = job.start("sync", &["--until-caught-up"]);
    running.wait_until("a retry", |running| running.said().contains("OOM"));
    assert_eq!(ask::<Vec<String>>(&redis, "KEYS brim:*"), [""; 0]);
    tell(&redis, "CONFIG SET maxmemory 1gb");
    running.wait().ok();
    Wanted::default().hashes("brim.t", "brim:t:{id}").assert_in(&redis);
}

#[test]
fn eviction_that_is_turned_on_later_stops_the_job_and_costs_no_row() {
    let redis = RedisServer::start(&["--maxmemory", "1gb"]);
    source("evict", "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let job = job("evict", &redis, "");
    let mut running = job.start("sync", &[]);
    running.wait_until("the copy", |_| ask(&redis, "EXISTS evict:t:1"));
    tell(&redis, "CONFIG SET maxmemory-policy allkeys-lru");
    running.wait().fails(1, &["allkeys-lru", "noeviction"]);
    // As an eviction would, before the policy is put right.
    tell(&redis, "DEL evict:t:1");
    tell(&redis, "CONFIG SET maxmemory-policy noeviction");
    job.sync().ok();
    Wanted::default().hashes("evict.t", "evict:t:{id}").assert_in(&redis);
}

#[test]
fn a_backup_from_before_a_new_copy_is_not_taken_for_a_later_batch() {
    let mut redis = RedisServer::start(&[]);
    let server = source("twice", "CREATE TABLE t (id INT PRIMARY KEY)");
    let job = job("twice", &redis, "");
    for id in 0..8 {
        server.run(&format!("REPLACE INTO twice.t VALUES ({id}); DELETE FROM twice.t WHERE id < {id}"));
        job.sync().ok();
        if id == 4 {
            tell(&redis, "SAVE");
        }
    }
    for _ in 0..2 {
        redis.kill();
        redis.launch();
        job.sync().ok();
        Wanted::default().hashes("twice.t", "twice:t:{id}").assert_in(&redis);
    }
}

#[test]
fn verify_does_not_judge_half_a_batch() {
    let redis = RedisServer::start(&[]);
    let server = source("half", "CREATE TABLE t (id INT PRIMARY KEY)");
    let job = job("half", &redis, "");
    job.sync().ok();
    server.run("INSERT INTO half.t VALUES (1), (2), (3)");
    // Only the first key is looked at beforehand.
    tell(&redis, "ACL SETUSER default resetkeys ~_plimsoll:* ~half:t:1 %R~*");
    job.sync().fails(1, &["allow the user"]);
    job.run("verify", &[]).fails(1, &["in the middle of a batch"]);
    tell(&redis, "ACL SETUSER default resetkeys allkeys");
    job.sync().ok();
    Wanted::default().hashes("half.t", "half:t:{id}").assert_in(&redis);
}
