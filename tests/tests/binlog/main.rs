//! Each way in which a server can log a change ends exact, or stops the job and says why.

mod compressed;
mod events;
mod json;
mod marks;
mod xa;

use plimsoll_tests::Server;

/// The type and the end of each event in the server's newest file.
fn events(server: &Server) -> (String, Vec<(String, u64)>) {
    let logs = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS");
    let file: String = logs.last().unwrap().get(0).unwrap();
    let rows = server.connect().query::<mysql_async::Row>(&format!("SHOW BINLOG EVENTS IN '{file}'"));
    (file, rows.iter().map(|row| (row.get("Event_type").unwrap(), row.get("End_log_pos").unwrap())).collect())
}

fn is_mysql_8(server: &Server) -> bool {
    !server.is_mariadb && !server.is_mysql_5()
}
