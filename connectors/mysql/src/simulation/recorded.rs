//! Holds the simulated server's dumps against those of real servers, which `scripts/record-binlogs` has recorded.
//!
//! Each packet must be the same, byte for byte, but for times, counters and the words of errors. What is compressed is compared
//! once it is inflated.

use std::io::Read;
use std::path::Path;

use plimsoll_engine::{Op, Position};

use super::ddl::Ddl;
use super::dialect::{DIALECTS, Dialect};
use super::dump::Dump;
use super::encode::*;
use super::node::{Node, Settings};
use super::transaction::{Body, Step, Write};

const NOW: u32 = 1_700_000_000;
const NOW_MICROS: u64 = NOW as u64 * 1_000_000;

/// Takes the script's steps, and gives the packets of each of its dumps.
fn simulated(dialect: &'static Dialect) -> Vec<Vec<Vec<u8>>> {
    let write = |database, op, id: i32, length| Write::new(database, op, id..id + 1, length);
    let insert = |id| Step::Write(write('d', Op::Insert, id, 1));
    let commit = |node: &mut Node, body| node.log(node.run(0, body, 0, NOW), NOW_MICROS);
    let dump = |node: &Node, file, offset, waits| {
        let mut dump = Dump::new(node, Position::new(file, offset), waits);
        let mut packets = Vec::from_iter(std::iter::from_fn(|| dump.next(node)));
        packets.extend(dump.heartbeat(node));
        packets
    };
    let has_gtids = dialect.is_mariadb();
    let settings = Settings {
        dialect,
        server_id: 1,
        has_gtids,
        orders_commits: true,
        is_synced: true,
        compresses: false,
        has_checksums: true,
    };
    let node = &mut Node::new(0, settings, NOW);
    commit(node, Body::Plain(vec![insert(1)]));
    let middle = node.end().offset;
    let [update, delete] =
        [(Op::Update, 1), (Op::Delete, 0)].map(|(op, id)| Step::Write(write('d', op, id, 1)));
    commit(node, Body::Plain(vec![insert(0), update, delete]));
    commit(node, Body::NonTransactional(write('o', Op::Insert, 4, 1)));
    let steps = [insert(2), Step::Savepoint("s"), insert(3), Step::RollbackTo("s")];
    // Here MySQL cuts off what is undone, and MariaDB logs it.
    commit(node, Body::Plain(steps[..if dialect.is_mariadb() { 4 } else { 2 }].to_vec()));
    node.shut_down(NOW);

    node.settings.has_gtids = true;
    node.start(NOW);
    commit(node, Body::XaPrepare(b'a', vec![insert(5)]));
    commit(node, Body::XaCommit(b'a'));
    commit(node, Body::XaPrepare(b'b', vec![insert(6)]));
    commit(node, Body::XaRollback(b'b'));
    commit(node, Body::XaOnePhase(b'c', vec![insert(7)]));
    commit(node, Body::Ddl(Ddl::Truncate));
    node.rotate(NOW);
    commit(node, Body::Plain(vec![insert(8)]));
    let end = node.end().offset;
    node.kill();

    node.settings.compresses = true;
    node.start(NOW);
    let mut dumps = vec![dump(node, 4, node.end().offset, true)];
    commit(node, Body::Plain(vec![Step::Write(write('d', Op::Insert, 9, 300))]));
    dumps.extend(
        [(1, 4), (1, middle), (3, end), (3, end + 1), (9, 4)]
            .map(|(file, offset)| dump(node, file, offset, false)),
    );
    node.files[2].truncate(end - 5);
    dumps.push(dump(node, 3, 4, false));

    node.settings.compresses = false;
    node.rotate(NOW);
    node.settings.has_checksums = false;
    node.rotate(NOW);
    commit(node, Body::Plain(vec![insert(10)]));
    let middle = node.end().offset;
    dumps.push(dump(node, 6, middle, true));
    if dialect.is_mysql_8() {
        node.log(node.run(0, Body::Plain(vec![insert(11)]), 1, NOW), NOW_MICROS);
    }
    node.settings.has_checksums = true;
    node.rotate(NOW);
    dumps.extend([dump(node, 5, 4, false), dump(node, 6, middle, false)]);
    dumps
}

/// The packets of a dump in hex, without what may differ.
fn comparable(packets: &[Vec<u8>], dialect: &Dialect) -> Vec<String> {
    let mut lines = Vec::new();
    let mut is_shifted = false;
    for (index, packet) in packets.iter().enumerate() {
        if packet[0] != 0 {
            // The reader tells this error from others by its words.
            let is_purged = String::from_utf8_lossy(packet).contains("first log file name");
            lines.push(format!("{} {is_purged}", hex::encode(&packet[..packet.len().min(9)])));
            continue;
        }
        let mut event = packet[1..].to_vec();
        // An event with a wrong checksum keeps it, and so differs.
        let (own, sum) = event.split_at(event.len() - 4);
        // A description that turns checksums off still has room for one.
        if sum == crc32fast::hash(own).to_le_bytes() || own[4] == DESCRIPTION && own.ends_with(&[0]) {
            event.truncate(own.len());
        }
        let is_last_gtid = packets.get(index + 1).is_some_and(|next| next.get(5) == Some(&PAYLOAD));
        is_shifted |= is_last_gtid || [PAYLOAD, DEFLATED_ROWS].contains(&event[4]);
        if is_shifted {
            // Sizes and positions from here on depend on the compressor.
            let has_position = event[13..17] != [0; 4];
            event[9..17].fill(has_position.into());
            event.truncate(if is_last_gtid { HEADER_BYTES + 49 } else { event.len() });
        }
        describe(event, dialect, &mut lines);
    }
    lines
}

fn describe(mut event: Vec<u8>, dialect: &Dialect, lines: &mut Vec<String>) {
    let mut body = event.split_off(HEADER_BYTES);
    let has_time = event[..4] != [0; 4];
    event[..4].fill(has_time.into());
    match event[4] {
        DESCRIPTION => {
            let is_start = body[52..56] != [0; 4];
            body[52..56].fill(is_start.into());
        }
        QUERY => {
            // Its duration, and the XID of atomic DDL.
            body[4..8].fill(0);
            if dialect.is_mysql_8() && body.ends_with(b"TRUNCATE d.t") {
                body[40..48].fill(0);
            }
        }
        XID => body.fill(0),
        // The logical clock, and the time of the commit.
        GTID | ANONYMOUS_GTID => body[26..if dialect.is_mysql_8() { 49 } else { 42 }].fill(0),
        TAGGED_GTID => [29, 31].into_iter().chain(33..41).for_each(|index| body[index] = 0),
        kind if kind == TABLE_MAP
            || [ROWS_V1, ROWS_V2].iter().any(|first| (*first..first + 3).contains(&kind)) =>
        {
            body[..6].fill(0)
        }
        DEFLATED_ROWS => {
            body[..6].fill(0);
            let deflated = body.split_off(13);
            flate2::read::ZlibDecoder::new(&deflated[..]).read_to_end(&mut body).unwrap();
        }
        PAYLOAD => {
            let mut inner = zstd::decode_all(&body[12..]).unwrap();
            assert_eq!(usize::from(body[10]), body.len() - 12);
            body.truncate(10);
            while !inner.is_empty() {
                let rest = inner.split_off(u32::from_le_bytes(*inner[9..].first_chunk().unwrap()) as usize);
                describe(std::mem::replace(&mut inner, rest), dialect, lines);
            }
        }
        _ => {}
    }
    lines.push(format!("{} {}", hex::encode(event), hex::encode(body)));
}

#[test]
fn the_simulated_servers_send_what_real_ones_do() {
    for dialect in &DIALECTS {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(format!("src/simulation/recorded/{}.hex", dialect.name));
        let text = std::fs::read_to_string(path).unwrap();
        let packets = |dump: &str| Vec::from_iter(dump.lines().map(|line| hex::decode(line).unwrap()));
        let real = Vec::from_iter(text.split_terminator("\n\n").map(packets));
        let simulated = simulated(dialect);
        assert_eq!(simulated.len(), real.len());
        for (number, dumps) in simulated.iter().zip(&real).enumerate() {
            let [simulated, real] = <[_; 2]>::from(dumps).map(|packets| comparable(packets, dialect));
            for index in 0..simulated.len().max(real.len()) {
                assert_eq!(
                    simulated.get(index),
                    real.get(index),
                    "{}, dump {number}, event {index}",
                    dialect.name
                );
            }
        }
    }
}
