//! Sinks that have the rules of a cluster.

#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use plimsoll_engine::source::Origin;
use plimsoll_engine::{Run, Sink};
use plimsoll_kit::{Destination, Target};
use plimsoll_mysql_sink::{MySql, Options};
use plimsoll_tests::{PASSWORD, Server};

use crate::support::{assert_same_tables, job_between, run, server, start, url};

#[test]
fn check_names_the_tables_that_lack_a_key_which_the_sink_requires() {
    run("CREATE DATABASE keyed; USE keyed; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); \
         CREATE TABLE bag (n INT); CREATE TABLE uniq (n INT NOT NULL UNIQUE)");
    let group = [
        "--plugin-load-add=group_replication.so",
        "--group-replication-group-name=aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa",
        "--group-replication-start-on-boot=OFF",
    ];
    let sink = start(if server().is_mariadb { &["--innodb-force-primary-key"] } else { &group });
    let job = job_between(server(), &sink, "keyed.*", "");
    let refused = || {
        let found = job.run("check", &[]).stdout;
        let is_named = |table: &&str| {
            found.contains(&format!("keyed.{table} has no primary key, and the sink requires"))
        };
        Vec::from_iter(["t", "bag", "uniq"].into_iter().filter(is_named))
    };
    assert_eq!(refused(), ["bag"]);
    if !sink.is_mariadb && !sink.is_mysql_5() {
        sink.run("SET GLOBAL sql_require_primary_key = ON");
        assert_eq!(refused(), ["bag", "uniq"]);
        run("DROP TABLE keyed.uniq");
    }
    // The sink's own tables have keys.
    run("DROP TABLE keyed.bag");
    job.sync().ok();
    assert_same_tables((server(), "keyed"), (&sink, "keyed"));
}

/// Stands in front of a server, and refuses named locks as Percona XtraDB Cluster does by default. Returns its URL.
fn without_named_locks(server: &Server) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
    let url = format!("mysql://sink:{PASSWORD}@{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || {
                drop(hide_tls(&mut from, &mut to).and_then(|()| io::copy(&mut from, &mut to)));
                drop(to.shutdown(Shutdown::Both));
            });
            thread::spawn(move || {
                while screen(&client, &server).is_ok() {}
                drop(server.shutdown(Shutdown::Both));
            });
        }
    });
    url
}

fn read_packet(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; 4];
    from.read_exact(&mut packet)?;
    packet.resize(4 + u32::from_le_bytes([packet[0], packet[1], packet[2], 0]) as usize, 0);
    from.read_exact(&mut packet[4..]).map(|()| packet)
}

/// Passes the server's greeting on without its offer of TLS, so that queries can be read.
fn hide_tls(server: &mut TcpStream, client: &mut TcpStream) -> io::Result<()> {
    let mut greeting = read_packet(server)?;
    let version_end = 5 + greeting[5..].iter().position(|byte| *byte == 0).unwrap();
    greeting[version_end + 15] &= !0x08;
    client.write_all(&greeting)
}

fn screen(mut client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
    let packet = read_packet(client)?;
    if !packet.windows(6).any(|bytes| bytes == b"_LOCK(") {
        return server.write_all(&packet);
    }
    let error = b"\xff\x51\x04#HY000Percona-XtraDB-Cluster prohibits use of GET_LOCK with pxc_strict_mode = ENFORCING";
    client.write_all(&[&[error.len() as u8, 0, 0, 1], &error[..]].concat())
}

#[test]
fn a_sink_with_no_named_locks_is_followed_and_its_older_runs_are_ended() {
    run(
        "CREATE DATABASE galera; USE galera; CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)",
    );
    let (job, proxy) = (crate::support::job("galera"), without_named_locks(server()));
    job.edit(
        &format!("url = '{}'", url(server())),
        &format!("url = '{proxy}'\nstate_database = 'galera_state'"),
    );
    job.run("check", &[]).ok();
    for change in ["DO 0", "ALTER TABLE t ADD m INT DEFAULT 2", "ALTER TABLE t MODIFY n TEXT"] {
        run(&format!("USE galera; {change}"));
        crate::support::assert_follows(&job, "galera");
    }

    let mut options = Options::default();
    options.state_database = "galera_state".into();
    let destination = MySql::new(Target::new(proxy), options).unwrap();
    let ids = || {
        let sql = "SELECT SUBSTRING_INDEX(SUBSTRING_INDEX(name, ' ', 2), ' ', -1) FROM galera_state.locks \
            WHERE name LIKE '00000000000000ff %'";
        server().connect().query::<String>(sql)
    };
    let alive = |ids: &[String]| {
        crate::support::count(&format!("information_schema.processlist WHERE id IN ({})", ids.join(",")))
    };
    let (runtime, mut old, mut new) =
        (tokio::runtime::Runtime::new().unwrap(), destination.sink(), destination.sink());
    runtime.block_on(old.open(&Run::new(255, 1, Origin::default()))).unwrap();
    let first = ids();
    assert_eq!(alive(&first), 3);
    runtime.block_on(new.open(&Run::new(255, 2, Origin::default()))).unwrap();
    assert_eq!((alive(&first), ids().len(), alive(&ids())), (0, 3, 3));
}
