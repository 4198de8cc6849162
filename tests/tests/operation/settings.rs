//! A server that stops logging every change whole, while a job runs or is down.

use std::thread;

use plimsoll_tests::support::{create, wait_for_state};
use plimsoll_tests::{Job, PASSWORD, Running, Server, wait_for};

/// A primary, and a server that has the same table and does not log what it replicates.
struct Pair {
    primary: Server,
    replica: Server,
    /// Whether the servers know only the words MASTER and SLAVE.
    is_old: bool,
}

impl Pair {
    fn start(flags: &[&str]) -> Self {
        let own_flags = [flags, &["--server-id=2", "--log-slave-updates=OFF", "--skip-slave-start"]].concat();
        let (primary, replica) = thread::scope(|scope| {
            let replica = scope.spawn(|| Server::start(&own_flags));
            (Server::start(flags), replica.join().unwrap())
        });
        [&primary, &replica].into_iter().for_each(|server| create(server, "shop", 5));
        Self { is_old: primary.is_mariadb || primary.is_mysql_5(), primary, replica }
    }

    fn run(&self, sql: &str) {
        let old = || {
            sql.replace("REPLICATION SOURCE", "MASTER")
                .replace("SOURCE", "MASTER")
                .replace("REPLICA", "SLAVE")
        };
        self.replica.run(&if self.is_old { old() } else { sql.to_owned() });
    }

    /// Makes it a stopped replica of what the primary logs from now on.
    fn attach(&self) {
        let logs = self.primary.connect().query::<mysql_async::Row>("SHOW BINARY LOGS");
        let (file, offset): (String, u64) =
            logs.last().map(|log| (log.get(0).unwrap(), log.get(1).unwrap())).unwrap();
        self.run(&format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'cdc', \
             SOURCE_PASSWORD = '{PASSWORD}', SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}{}",
            self.primary.port,
            if self.is_old { "" } else { ", GET_SOURCE_PUBLIC_KEY = 1" }
        ));
    }

    fn replicate_a_change(&self) {
        self.primary.run("UPDATE shop.t SET n = n + 1");
        self.run("START REPLICA");
        wait_for("the replica", || {
            (self.replica.rows("shop", "t") == self.primary.rows("shop", "t")).then_some(())
        });
    }

    fn detach(&self) {
        self.run("STOP REPLICA; RESET REPLICA ALL");
    }

    /// Fails unless the job repairs its sink, and just once.
    #[track_caller]
    fn assert_repairs(&self, job: &Job) {
        for repairs in [true, false] {
            let ended = job.sync();
            assert_eq!(
                (ended.code, ended.stderr.contains("out of its binlog")),
                (Some(0), repairs),
                "{}",
                ended.stderr
            );
            job.assert_equals(&self.replica, "shop");
        }
    }
}

fn following(job: &Job) -> Running {
    job.sync().ok();
    let mut running = job.start("sync", &[]);
    wait_for_state(&mut running, job, "following");
    running
}

#[test]
fn changes_that_are_replicated_unlogged_are_never_missed() {
    let mut pair = Pair::start(&[]);
    let job = Job::mirror(&pair.replica.url(), "shop", 2);

    // Only MySQL shows the account that a stopped replica is one.
    pair.attach();
    if !pair.replica.is_mariadb {
        job.sync().fails(1, &["is a replica", "--log-slave-updates"]);
        pair.detach();
    }
    let running = following(&job);
    pair.attach();
    pair.replicate_a_change();
    running.wait().fails(1, &["out of its binlog", "--log-slave-updates"]);
    job.sync().fails(1, &["is a replica", "--log-slave-updates"]);
    pair.detach();
    pair.assert_repairs(&job);

    // It is a replica only while the job is down.
    pair.attach();
    pair.replicate_a_change();
    pair.detach();
    pair.assert_repairs(&job);

    // Turning the logging on does not bring back what was left out.
    pair.attach();
    pair.replicate_a_change();
    pair.replica.restart_with(&["--log-slave-updates=ON"]);
    pair.assert_repairs(&job);
    pair.replicate_a_change();
    job.sync().ok();
    job.assert_equals(&pair.replica, "shop");

    pair.detach();
    for (name, wrong, right) in [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "MINIMAL", "FULL")] {
        let running = following(&job);
        pair.replica.run(&format!("SET GLOBAL {name} = {wrong}"));
        running.wait().fails(1, &[&format!("{name} is {wrong}")]);
        pair.replica.run(&format!("SET GLOBAL {name} = {right}"));
    }
}

#[test]
fn logging_that_was_off_for_a_while_is_noticed_by_gtids() {
    let mut pair = Pair::start(&["--loose-gtid-mode=ON", "--loose-enforce-gtid-consistency=ON"]);
    let job = Job::mirror(&pair.replica.url(), "shop", 2);
    pair.replica.restart_with(&["--log-slave-updates=ON"]);
    job.sync().ok();
    pair.replica.restart_with(&[]);
    pair.attach();
    pair.replicate_a_change();
    pair.detach();
    if !pair.replica.is_mariadb {
        pair.replica.restart_with(&["--log-slave-updates=ON"]);
    }
    pair.assert_repairs(&job);
}
