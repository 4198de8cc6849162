//! MySQL's compressed transactions, and MariaDB's compressed events. MySQL 5.7 has neither.

use std::fs;
use std::os::unix::fs::FileExt;

use plimsoll_tests::support::{assert_catches_up, copied, tables_with};
use plimsoll_tests::{Job, Server};

use crate::{events, is_mysql_8};

pub fn compressed_changes_are_followed_and_damaged_ones_stop_the_job(server: &Server) {
    let job = copied(server, "packed");
    let mut writer = server.connect();
    if server.is_mariadb {
        writer.run("SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10");
        writer.run("SET binlog_alter_two_phase = ON");
    } else if is_mysql_8(server) {
        writer.run("SET binlog_transaction_compression = ON");
    }
    writer.run(
        "USE packed; INSERT INTO t VALUES (6, 1, REPEAT('a', 60000)); UPDATE t SET note = REPEAT(id, 900); \
         ALTER TABLE t ADD COLUMN added INT DEFAULT 7; DELETE FROM t WHERE id = 2; \
         XA START 'p'; UPDATE t SET added = 8 WHERE id > 3; XA END 'p'; XA PREPARE 'p'",
    );
    // MariaDB logs this as started, and then as undone.
    server
        .connect()
        .try_run(
            "/*M! SET binlog_alter_two_phase = ON */; CREATE TABLE packed.u (id INT PRIMARY KEY, n INT); \
        INSERT INTO packed.u VALUES (1, 1), (2, 1); ALTER TABLE packed.u ADD m INT, ADD UNIQUE (n)",
        )
        .unwrap_err();
    job.sync().ok();
    writer.run("XA COMMIT 'p'");
    assert_catches_up(&job, server, "packed");
    assert_eq!(tables_with(&job, "truncate"), [""; 0]);

    // With no checksum, only the compressed form itself can show damage.
    server.run("SET GLOBAL binlog_checksum = NONE");
    writer.run("UPDATE t SET note = REPEAT(SHA2(id, 256), 100)");
    let (file, events) = events(server);
    let offset = events.iter().position(|(kind, _)| kind.contains("compressed") || kind.contains("payload"));
    assert_eq!(offset.is_some(), !server.is_mysql_5(), "{events:?}");
    if let Some(offset) = offset {
        let (start, end) = (events[offset - 1].1, events[offset].1);
        let path = server.folder.join("data").join(file);
        let whole = fs::read(&path).unwrap();
        let file = fs::File::options().write(true).open(path).unwrap();
        let magic: &[u8] = if server.is_mariadb { b"\x78\x9c" } else { b"\x28\xb5\x2f\xfd" };
        let event = &whole[start as usize..end as usize];
        let frame = start + event.windows(magic.len()).position(|bytes| bytes == magic).unwrap() as u64;
        // The frame's first byte, and one of a length that comes before it.
        for offset in [frame, if server.is_mariadb { frame - 1 } else { start + 19 + 6 }] {
            assert_stops_while_damaged(&job, &file, offset, whole[offset as usize], server);
        }
    }
    assert_catches_up(&job, server, "packed");
    server.run("SET GLOBAL binlog_checksum = CRC32 /*M! , GLOBAL log_bin_compress = OFF */");
}

fn assert_stops_while_damaged(job: &Job, file: &fs::File, offset: u64, byte: u8, server: &Server) {
    let before = job.output();
    file.write_all_at(&[byte ^ 1], offset).unwrap();
    job.sync().fails(1, &[if server.is_mariadb { "malformed" } else { "cannot be inflated" }, "resync"]);
    assert_eq!(job.output(), before);
    file.write_all_at(&[byte], offset).unwrap();
}
