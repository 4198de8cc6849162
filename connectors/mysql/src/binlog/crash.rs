//! Finds the positions at which a crash of the server may have made the binlog and the tables disagree.
//!
//! Unless the server syncs both at each commit, a crash can take transactions from either one. Nothing shows whether it did,
//! only that a file has no proper end. The setting may be another after the restart, so the cursor keeps a note of it.

use std::sync::Arc;

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::dump::{AtEnd, Dump, FIRST_OFFSET, is_unreadable};
use super::event::Event;
use super::sender::PacketSender;
use super::{Binlog, notes};

pub(super) struct CrashDetector {
    /// The file that is being read, and when it was created.
    file: u32,
    created_at: Option<u32>,
    /// How it ends, if that has been seen.
    end: Option<End>,
    /// A setting under which the server may have written it, and that does not sync each commit.
    unsynced: Option<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Shutdown,
    /// Before the job's position, or inside an event.
    CutShort,
}

impl CrashDetector {
    pub(super) fn new(from: &Cursor) -> Self {
        let created_at =
            from.notes.get(notes::FILE_CREATED_AT).and_then(|created_at| created_at.parse().ok());
        Self {
            file: from.position.file,
            created_at,
            end: None,
            unsynced: from.notes.get(notes::UNSYNCED).cloned(),
        }
    }

    /// If the server does not sync each commit and the cursor has no note of that yet, adds the note and returns true.
    pub(super) fn note_setting(&mut self, binlog: &Binlog, sender: &mut PacketSender) -> bool {
        let Some(setting) = binlog.server.unsynced.get().filter(|_| self.unsynced.is_none()) else {
            return false;
        };
        self.unsynced = Some(Arc::clone(setting));
        sender.note(notes::UNSYNCED.into(), self.unsynced.clone());
        true
    }

    /// Takes the event that a server logs as it shuts down. No cursor may lie after that, or the next run would not see it.
    pub(super) fn take_shutdown(&mut self) {
        self.end = Some(End::Shutdown);
    }

    /// Takes any other event between transactions, which is in `file`. At the start of a new file, returns the gap to report if a
    /// crash may have lost the end of the previous one.
    pub(super) async fn take(
        &mut self,
        binlog: &Binlog,
        (event, file): (&Event, u32),
        sender: &mut PacketSender,
    ) -> Result<Option<Error>> {
        let Some(created_at) = event.file_created_at() else { return Ok(None) };
        self.created_at = Some(created_at);
        let last = std::mem::replace(&mut self.file, file);
        if last == file {
            return Ok(None);
        }
        let name = binlog.server.origin.file_name(last);
        let cause = match (self.end.take(), &self.unsynced) {
            (Some(End::CutShort), _) => Some(format!("the server has crashed, and lost the end of {name}")),
            (None, Some(setting)) if event.is_server_start() => Some(format!(
                "the server has crashed at the end of {name}, and with {setting} it may have lost transactions"
            )),
            _ => None,
        };
        let is_synced_now = self.unsynced.is_some() && binlog.server.unsynced.get().is_none();
        if is_synced_now && binlog.files().await?.last() == Some(&file) {
            self.unsynced = None;
            sender.note(notes::UNSYNCED.into(), None);
        }
        Ok(cause.filter(|_| !binlog.accept_crashes.contains(&name)).map(|cause| {
            Error::new(ErrorKind::Source, cause).with_resync(format_args!(
                "if only the server's process died, and it is known to have lost nothing, add \"{name}\" to `accept_crashes`; \
                 otherwise run"
            ), ", which has every table copied again")
        }))
    }

    /// Where to go on, if the stream has failed with `error` because a crash has cut its file short.
    pub(super) async fn skip_truncated_file(&mut self, binlog: &Binlog, error: Error) -> Result<Position> {
        let next = self.file + 1;
        if !is_unreadable(&error) || self.end == Some(End::CutShort) {
            return Err(error);
        }
        // After a reset, another file has the same name.
        match (description(binlog, self.file).await, description(binlog, next).await) {
            (Ok(own), Ok(next)) if own.file_created_at() == self.created_at && next.is_server_start() => {}
            (Err(outage), _) | (_, Err(outage)) if outage.kind() == ErrorKind::Outage => return Err(outage),
            _ => return Err(error),
        }
        self.end = Some(End::CutShort);
        Ok(Position::new(next, FIRST_OFFSET))
    }
}

/// A file's first event, from the server itself.
async fn description(binlog: &Binlog, file: u32) -> Result<Event> {
    let mut dump =
        Dump::open(&binlog.server, Position::new(file, FIRST_OFFSET), AtEnd::Close, &binlog.spill_dir)
            .await?;
    loop {
        if let Some(event) = std::future::poll_fn(|context| dump.poll_next(context)).await? {
            return Ok(event);
        }
    }
}
