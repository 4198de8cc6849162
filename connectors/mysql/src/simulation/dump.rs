//! The packets with which a simulated server answers a request for its binlog.

use std::collections::VecDeque;
use std::sync::Arc;

use plimsoll_engine::Position;

use super::encode::{self, ANNOTATION, ARTIFICIAL, Event, HEARTBEAT};
use super::node::{FIRST_OFFSET, File, Node};

pub(super) const END: [u8; 5] = [0xfe, 0, 0, 2, 0];

pub(super) struct Dump {
    /// `None` once it has ended.
    file: Option<Arc<File>>,
    offset: u64,
    /// Whether it waits at the binlog's end.
    waits: bool,
    queued: VecDeque<Vec<u8>>,
}

fn packet(event: &[u8]) -> Vec<u8> {
    [&[0], event].concat()
}

impl Dump {
    pub(super) fn new(node: &Node, from: Position, waits: bool) -> Self {
        let file = node.files.iter().find(|file| file.number == from.file);
        let mut dump = Self { file: file.cloned(), offset: from.offset, waits, queued: VecDeque::new() };
        let dialect = node.settings.dialect;
        match file {
            None => dump.fail("Could not find first log file name in binary log index file"),
            Some(file) if from.offset > file.contents().size_bytes => {
                dump.fail("Client requested to start replication from a position past the file's end");
            }
            Some(file) => {
                let rotate = encode::rotate(from.file, from.offset, ARTIFICIAL);
                dump.queued.push_back(packet(&rotate.bytes(node.stamp(0), 0, dialect.is_mariadb())));
                if from.offset > FIRST_OFFSET {
                    let description = dialect.description(0, file.has_checksums).bytes(
                        node.stamp(file.created_at),
                        0,
                        true,
                    );
                    dump.queued.push_back(packet(&description));
                }
            }
        }
        dump
    }

    pub(super) fn has_ended(&self) -> bool {
        self.file.is_none() && self.queued.is_empty()
    }

    /// `None` while it waits, and once it has ended.
    pub(super) fn next(&mut self, node: &Node) -> Option<Vec<u8>> {
        while self.queued.is_empty() {
            let file = self.file.clone()?;
            let contents = file.contents();
            match contents.events.get(&self.offset) {
                Some(event) if self.offset + encode::size_bytes(event) > contents.size_bytes => {
                    self.fail("binlog truncated in the middle of event");
                }
                Some(event) => {
                    self.offset += encode::size_bytes(event);
                    self.queued.extend((event[4] != ANNOTATION).then(|| packet(event)));
                }
                None if self.offset < contents.size_bytes => self.fail("bogus data in log event"),
                // After a reset, the next file is one of another binlog.
                None => match node.files.iter().find(|next| next.number == file.number + 1) {
                    Some(next) => {
                        let rotate = encode::rotate(next.number, FIRST_OFFSET, ARTIFICIAL);
                        self.queued.push_back(packet(&rotate.bytes(node.stamp(0), 0, file.has_checksums)));
                        self.file = Some(Arc::clone(next));
                        self.offset = FIRST_OFFSET;
                    }
                    None if self.waits => return None,
                    None => self.end_with(END.to_vec()),
                },
            }
        }
        self.queued.pop_front()
    }

    pub(super) fn heartbeat(&self, node: &Node) -> Option<Vec<u8>> {
        let file = self.file.as_ref()?;
        let heartbeat = Event::new(HEARTBEAT, 0, &[encode::file_name(file.number).as_bytes()]);
        Some(packet(&heartbeat.bytes(node.stamp(0), self.offset, file.has_checksums)))
    }

    fn fail(&mut self, message: &str) {
        self.end_with([&[0xff][..], &1236_u16.to_le_bytes(), b"#HY000", message.as_bytes()].concat());
    }

    fn end_with(&mut self, last: Vec<u8>) {
        self.queued.push_back(last);
        self.file = None;
    }
}
