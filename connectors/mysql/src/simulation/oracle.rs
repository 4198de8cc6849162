//! Judges what the connector gives a job, from the servers' own lists of transactions. It reads no event or note.

use std::collections::BTreeSet;
use std::ops::Range;

use plimsoll_columns::lineage::Lineage;
use plimsoll_engine::Position;
use plimsoll_engine::source::Proof;

use super::ddl::{self, Ddl};
use super::node::{self, Entry, Node};
use super::transaction::{Body, Effect};
use super::world::State;

/// The crashes after which a job may report a gap. One that is behind cannot tell when the server began to sync.
const GAPS: [&str; 3] = ["a crash without syncs", "a crash after syncs were turned on", "a torn file"];

/// A swap after more ALTERs than this need not be trusted.
const ALTERS_MAX: usize = 8;

/// Why a run has failed.
pub(super) type Verdict<T = ()> = Result<T, String>;

/// The ids of the transactions that a job's sink has.
pub(super) type Held = BTreeSet<usize>;

/// A job's settings.
#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) gives_lineage: bool,
    pub(super) trusts_swaps: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Sink {
    pub(super) held: Held,
    /// Those of them that were streamed from this node since the last gap.
    pub(super) followed: Held,
}

/// A point between transactions that a stream has come to.
#[derive(Debug)]
pub(super) enum Boundary {
    Commit(Vec<Effect>, Vec<Lineage>),
    Advance,
    Gap,
}

/// Follows one stream.
#[derive(Debug)]
pub(super) struct StreamCheck {
    pub(super) node: usize,
    /// How many crashes and resets there had been when the job connected.
    pub(super) pasts: usize,
    pub(super) options: Options,
    pub(super) position: Position,
    pub(super) sink: Sink,
}

/// What a sink has after a copy or a repair at `position`.
pub(super) fn held_at(entries: &[Entry], position: Position) -> Held {
    let before = entries.iter().filter(|entry| entry.end <= position && entry.state != node::State::Undone);
    before.map(|entry| entry.transaction.id).collect()
}

impl StreamCheck {
    /// The boundary must be right for the server as it is, or as it has been at some time since the job connected. No stream goes on
    /// in the binlog that follows a reset.
    pub(super) fn take(&mut self, state: &mut State, position: Position, boundary: &Boundary) -> Verdict {
        let pasts = Vec::from_iter(state.pasts[self.pasts..].iter().filter(|past| past.node == self.node));
        let (newest, older) = match pasts.iter().position(|past| past.is_reset) {
            Some(reset) => (&pasts[reset].entries, &pasts[..reset]),
            None => (&state.nodes[self.node].entries, &pasts[..]),
        };
        let (held, situation) = older
            .iter()
            .rev()
            .fold(self.after(state, newest, position, boundary), |found, past| {
                found.or_else(|why| self.after(state, &past.entries, position, boundary).or(Err(why)))
            })
            .map_err(|why| {
                format!("from {:?} to {position:?} on node {}: {why}", self.position, self.node)
            })?;
        situation.into_iter().for_each(|situation| state.reach(situation));
        match boundary {
            Boundary::Gap => self.sink.followed.clear(),
            _ => self.sink.followed.extend(held.difference(&self.sink.held)),
        }
        if position.offset > u32::MAX.into() {
            state.reach("a boundary past 4 GiB");
        }
        self.sink.held = held;
        self.position = position;
        Ok(())
    }

    /// What the sink has after the boundary, and any rare situation that this was.
    fn after(
        &self,
        state: &State,
        entries: &[Entry],
        position: Position,
        boundary: &Boundary,
    ) -> Verdict<(Held, Option<&'static str>)> {
        let logged = || entries.iter().filter(|entry| entry.is_in_binlog());
        if position < self.position || logged().any(|entry| entry.start < position && position < entry.end) {
            return Err("that is backwards, or inside a transaction".to_owned());
        }
        let passed =
            Vec::from_iter(logged().filter(|entry| self.position < entry.end && entry.end <= position));
        let mut held = self.sink.held.clone();
        let situation = match (boundary, &passed[..]) {
            (Boundary::Advance, []) => None,
            (Boundary::Gap, _) if may_have_gap(state) => {
                held = held_at(entries, position);
                let ahead =
                    logged().map(|entry| entry.transaction.id).filter(|id| self.sink.held.contains(id));
                held.extend(ahead);
                Some(if self.sink.held.is_subset(&held) {
                    "a gap"
                } else {
                    "a gap takes back what was delivered"
                })
            }
            (Boundary::Commit(effects, lineage), [entry]) if entry.end == position => {
                let is_new = held.insert(entry.transaction.id);
                let wanted = entry.lineage().filter(|_| is_new && self.options.gives_lineage);
                if lineage != wanted.as_slice() {
                    return Err(format!(
                        "{} has the lineage {lineage:?}, not {wanted:?}",
                        entry.transaction.id
                    ));
                }
                self.check_effects(state, entries, entry, effects)?
            }
            _ => {
                let ids = Vec::from_iter(passed.iter().map(|entry| entry.transaction.id));
                return Err(format!("{boundary:?} passes the transactions {ids:?}"));
            }
        };
        for Entry { transaction, state, .. } in entries.iter().filter(|entry| entry.end <= position) {
            if !transaction.effects.is_empty()
                && held.contains(&transaction.id) == (*state == node::State::Undone)
            {
                return Err(format!(
                    "the sink and the server disagree on {}, which is {state:?}",
                    transaction.id
                ));
            }
        }
        let known = Held::from_iter(entries.iter().map(|entry| entry.transaction.id));
        let everywhere = state.nodes.iter().flat_map(|node| &node.entries).map(|entry| &entry.transaction);
        let mut strays = everywhere
            .filter(|it| held.contains(&it.id) && !known.contains(&it.id) && !it.effects.is_empty());
        match strays.next() {
            Some(stray) => Err(format!("the sink has {}, which this server never had", stray.id)),
            None => Ok((held, situation)),
        }
    }

    fn check_effects(
        &self,
        state: &State,
        entries: &[Entry],
        entry: &Entry,
        given: &[Effect],
    ) -> Verdict<Option<&'static str>> {
        let transaction = &entry.transaction;
        let node = &state.nodes[self.node];
        let is_overtaken = entries.iter().any(|later| {
            later.end > entry.end && later.is_in_binlog() && self.sink.held.contains(&later.transaction.id)
        });
        let earlier = &entries[..entries.iter().position(|it| it.transaction.id == transaction.id).unwrap()];
        let swap = swap_under(earlier, entry);
        let trusted = self.trusted_swap(state, earlier, entry, given);
        let (wanted, situation) = if self.sink.held.contains(&transaction.id) {
            (&[][..], Some("a transaction that the job has comes again"))
        } else if is_overtaken && transaction.node == self.node {
            // It may conflict with those that the job got first.
            (
                &[Effect::Reread][..usize::from(!transaction.effects.is_empty())],
                Some("a replica's own change is overtaken"),
            )
        } else if swap.is_some_and(|swap| swap.is_in_binlog() || given == [Effect::Reread]) {
            // Its rows are in the table that was set aside.
            (&[Effect::Reread][..], Some("a table is swapped under an XA transaction"))
        } else if let Some(trusted) = &trusted {
            (&trusted[..], Some("a swap is trusted"))
        } else if given != [Effect::Reread] {
            (&transaction.effects[..], None)
        } else if is_overtaken && transaction.server_id == node.settings.server_id {
            (given, None)
        } else if may_lack_prepare(state, node, entry) {
            (given, Some("an XA COMMIT has lost its rows"))
        } else {
            (&transaction.effects[..], None)
        };
        match given == wanted {
            true => Ok(situation),
            false => Err(format!("{} gives {given:?}, not {wanted:?}", transaction.id)),
        }
    }

    /// What this entry must give, if it is a swap that the job has trusted or had no reason not to.
    fn trusted_swap(
        &self,
        state: &State,
        earlier: &[Entry],
        entry: &Entry,
        given: &[Effect],
    ) -> Option<Vec<Effect>> {
        let Options { gives_lineage, trusts_swaps } = self.options;
        if entry.ddl() != Some(Ddl::Swap) || !trusts_swaps || gives_lineage {
            return None;
        }
        let (create, alters) = ddl::working_table(earlier)?;
        let is_retained = |alter: &&Entry| {
            alter.is_in_binlog() && alter.start.file >= state.nodes[self.node].files[0].number
        };
        let has_no_excuse = self.sink.followed.contains(&create.transaction.id)
            && (1..=ALTERS_MAX).contains(&alters.len())
            && alters.iter().all(is_retained)
            && !["a reset", "a bit is flipped"].iter().any(|fault| state.reached.contains(fault));
        let texts = alters.iter().filter_map(|alter| alter.ddl()).map(|alter| Effect::Alter(alter.sql()));
        (has_no_excuse || given != [Effect::Replace]).then(|| texts.chain([Effect::CheckSwap]).collect())
    }
}

pub(super) fn may_have_gap(state: &State) -> bool {
    GAPS.iter().any(|crash| state.reached.contains(crash))
}

/// If this is an `XA COMMIT`, the last swap since its transaction was prepared.
fn swap_under<'a>(earlier: &'a [Entry], commit: &Entry) -> Option<&'a Entry> {
    let Body::XaCommit(xid) = commit.transaction.body else { return None };
    let done = earlier.iter().rev().filter(|entry| entry.state != node::State::Undone);
    done.take_while(|entry| !matches!(entry.transaction.body, Body::XaPrepare(own, _) if own == xid))
        .find(|entry| entry.ddl() == Some(Ddl::Swap))
}

/// `found` was read from this part of the binlog, for a job that has the transactions `held`.
pub(super) fn check_lineage(
    state: &mut State,
    node: usize,
    part: Range<Position>,
    held: &Held,
    found: &[Lineage],
) -> Verdict {
    let is_due = |entry: &&Entry| {
        entry.is_in_binlog() && part.contains(&entry.start) && !held.contains(&entry.transaction.id)
    };
    let wanted = Vec::from_iter(state.nodes[node].entries.iter().filter(is_due).filter_map(Entry::lineage));
    if !found.is_empty() {
        state.reach("lineage is read ahead");
    }
    if found == wanted {
        Ok(())
    } else {
        Err(format!("the lineage of {part:?} is {found:?}, not {wanted:?}"))
    }
}

/// A dump must be asked for from the start of an event. Otherwise a server may take any bytes for one.
pub(super) fn check_request(state: &State, node: usize, from: Position) -> Verdict {
    let is_inside_event = state.nodes[node].files.iter().any(|file| {
        let contents = file.contents();
        file.number == from.file
            && from.offset < contents.size_bytes
            && !contents.events.contains_key(&from.offset)
    });
    // After a reset, the position may be one of the old binlog.
    match is_inside_event && !state.reached.contains("a reset") {
        true => Err(format!("node {node} is asked for a dump from {from:?}, where no event begins")),
        false => Ok(()),
    }
}

/// Whether this is an `XA COMMIT` whose rows may not be had from the binlog.
fn may_lack_prepare(state: &State, node: &Node, commit: &Entry) -> bool {
    let Body::XaCommit(xid) = commit.transaction.body else { return false };
    let earlier = node.entries.iter().take_while(|entry| entry.transaction.id != commit.transaction.id);
    let prepares = earlier.filter(|entry| entry.state != node::State::Undone);
    let prepare = prepares
        .filter(|entry| matches!(entry.transaction.body, Body::XaPrepare(own, _) if own == xid))
        .last();
    let is_damaged = may_have_gap(state) || state.reached.contains("a bit is flipped");
    is_damaged || prepare.is_none_or(|entry| !entry.is_in_binlog() || entry.start.file < node.files[0].number)
}

/// Follows the proofs of one run. Each counts once no later one names what it did.
#[derive(Debug)]
pub(super) struct ProofCheck {
    /// Where the run began, and what the job had then.
    from: Position,
    held: Held,
    waiting: Vec<Proof>,
    /// The furthest that any has shown everything to be visible.
    pub(super) proved: Position,
}

impl ProofCheck {
    pub(super) fn new(from: Position, held: Held) -> Self {
        Self { from, held, waiting: Vec::new(), proved: Position::default() }
    }

    pub(super) fn take(&mut self, state: &mut State, node: usize, proof: Proof) -> Verdict {
        for older in &mut self.waiting {
            older.named.retain(|name| proof.named.contains(name));
        }
        self.waiting.push(proof);
        for Proof { end, unnamed, .. } in self.waiting.extract_if(.., |proof| proof.named.is_empty()) {
            let entries = &state.nodes[node].entries;
            // The stream gives no changes for a transaction that the job has, so nothing could correct a read that misses it.
            let is_skipped =
                |entry: &Entry| self.from <= end && unnamed == 0 && self.held.contains(&entry.transaction.id);
            let claimed = entries
                .iter()
                .rev()
                .filter(|entry| entry.is_in_binlog() && (entry.end <= end || is_skipped(entry)));
            let mut claimed = claimed.skip(unnamed.try_into().unwrap_or(usize::MAX));
            if let Some(entry) =
                claimed.find(|entry| entry.is_unfinished() && !entry.transaction.effects.is_empty())
            {
                return Err(format!(
                    "a proof up to {end:?} but for {unnamed} claims {}, which is invisible",
                    entry.transaction.id
                ));
            }
            if entries.iter().any(|entry| entry.state == node::State::Ordered) {
                state.reach("a proof beside an XA COMMIT under way");
            }
            if unnamed == 0 {
                self.proved = self.proved.max(end);
            }
        }
        Ok(())
    }
}

/// A SELECT has seen the first `seen` entries, and the commit of the XA transaction `early`. `mark` was read after it.
pub(super) fn check_high_mark(node: &Node, seen: usize, early: Option<u8>, mark: Position) -> Verdict {
    let is_commit =
        |entry: &&Entry| matches!(entry.transaction.body, Body::XaCommit(xid) if Some(xid) == early);
    let covers_early =
        early.is_none() || node.entries[seen..].iter().find(is_commit).is_some_and(|entry| entry.end <= mark);
    match covers_early && node.entries[..seen].iter().all(|entry| entry.end <= mark) {
        true => Ok(()),
        false => Err(format!("the high mark {mark:?} is before a transaction that a SELECT has seen")),
    }
}

/// Whether a job that has the transactions `held` has stopped with this `cause` for one that it lacks and cannot follow.
pub(super) fn is_before_flaw(state: &State, node: usize, held: &Held, cause: &str) -> bool {
    let mut lacked =
        state.nodes[node].entries.iter().map(|entry| &entry.transaction).filter(|it| !held.contains(&it.id));
    lacked.any(|it| matches!(it.body, Body::Flawed(flaw, _) if cause.contains(flaw.words())))
}

/// Whether a job that last read the binlog of `node` at `position` has a reason to stop on the node `here`. A young job may not yet
/// know its GTIDs.
pub(super) fn may_stop(state: &State, here: usize, node: usize, position: Position, is_young: bool) -> bool {
    let has = |situation: &str| state.reached.contains(situation);
    let Node { settings, files, .. } = &state.nodes[here];
    if has("a reset") || has("a bit is flipped") {
        return true;
    }
    if here == node {
        return position.file < files[0].number;
    }
    let is_odd =
        ["a replica that is behind", "a replica with the same id", "a torn file", "a crash without syncs"];
    is_young || !settings.has_gtids || files[0].number > 1 || is_odd.into_iter().any(has)
}
