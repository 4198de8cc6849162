//! Turns a job's steps into records, and cuts them into segments that each replay by themselves.
//!
//! The work is done on the job's own task, while the rows are still in the processor's cache. A frame is written before
//! its batch can be committed, so SIGKILL loses no step that reached the sink. Nothing is synced.

mod memo;
mod ring;
mod tape;

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use plimsoll_engine::machine::{Body, Input, Item, Machine, Output};
use plimsoll_engine::run::{Activity, Recorder};
use plimsoll_engine::source::ChangesWriter;
use plimsoll_engine::{Difference, Rewrite};
pub use ring::Recording;
pub(crate) use ring::read_segments;
pub use tape::Tape;

use self::memo::Memo;
use crate::digest;
use crate::format::{Form, Frame, RELEASE, Record, Rejected, Segment, Setting, Undecoded};
use crate::stand_in::{Reduce, Secret, hash};

const FRAME_BYTES: usize = 256 << 10;
/// After a write has failed, this many ticks pass before another is tried.
const RETRY_TICKS: u32 = 10;

/// Where segments go.
trait SegmentStore: std::fmt::Debug + Send + 'static {
    /// Begins a segment, and gives the secret for its digests.
    fn begin(&mut self) -> io::Result<Secret>;

    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
}

#[derive(Debug)]
struct Writer<S>(Mutex<State<S>>);

#[derive(Debug)]
struct State<S> {
    store: S,
    segment: Segment,
    /// `None` while no segment is open.
    reduce: Option<Reduce>,
    frame: Frame,
    /// The size of the segment's steps, and the size at which it should end.
    size_bytes: usize,
    due_bytes: usize,
    segment_bytes: usize,
    ticks_to_wait: u32,
    has_warned: bool,
    /// Those of the run under way.
    sink: String,
    rewrite: Rewrite,
    memo: Memo,
    room: Vec<u8>,
}

impl<S: SegmentStore> Writer<S> {
    fn new(store: S, writer: u64, has_whole_rows: bool, segment_bytes: usize) -> Self {
        let form = if has_whole_rows { Form::Whole } else { Form::Digests };
        Self(Mutex::new(State {
            store,
            segment: Segment { writer, records_before: 0, form, secret_id: 0, release: RELEASE.to_owned() },
            reduce: None,
            frame: Frame::new(),
            size_bytes: 0,
            due_bytes: segment_bytes,
            segment_bytes,
            ticks_to_wait: 0,
            has_warned: false,
            sink: String::new(),
            rewrite: Rewrite::Key,
            memo: Memo::default(),
            room: Vec::new(),
        }))
    }
}

impl<S: SegmentStore> Recorder for Writer<S> {
    fn record(&self, activity: Activity<'_>) {
        let state = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = state.record(activity) {
            state.reduce = None;
            state.frame = Frame::new();
            state.ticks_to_wait = RETRY_TICKS;
            state.memo = Memo::default();
            state.segment.records_before += 1;
            if !std::mem::replace(&mut state.has_warned, true) {
                tracing::warn!("the recording will have a gap, though the job goes on: {error}");
            }
        }
    }
}

impl<S: SegmentStore> State<S> {
    fn record(&mut self, activity: Activity<'_>) -> io::Result<()> {
        self.open_for(activity)?;
        let Some(mut reduce) = self.reduce else { return Ok(()) };
        let is_whole = self.segment.form == Form::Whole;
        let is_urgent = match activity {
            Activity::Input(_, input) => *input == Input::Tick,
            Activity::Output(_, output) => !matches!(output, Output::Part(_)),
            Activity::Requests(_) | Activity::Difference(_) => false,
            _ => true,
        };
        if is_urgent && !matches!(activity, Activity::Output(..) | Activity::Refusal(_)) {
            self.push_time();
        }
        let record = match activity {
            Activity::Begin(start, limits, _) => {
                let setting = Setting { state: (start.clone(), limits), sink: self.sink.clone() };
                return self.flush_with(&Record::Begin(Box::new(setting)));
            }
            Activity::Input(machine, input) => {
                let mut input = input.clone();
                if !is_whole {
                    machine.mask_input(&mut input, &mut self.memo.keeping(reduce));
                }
                Record::Input(input)
            }
            Activity::Refusal(error) => Record::Refusal(error.clone()),
            Activity::Requests(requests) => Record::Requests(digest::of_requests(requests, &mut reduce)),
            Activity::Output(_, output) => {
                let mask = &mut self.memo.recalling(reduce);
                Record::Output(digest::of_output(output, &self.rewrite, mask, &mut self.room))
            }
            Activity::Difference(difference) => {
                let mut item = correction(difference);
                if !is_whole {
                    item.mask(&self.rewrite, &mut reduce);
                }
                Record::Correction(difference.position, item)
            }
            Activity::Undecoded { table, reproduction, error } => Record::Undecoded(Undecoded {
                table: table.clone(),
                reproduction: Bytes::copy_from_slice(reproduction),
                error: error.clone(),
            }),
            Activity::Rejected { parts, is_whole, commit, error } => Record::Rejected(Rejected {
                parts: parts.to_vec(),
                is_whole,
                commit: commit.map(|commit| commit.checkpoint().clone().into()),
                error: error.clone(),
            }),
            Activity::Outage(error) => Record::Outage(error.clone()),
            Activity::End(error) => Record::End(error.cloned()),
        };
        self.push(&record);
        if is_urgent || self.frame.size_bytes() >= FRAME_BYTES {
            self.flush()?;
        }
        // The machine holds least just after an output.
        match activity {
            Activity::Output(machine, _) if self.size_bytes >= self.due_bytes => {
                self.begin_segment(Some(machine))
            }
            _ => Ok(()),
        }
    }

    /// Begins a segment if one is due, and this step can be its first.
    fn open_for(&mut self, activity: Activity<'_>) -> io::Result<()> {
        let is_past = |bytes| self.reduce.is_none() || self.size_bytes >= bytes;
        let is_due = is_past(self.due_bytes);
        let is_overdue = is_past(self.due_bytes + self.due_bytes / 2);
        match activity {
            Activity::Begin(start, _, sink) => {
                self.sink = sink.kind.clone();
                self.rewrite = start.rewrite.clone();
                if is_due { self.begin_segment(None) } else { Ok(()) }
            }
            Activity::Outage(_) if is_due => self.begin_segment(None),
            Activity::End(_) if self.reduce.is_none() => self.begin_segment(None),
            Activity::Input(_, input) if self.reduce.is_none() && self.ticks_to_wait > 0 => {
                self.ticks_to_wait -= u32::from(*input == Input::Tick);
                Ok(())
            }
            Activity::Input(machine, _) if is_overdue => self.begin_segment(Some(machine)),
            _ => Ok(()),
        }
    }

    fn begin_segment(&mut self, machine: Option<&Machine>) -> io::Result<()> {
        self.flush()?;
        let secret = self.store.begin()?;
        // A replay must be able to digest whole rows too.
        let secret = if self.segment.form == Form::Whole { Secret::default() } else { secret };
        let mut reduce = *self.reduce.insert(Reduce::Whole(secret));
        let secret_id = hash(secret, b"");
        if std::mem::replace(&mut self.segment.secret_id, secret_id) != secret_id {
            self.memo = Memo::default();
        }
        self.size_bytes = 0;
        self.push(&Record::Segment(self.segment.clone()));
        self.push_time();
        if let Some(mut machine) = machine.cloned() {
            if self.segment.form != Form::Whole {
                machine.mask(&mut reduce);
            }
            self.flush_with(&Record::Snapshot(Box::new(Setting {
                state: machine,
                sink: self.sink.clone(),
            })))?;
        }
        // However large they are, snapshots take at most half of what is written.
        self.due_bytes = self.segment_bytes.max(self.size_bytes);
        self.size_bytes = 0;
        self.flush()
    }

    fn push_time(&mut self) {
        self.push(&Record::Time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64));
    }

    fn push(&mut self, record: &Record) {
        let before_bytes = self.frame.size_bytes();
        self.frame.push(record);
        self.size_bytes += self.frame.size_bytes() - before_bytes;
        self.segment.records_before += 1;
    }

    fn flush_with(&mut self, record: &Record) -> io::Result<()> {
        self.segment.records_before += 1;
        self.size_bytes += self.frame.finish_with(record, |piece| self.store.append(piece))?;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.frame.finish(|frame| self.store.append(frame))
    }
}

fn correction(difference: Difference<'_>) -> Item {
    let mut changes = ChangesWriter::default();
    changes.push(difference.correction());
    Item { table: difference.table.clone(), body: Body::Rows(None, changes.finish()) }
}
