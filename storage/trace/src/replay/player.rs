//! Runs the real machine on a trace's records, and checks that it does as it did.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use plimsoll_engine::machine::{Input, Item, Machine, Mask, Output, Request, Start};
use plimsoll_engine::{Error, Position, Result, Row};

use crate::format::{self, Form, RELEASE, Record, Records, Rejected, Segment, Undecoded};
use crate::stand_in::{Inflate, Reduce, Secret};
use crate::{Trace, digest};

/// Takes out of a machine what a snapshot of this form has lost: which changes are the halves of one update, as any mask does, and
/// if it is redacted the words of errors.
struct Comparable(Form);

impl Comparable {
    fn of(mut self, mut machine: Machine) -> Machine {
        machine.mask(&mut self);
        machine
    }
}

impl Mask for Comparable {
    fn row(&mut self, row: Row<'_>, _: &[usize], out: &mut Vec<u8>) {
        out.extend_from_slice(row.as_bytes());
    }

    fn error(&mut self, error: &mut Error) {
        if self.0 == Form::Redacted {
            *error = error.reworded(|_| String::new());
        }
    }

    fn is_for_rows_only(&self) -> bool {
        self.0 != Form::Redacted
    }
}

/// What happened in one step. Its rows are whole, or stand-ins of the same length.
#[derive(Clone, Debug)]
pub(crate) enum Replayed {
    /// A run begins.
    Begin(Box<Start>),
    /// The trace takes a run up from a snapshot, at its own start or after a gap.
    Rejoin,
    /// Steps are missing.
    Gap,
    /// A process has ended without recording why.
    Crash,
    /// With the machine's refusal, if any.
    Input(Input, Option<Error>),
    Requests(Vec<Request>),
    Output(Output),
    Correction(Position, Item),
    Undecoded(Undecoded),
    Rejected(Rejected),
    Outage(Error),
    End(Option<Error>),
}

/// Where a replay stands.
#[derive(Debug, Default)]
pub(crate) struct Scene {
    /// That of the last step. The first is 1.
    pub(crate) number: u64,
    /// That of the run under way, or of the last.
    pub(crate) machine: Option<Machine>,
    pub(crate) sink: String,
    /// At most about a second before the step.
    pub(crate) unix_millis: u64,
    pub(crate) segment: Option<Segment>,
}

impl Scene {
    pub(crate) fn form(&self) -> Form {
        self.segment.as_ref().map_or(Form::Digests, |segment| segment.form)
    }

    /// Gives a row's digest, whichever form it has.
    pub(crate) fn reduce(&self) -> Reduce {
        if self.form() == Form::Whole { Reduce::Whole(Secret::default()) } else { Reduce::Inflated }
    }

    pub(crate) fn format_position(&self, position: Position) -> String {
        self.machine
            .as_ref()
            .map_or_else(String::new, |machine| machine.view().origin.format_position(position))
    }
}

/// Follows a replay.
pub(crate) trait Observer {
    /// The machine is about to take `input`, as step `scene.number`.
    fn before(&mut self, _scene: &Scene, _machine: &Machine, _input: &Input) {}

    /// A step has been made.
    fn after(&mut self, scene: &Scene, step: &Replayed);
}

/// The first step that is not as it was recorded.
#[derive(Clone, Debug)]
pub(crate) struct Divergence {
    pub(crate) number: u64,
    pub(crate) how: String,
}

pub(crate) struct Player<R> {
    records: Records<R>,
    /// One that has been read, and is yet to be played.
    ahead: Option<Record>,
    /// How many records the segment's writer has made.
    count: u64,
    /// Whether the machine is that of the records that come, and whether their process has said how it ended.
    is_running: bool,
    has_ended: bool,
    room: Vec<u8>,
    pub(crate) scene: Scene,
    pub(crate) divergence: Option<Divergence>,
}

pub(crate) fn player(trace: &Trace) -> Player<impl Read> {
    Player {
        records: trace.records(),
        ahead: None,
        count: 0,
        is_running: false,
        has_ended: true,
        room: Vec::new(),
        scene: Scene::default(),
        divergence: None,
    }
}

/// Plays a trace up to its end, or to the first step that differs.
pub(crate) fn play(trace: &Trace, observer: &mut impl Observer) -> Result<(Scene, Option<Divergence>)> {
    let mut player = player(trace);
    while player.divergence.is_none() && player.step(observer)?.is_some() {}
    Ok((player.scene, player.divergence))
}

impl<R: Read> Player<R> {
    /// Makes the next step, if there is one.
    pub(crate) fn step(&mut self, observer: &mut impl Observer) -> Result<Option<Replayed>> {
        while let Some(record) = self.next_record()? {
            if let Some(step) = self.play(record, observer)? {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    /// Whether the last input's refusal was in the recording too.
    pub(crate) fn has_taken_refusal(&self) -> bool {
        self.ahead.is_none()
    }

    pub(crate) fn next_record(&mut self) -> Result<Option<Record>> {
        self.ahead.take().map_or_else(|| self.records.next(), |record| Ok(Some(record)))
    }

    /// Plays one record, and gives the step that it is, if it is one.
    pub(crate) fn play(&mut self, record: Record, observer: &mut impl Observer) -> Result<Option<Replayed>> {
        self.scene.number += 1;
        let played = catch_unwind(AssertUnwindSafe(|| {
            let step = self.take(record, observer)?;
            step.iter().for_each(|step| observer.after(&self.scene, step));
            Ok(step)
        }));
        // The machine catches its own, so this is about a record that passed its checksum and makes no sense.
        let step = played.unwrap_or_else(|_| {
            Err(format::damaged(format_args!("step {} makes no sense", self.scene.number)))
        })?;
        self.scene.number -= u64::from(step.is_none());
        self.count += 1;
        Ok(step)
    }

    fn take(&mut self, record: Record, observer: &mut impl Observer) -> Result<Option<Replayed>> {
        let is_whole = self.scene.form() == Form::Whole;
        Ok(Some(match record {
            Record::Segment(segment) => return Ok(self.enter(segment)),
            Record::Time(unix_millis) => {
                self.scene.unix_millis = unix_millis;
                return Ok(None);
            }
            Record::Begin(setting) => {
                let (start, limits) = setting.state;
                self.scene.machine = Some(Machine::new(start.clone(), limits));
                self.scene.sink = setting.sink;
                self.is_running = true;
                Replayed::Begin(Box::new(start))
            }
            Record::Snapshot(mut setting) => {
                if !is_whole {
                    setting.state.mask(&mut Inflate::default());
                }
                let older = self.scene.machine.replace(setting.state);
                self.scene.sink = setting.sink;
                if std::mem::replace(&mut self.is_running, true) {
                    let is_alike = match self.scene.form() {
                        Form::Whole => older == self.scene.machine,
                        form => {
                            let comparable = |machine| Comparable(form).of(machine);
                            older.map(comparable) == self.scene.machine.clone().map(comparable)
                        }
                    };
                    if !is_alike {
                        self.diverge(
                            "the machine's state differs from the snapshot that was taken before this step",
                        );
                    }
                    return Ok(None);
                }
                Replayed::Rejoin
            }
            Record::Input(_) | Record::Refusal(_) | Record::Requests(_) | Record::Output(_)
                if !self.is_running =>
            {
                return Ok(None);
            }
            Record::Input(input) => self.feed(input, observer)?,
            Record::Refusal(error) => {
                self.scene.number -= 1;
                self.diverge(format!("the machine took an input that it had refused: {}", error.cause()));
                self.scene.number += 1;
                return Ok(None);
            }
            Record::Requests(wanted) => {
                let requests =
                    self.run(|machine| Vec::from_iter(std::iter::from_fn(|| machine.poll_request())));
                let requests = requests.unwrap_or_default();
                if digest::of_requests(&requests, &mut self.scene.reduce()) != wanted {
                    self.diverge("the machine's requests differ from those that were recorded");
                }
                Replayed::Requests(requests)
            }
            Record::Output(wanted) => {
                let Some(output) = self.run(Machine::poll_output).flatten() else {
                    self.diverge("the machine has no output, though one was recorded");
                    return Ok(None);
                };
                let mut reduce = self.scene.reduce();
                let rewrite = machine(&self.scene).view().rewrite;
                if digest::of_output(&output, rewrite, &mut reduce, &mut self.room) != wanted {
                    self.diverge("the machine's output differs from the one that was recorded");
                }
                Replayed::Output(output)
            }
            Record::Correction(position, mut item) => {
                if !is_whole {
                    item.mask(&Default::default(), &mut Inflate::default());
                }
                Replayed::Correction(position, item)
            }
            Record::Undecoded(undecoded) => Replayed::Undecoded(undecoded),
            Record::Rejected(rejected) => Replayed::Rejected(rejected),
            Record::Outage(error) => {
                self.is_running = false;
                Replayed::Outage(error)
            }
            Record::End(error) => {
                self.is_running = false;
                self.has_ended = true;
                Replayed::End(error)
            }
        }))
    }

    fn enter(&mut self, segment: Segment) -> Option<Replayed> {
        let step = match &self.scene.segment {
            Some(last) if last.writer == segment.writer => {
                (segment.records_before != self.count).then_some(Replayed::Gap)
            }
            Some(_) if segment.records_before > 0 => Some(Replayed::Gap),
            Some(_) if !self.has_ended => Some(Replayed::Crash),
            _ => None,
        };
        self.is_running &= step.is_none();
        self.count = segment.records_before;
        self.has_ended = false;
        self.scene.segment = Some(segment);
        step
    }

    fn feed(&mut self, mut input: Input, observer: &mut impl Observer) -> Result<Replayed> {
        if self.scene.form() != Form::Whole {
            machine(&self.scene).mask_input(&mut input, &mut Inflate::default());
        }
        observer.before(&self.scene, machine(&self.scene), &input);
        let Some(Err(error)) = self.run(|machine| machine.handle(input.clone())) else {
            return Ok(Replayed::Input(input, None));
        };
        match self.records.next()? {
            // A later release may word it otherwise.
            Some(Record::Refusal(recorded)) if recorded.kind() == error.kind() => self.count += 1,
            // The process may have ended before it could record that.
            next @ (None | Some(Record::Segment(_))) => self.ahead = next,
            next => {
                self.diverge(format!("the machine refuses an input that it had taken: {}", error.cause()));
                self.ahead = next;
            }
        }
        Ok(Replayed::Input(input, Some(error)))
    }

    /// Calls the machine. One of its assertions that fails ends the run.
    fn run<T>(&mut self, call: impl FnOnce(&mut Machine) -> T) -> Option<T> {
        let machine = self.scene.machine.as_mut().expect("a run has a machine");
        catch_unwind(AssertUnwindSafe(|| call(machine)))
            .inspect_err(|panic| {
                let text = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                self.diverge(format!("an assertion of the machine fails: {}", text.unwrap_or_default()));
                self.is_running = false;
            })
            .ok()
    }

    fn diverge(&mut self, how: impl Into<String>) {
        let mut how = how.into();
        if let Some(Segment { release, .. }) = &self.scene.segment
            && release != RELEASE
        {
            how +=
                &format!(" (release {release} recorded it, and this is {RELEASE}, which may act otherwise)");
        }
        self.divergence.get_or_insert(Divergence { number: self.scene.number, how });
    }
}

fn machine(scene: &Scene) -> &Machine {
    scene.machine.as_ref().expect("a run has a machine")
}
