//! Servers that die, lose data or are replaced, connections that break, and jobs that take over from another tool.

mod failover;
mod far;
mod power_cuts;
mod server;
mod stalls;
mod start;

use plimsoll_tests::Server;

/// A server that gives every transaction a GTID, and logs what it replicates.
fn with_gtids(flags: &[&str]) -> Server {
    let fixed = ["--loose-gtid-mode=ON", "--loose-enforce-gtid-consistency=ON", "--loose-log-slave-updates"];
    Server::start(&[&fixed, flags].concat())
}

fn executed(server: &Server) -> String {
    let variable = if server.is_mariadb { "gtid_binlog_pos" } else { "gtid_executed" };
    server.connect().query::<String>(&format!("SELECT @@global.{variable}")).remove(0).replace('\n', "")
}

/// The binlog's newest file, and its size.
fn end(server: &Server) -> (String, u64) {
    let logs = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS");
    logs.last().map(|log| (log.get(0).unwrap(), log.get(1).unwrap())).unwrap()
}

/// Statements after which the session's next transaction leaves a gap in the GTIDs, or begins a new series of them.
fn odd_gtids(server: &Server) -> Vec<&'static str> {
    if server.is_mariadb {
        return vec![
            "SET gtid_domain_id = 5",
            "SET gtid_domain_id = 5, gtid_seq_no = 90",
            "SET server_id = 77",
        ];
    }
    let mut odd = vec![
        "SET gtid_next = 'aaaaaaaa-0000-0000-0000-000000000000:5'",
        "SET gtid_next = 'aaaaaaaa-0000-0000-0000-000000000000:2'",
    ];
    if server.connect().query::<u8>("SELECT 0 /*!80300 + 1 */") == [1] {
        odd.extend([
            "SET gtid_next = 'AUTOMATIC:Tag'",
            "SET gtid_next = 'aaaaaaaa-0000-0000-0000-000000000000:x:9'",
        ]);
    }
    odd
}
