//! Gathers writes into rounds, and sends one round while the next is gathered.
//!
//! A round has only the last write to each document, and begins once the one before it is done. So a run's writes to a
//! document are in order however long some are held up, with no help from the server's memory of deletes.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use plimsoll_engine::{OwnedRow, Result};
use plimsoll_kit::json;
use plimsoll_kit::sink::{blocking, joined};
use tokio::task::JoinSet;

use crate::bulk::{self, Item, Output};
use crate::collisions::{self, Marks};
use crate::destination::Cluster;
use crate::scan::{Hit, Scan};
use crate::versions::Conflicts;

/// About what an item's first line takes.
const ACTION_BYTES: usize = 150;

pub(crate) enum Action {
    Put(OwnedRow),
    Delete(OwnedRow),
    /// Replaces a document that a search has found, or with no `source` deletes it.
    Found {
        id: String,
        routing: Option<String>,
        source: Option<Vec<u8>>,
    },
}

struct Pending {
    output: Arc<Output>,
    version: u64,
    action: Action,
}

/// Dropping it ends the requests under way.
pub(crate) struct Pipeline {
    cluster: Arc<Cluster>,
    pub(crate) marks: Marks,
    gathered: Vec<Pending>,
    gathered_bytes: usize,
    sending: JoinSet<Result<Conflicts>>,
    conflicts: Conflicts,
}

impl Pipeline {
    pub(crate) fn new(cluster: Arc<Cluster>, marks: Marks) -> Self {
        Self {
            cluster,
            marks,
            gathered: Vec::new(),
            gathered_bytes: 0,
            sending: JoinSet::new(),
            conflicts: Conflicts::default(),
        }
    }

    pub(crate) async fn push(&mut self, output: &Arc<Output>, version: u64, action: Action) -> Result<()> {
        self.gathered_bytes += ACTION_BYTES
            + match &action {
                Action::Put(row) => row.as_row().as_bytes().len() + output.codec.overhead_bytes(),
                Action::Delete(row) => row.as_row().as_bytes().len(),
                Action::Found { id, source, .. } => id.len() + source.as_ref().map_or(0, Vec::len),
            };
        self.gathered.push(Pending { output: Arc::clone(output), version, action });
        let options = &self.cluster.options;
        if self.gathered_bytes >= options.bulk_bytes * options.bulk_requests {
            self.send_round().await?;
        }
        Ok(())
    }

    /// Gives each document of a scan the version and the source that `replace` makes of it, or with no source deletes it.
    pub(crate) async fn replace_all(
        &mut self,
        mut scan: Scan<'_>,
        output: &Arc<Output>,
        replace: impl Fn(&Hit) -> Result<(u64, Option<Vec<u8>>)> + Send + Sync + 'static,
    ) -> Result<()> {
        let replace = Arc::new(replace);
        while let Some(hits) = scan.next().await? {
            let replace = Arc::clone(&replace);
            let replaced = blocking(move || hits.into_iter().map(|hit| Ok((replace(&hit)?, hit))).collect());
            let replaced: Vec<_> = replaced.await?;
            for ((version, source), Hit { id, routing, .. }) in replaced {
                self.push(output, version, Action::Found { id, routing, source }).await?;
            }
        }
        self.drain().await.map(drop)
    }

    /// Returns once the server has made all writes so far durable, with the conflicts that the batch has met.
    pub(crate) async fn drain(&mut self) -> Result<&mut Conflicts> {
        if !self.gathered.is_empty() {
            self.send_round().await?;
        }
        self.wait_for_requests(0).await?;
        Ok(&mut self.conflicts)
    }

    async fn send_round(&mut self) -> Result<()> {
        let round = std::mem::take(&mut self.gathered);
        self.gathered_bytes = 0;
        let items = blocking(move || encode(&round)).await?;
        self.wait_for_requests(0).await?;
        let items = collisions::resolve(&self.cluster.client, &self.marks, items).await?;
        for items in into_requests(items, self.cluster.options.bulk_bytes) {
            self.wait_for_requests(self.cluster.options.bulk_requests - 1).await?;
            let cluster = Arc::clone(&self.cluster);
            self.sending.spawn(async move { bulk::send(&cluster.client, items).await });
        }
        Ok(())
    }

    /// Waits until no more than `most` requests are under way.
    async fn wait_for_requests(&mut self, most: usize) -> Result<()> {
        while self.sending.len() > most
            && let Some(outcome) = self.sending.join_next().await
        {
            self.conflicts.join(joined(outcome)?);
        }
        Ok(())
    }
}

fn encode(round: &[Pending]) -> Result<Vec<Item>> {
    let mut seen = HashSet::with_capacity(round.len());
    let mut items = Vec::with_capacity(round.len());
    for Pending { output, version, action } in round.iter().rev() {
        let (id, routing, verb) = match action {
            Action::Put(row) => (output.codec.id(row.as_row())?, None, "index"),
            Action::Delete(row) => (output.codec.id(row.as_row())?, None, "delete"),
            Action::Found { id, routing, source } => {
                (id.clone(), routing.as_ref(), if source.is_some() { "index" } else { "delete" })
            }
        };
        if !seen.insert((&output.alias, id.clone(), routing)) {
            continue;
        }
        let mut lines = Vec::with_capacity(2 * ACTION_BYTES);
        // An equal version is written again: the first attempt may not have reached the replicas or the disk.
        let alias = &output.alias;
        write!(
            lines,
            r#"{{"{verb}":{{"_index":"{alias}","version_type":"external_gte","version":{version},"_id":"#
        )
        .expect("text goes into a vector");
        json::write(&id, &mut lines);
        if let Some(routing) = routing {
            lines.extend_from_slice(br#","routing":"#);
            json::write(routing, &mut lines);
        }
        lines.extend_from_slice(b"}}\n");
        let start = lines.len();
        match action {
            Action::Put(row) => output.codec.write(row.as_row(), &mut lines)?,
            Action::Found { source: Some(source), .. } => lines.extend_from_slice(source),
            _ => {}
        }
        let source = start..lines.len();
        lines.extend((!source.is_empty()).then_some(b'\n'));
        items.push(Item { output: Arc::clone(output), id, version: *version, lines, source });
    }
    items.reverse();
    Ok(items)
}

fn into_requests(items: Vec<Item>, limit_bytes: usize) -> Vec<Vec<Item>> {
    let mut requests = Vec::<Vec<Item>>::new();
    let mut room_bytes = 0;
    for item in items {
        let size_bytes = item.lines.len();
        match requests.last_mut().filter(|_| size_bytes <= room_bytes) {
            Some(request) => request.push(item),
            None => {
                requests.push(vec![item]);
                room_bytes = limit_bytes;
            }
        }
        room_bytes = room_bytes.saturating_sub(size_bytes);
    }
    requests
}
