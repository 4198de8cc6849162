//! Jobs that move from a primary to its replica, whose binlog has another name and other positions.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use plimsoll_tests::proxy::Proxy;
use plimsoll_tests::support::{assert_catches_up, copied, create, purge, tables_with, wait_for_line};
use plimsoll_tests::xa::prepare;
use plimsoll_tests::{Job, PASSWORD, Server, Service, wait_for};

use crate::{end, executed, odd_gtids, with_gtids};

struct Pair {
    primary: Server,
    replica: Server,
    /// Whether the servers know only the words MASTER and SLAVE.
    is_old: bool,
}

impl Pair {
    fn start(replica_log: &str) -> Self {
        let (primary, replica) = thread::scope(|scope| {
            let replica =
                scope.spawn(|| with_gtids(&["--server-id=12", &format!("--log-bin={replica_log}")]));
            (with_gtids(&["--server-id=11"]), replica.join().unwrap())
        });
        let is_old = primary.is_mariadb || primary.is_mysql_5();
        for server in [&primary, &replica] {
            let is_newest =
                !server.is_mariadb && server.connect().query::<u8>("SELECT 0 /*!80200 + 1 */") == [1];
            server.run(if is_newest { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" });
        }
        let (source, how) = match (primary.is_mariadb, is_old) {
            (true, _) => ("MASTER", "MASTER_USE_GTID = slave_pos"),
            (false, true) => ("MASTER", "MASTER_AUTO_POSITION = 1"),
            (false, false) => ("REPLICATION SOURCE", "SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1"),
        };
        let to = format!(
            "@_HOST = '127.0.0.1', @_PORT = {}, @_USER = 'cdc', @_PASSWORD = '{PASSWORD}'",
            primary.port
        );
        replica.run(&format!(
            "CHANGE {source} TO {}, {how}",
            to.replace('@', if is_old { "MASTER" } else { "SOURCE" })
        ));
        let pair = Self { primary, replica, is_old };
        pair.primary.run("CREATE DATABASE beat; CREATE TABLE beat.t (id SERIAL)");
        pair.replication("START");
        pair.wait_for_replica();
        pair
    }

    fn replication(&self, verb: &str) {
        self.replica.run(&format!("{verb} {}", if self.is_old { "SLAVE" } else { "REPLICA" }));
    }

    fn wait_for_replica(&self) {
        self.primary.run("INSERT INTO beat.t VALUES ()");
        let function =
            if self.primary.is_mariadb { "MASTER_GTID_WAIT" } else { "WAIT_FOR_EXECUTED_GTID_SET" };
        let reached = executed(&self.primary);
        assert_eq!(self.replica.connect().query::<i8>(&format!("SELECT {function}('{reached}', 150)")), [0]);
    }

    fn move_over(&self, job: &Job) {
        job.edit(&self.primary.url(), &self.replica.url());
    }
}

#[test]
fn a_job_moves_to_a_replica_exactly_or_not_at_all() {
    let mut pair = Pair::start("other");
    let forgotten = copied(&pair.primary, "forgotten");
    a_lagging_replica_is_refused_until_it_has_caught_up(&pair);
    a_replicas_own_earlier_change_has_the_tables_read_again(&pair);
    a_failover_under_writes_delivers_each_change_once(&mut pair);

    purge(&pair.replica);
    pair.move_over(&forgotten);
    forgotten.sync().fails(1, &["another server", "has purged the transaction", "plimsoll resync"]);
    forgotten.run("resync", &[]).ok();
    assert_catches_up(&forgotten, &pair.replica, "forgotten");
    if !pair.replica.is_mariadb {
        a_transaction_with_no_gtid_ties_the_job_to_its_server(&mut pair);
    }
}

/// Their files have one name too, and as a rule were begun in the same second.
#[test]
fn a_job_moves_between_nodes_with_one_server_id() {
    let pair = Pair::start("binlog");
    let service = Service::start(&[]);
    let primary = &pair.primary;
    let replica = &pair.replica;
    let proxy = Proxy::to(&pair.primary);
    // Their positions differ from here on.
    replica.run("SET @n = 1 /*M! , gtid_domain_id = 9 */; CREATE DATABASE own");
    let busy = copied(primary, "busy");
    let sink = "[sink]\nkind = 'jsonl'\npath = 'changes.jsonl'\n";
    service.put("served", &Service::config(&proxy.url(), "busy", sink));
    service.wait_until_exact("served", primary, "busy");
    // This one never streams a transaction.
    primary.run("CREATE DATABASE idle; CREATE TABLE idle.t (id INT PRIMARY KEY); FLUSH BINARY LOGS");
    let idle = Job::jsonl(&primary.url(), "idle", 2);
    idle.sync().ok();
    primary.run("UPDATE busy.t SET n = n + 1; UPDATE busy.t SET note = REPEAT('x', 5000)");
    busy.sync().ok();
    service.wait_until_exact("served", primary, "busy");
    proxy.lead_to(None);
    primary.run("DELETE FROM busy.t WHERE id = 1; INSERT INTO idle.t VALUES (1)");
    let ahead = copied(primary, "ahead");
    pair.wait_for_replica();
    pair.replication("STOP");
    primary.run("UPDATE ahead.t SET n = 70");
    ahead.sync().ok();

    replica.run("SET GLOBAL server_id = 11");
    replica.run("UPDATE ahead.t SET n = 80; UPDATE busy.t SET note = 'promoted'");
    proxy.lead_to(Some(replica));
    for (job, database) in [(&busy, "busy"), (&idle, "idle")] {
        pair.move_over(job);
        assert_catches_up(job, replica, database);
        assert_eq!(tables_with(job, "truncate"), [""; 0]);
    }
    let served = || std::fs::read_to_string(service.path("jobs/served/changes.jsonl")).unwrap();
    service.wait_for_job("served", |_| {
        served().rsplit_once("promoted").is_some_and(|(_, rest)| rest.contains("commit"))
    });
    service.wait_until_exact("served", replica, "busy");
    assert_eq!(service.job("served")["copied_rows"], 5);

    // On MariaDB the two updates have one GTID.
    pair.move_over(&ahead);
    let before = ahead.output();
    let why = if replica.is_mariadb { "to another transaction" } else { "lacks the transaction" };
    ahead.sync().fails(1, &["another server", why, "plimsoll resync"]);
    assert_eq!(ahead.output(), before);

    // A server that comes back at another address is no other node.
    let mut moved = pair.primary;
    let job = ahead;
    job.edit(&pair.replica.url(), &moved.url());
    let url = moved.url();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    if moved.is_mariadb {
        // A domain that is to be forgotten, and a last GTID with a low number.
        moved.run("SET gtid_domain_id = 4; UPDATE ahead.t SET n = 81");
        moved.run("SET server_id = 5, gtid_seq_no = 2; UPDATE ahead.t SET n = 82");
    }
    moved.run("FLUSH BINARY LOGS");
    job.sync().ok();
    // Its last transaction is then gone, and only the file can vouch for the server.
    let (file, _) = end(&moved);
    wait_for("the purge", || {
        moved.run(&format!("PURGE BINARY LOGS TO '{file}'"));
        (moved.connect().query::<mysql_async::Row>("SHOW BINARY LOGS").len() == 1).then_some(())
    });
    if moved.is_mariadb {
        moved.run("FLUSH BINARY LOGS DELETE_DOMAIN_ID = (4)");
        job.sync().ok();
    }
    moved.restart_with(&[&format!("--port={port}")]);
    moved.port = port;
    job.edit(&url, &moved.url());
    moved.run("UPDATE ahead.t SET n = 90");
    assert_catches_up(&job, &moved, "ahead");
}

fn a_lagging_replica_is_refused_until_it_has_caught_up(pair: &Pair) {
    let job = copied(&pair.primary, "lagging");
    pair.wait_for_replica();
    pair.replication("STOP");
    for odd in odd_gtids(&pair.primary) {
        pair.primary.run(&format!("{odd}; UPDATE lagging.t SET n = n + 1"));
    }
    job.sync().ok();
    pair.move_over(&job);
    let before = job.output();
    job.sync().fails(1, &["another server", "lacks the transaction", "plimsoll resync"]);
    assert_eq!(job.output(), before);
    pair.replication("START");
    pair.primary.run("DELETE FROM lagging.t WHERE id = 1");
    pair.wait_for_replica();
    assert_catches_up(&job, &pair.replica, "lagging");
    assert_eq!(job.changelog().ops["read"], 5);
}

/// The primary's later change has overwritten it, so it must not be delivered after that.
fn a_replicas_own_earlier_change_has_the_tables_read_again(pair: &Pair) {
    let job = copied(&pair.primary, "errant");
    pair.wait_for_replica();
    pair.replica.run("UPDATE errant.t SET n = 70");
    pair.primary.run("UPDATE errant.t SET n = 80 WHERE id = 1");
    job.sync().ok();
    pair.wait_for_replica();
    pair.move_over(&job);
    assert_catches_up(&job, &pair.replica, "errant");
    assert_eq!(tables_with(&job, "truncate"), [""; 0]);
}

/// The replica's own transaction lies before all of these, so each job passes over what it has, one by one.
fn a_failover_under_writes_delivers_each_change_once(pair: &mut Pair) {
    create(&pair.primary, "shop", 200);
    pair.wait_for_replica();
    let proxy = Proxy::to(&pair.primary);
    let jobs = [proxy.url(), pair.replica.url(), pair.primary.url()].map(|url| Job::jsonl(&url, "shop", 10));
    let [moving, on_replica, copying] = &jobs;
    copying.edit("chunk_rows", "rows_per_second = 20\nchunk_rows");
    let done = AtomicBool::new(false);
    let writes = AtomicUsize::new(0);
    let write_until_done = |server: &Server, during: &mut dyn FnMut()| {
        done.store(false, Relaxed);
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let mut connection = server.connect();
                // The limit ends the writer also when a check fails.
                while !done.load(Relaxed) && writes.load(Relaxed) < 20_000 {
                    let step = writes.fetch_add(1, Relaxed);
                    connection.run(&format!(
                        "BEGIN; UPDATE shop.t SET n = n + 1 WHERE id = {}; \
                         INSERT INTO shop.t VALUES ({}, 0, 'write {step};'); COMMIT; DO SLEEP(0.005)",
                        2 + step * 7 % 199,
                        1000 + step
                    ));
                }
            });
            during();
            done.store(true, Relaxed);
            writer.join().unwrap();
        });
    };
    let mut running = Vec::new();
    write_until_done(&pair.primary, &mut || {
        running.extend(jobs.iter().map(|job| job.start("sync", &[])));
        wait_for_line(&mut running[2], copying, "\"read\"");
        running.pop();
        prepare(&pair.primary, "'x'", "UPDATE shop.t SET n = 777 WHERE id = 1");
        pair.primary.run("FLUSH BINARY LOGS");
        wait_for_line(&mut running[0], moving, &format!("write {};", writes.load(Relaxed) + 5));
        proxy.lead_to(None);
        let wanted = writes.load(Relaxed) + 10;
        wait_for("writes that the job lacks", || (writes.load(Relaxed) > wanted).then_some(()));
    });
    pair.wait_for_replica();
    pair.replication("STOP");
    pair.primary.kill();
    write_until_done(&pair.replica, &mut || {
        proxy.lead_to(Some(&pair.replica));
        wait_for_line(&mut running[0], moving, &format!("write {};", writes.load(Relaxed) + 5));
        pair.replica.run("XA COMMIT 'x'");
    });
    drop(running);
    pair.move_over(copying);
    copying.edit("rows_per_second = 20\n", "");
    for job in [moving, on_replica, copying] {
        assert_catches_up(job, &pair.replica, "shop");
        assert_eq!(tables_with(job, "truncate"), [""; 0]);
        assert!(String::from_utf8(job.output()).unwrap().contains("\"position\":\"other.0"));
    }
}

fn a_transaction_with_no_gtid_ties_the_job_to_its_server(pair: &mut Pair) {
    let job = copied(&pair.replica, "anonymous");
    pair.replica.run(
        "SET GLOBAL gtid_mode = ON_PERMISSIVE; SET gtid_next = ANONYMOUS; UPDATE anonymous.t SET n = 0; \
         SET gtid_next = AUTOMATIC",
    );
    assert_catches_up(&job, &pair.replica, "anonymous");
    pair.primary.launch();
    job.edit(&pair.replica.url(), &pair.primary.url());
    job.sync().fails(1, &["another server", "without GTIDs", "plimsoll resync"]);
}
