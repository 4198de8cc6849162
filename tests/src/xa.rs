//! Leaves an XA transaction prepared, for any connection to end.

use crate::{Server, wait_for};

/// Prepares `change` under the id `xid`, and waits until the server has closed that connection.
pub fn prepare(server: &Server, xid: &str, change: &str) {
    let mut connection = server.connect();
    let id = connection.query::<u64>("SELECT CONNECTION_ID()")[0];
    connection.run(&format!("XA START {xid}; {change}; XA END {xid}; XA PREPARE {xid}"));
    drop(connection);
    // While MySQL 5.7 is closing the connection, it logs another's XA COMMIT but leaves the transaction prepared.
    let mut watcher = server.connect();
    let sql = format!("SELECT id FROM information_schema.processlist WHERE id = {id}");
    wait_for("the connection to be closed", || watcher.query::<u64>(&sql).is_empty().then_some(()));
}
