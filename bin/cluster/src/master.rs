//! What the elected node does: assigns jobs, replaces the key, and removes the stores of deleted ones.

use std::time::Duration;

use futures::future::try_join_all;
use plimsoll_engine::{Error, Result};

use crate::node::{CALLS_AT_ONCE, RETRY_AFTER};
use crate::placement::{self, Move};
use crate::records::{DELETED, JOB, REBALANCE, store_of, watched_path};
use crate::{Node, Op, Tree, admin};

/// So that a burst of changes makes one plan.
const GATHER_FOR: Duration = Duration::from_millis(20);

/// It never returns.
pub(crate) async fn lead(node: &Node, grace: Duration) {
    let mut cluster = node.cluster();
    let mut term = None;
    loop {
        let (leads, loads) = {
            let cluster = cluster.borrow_and_update();
            (cluster.is_master && cluster.is_connected(), cluster.loads)
        };
        if !leads {
            term = None;
        } else if term.replace(loads) != Some(loads) {
            node.clock.sleep(grace).await;
            continue;
        } else if let Err(error) = act(node).await {
            tracing::warn!("cannot assign jobs: {}", error.cause());
            node.clock.sleep(RETRY_AFTER).await;
            continue;
        }
        node.change(&cluster).await;
        node.clock.sleep(GATHER_FOR).await;
    }
}

/// Every commit goes through the master's session, so none lands once that is lost.
async fn act(node: &Node) -> Result<()> {
    let (tree, moves, rebalances, deleted) = {
        let cluster = node.cluster.borrow();
        let Some(tree) = cluster.tree.clone() else { return Ok(()) };
        let deleted = cluster
            .deleted
            .iter()
            .filter(|(_, deleted)| deleted.node.is_none())
            .map(|(id, _)| id.clone())
            .next();
        (tree, placement::plan(&cluster, cluster.must_rebalance), cluster.must_rebalance, deleted)
    };
    for moves in moves.chunks(CALLS_AT_ONCE) {
        try_join_all(moves.iter().map(|one| assign(node, &*tree, one))).await?;
    }
    node.replace_key(&*tree).await?;
    if rebalances {
        tree.commit(vec![Op::Delete(watched_path(REBALANCE, ""), None)]).await?;
        node.refresh(&*tree, REBALANCE).await?;
    }
    // One at a time, so that no job waits long for its node.
    if let Some(id) = deleted {
        let store = store_of(&id);
        for names in tree.children(&store).await?.chunks(CALLS_AT_ONCE) {
            tree.commit(names.iter().map(|name| Op::Delete(format!("{store}/{name}"), None)).collect())
                .await?;
        }
        tree.commit(vec![Op::Delete(store, None), Op::Delete(watched_path(DELETED, &id), None)]).await?;
        node.refresh(&*tree, &format!("{DELETED}{id}")).await?;
    }
    Ok(())
}

async fn assign(node: &Node, tree: &dyn Tree, (name, planned, home): &Move) -> Result<()> {
    let assigned = admin::update(node, tree, name, |job| {
        if (&job.id, &job.node) == (&planned.id, &planned.node) {
            job.node = Some(home.clone());
            job.revision += 1;
        }
        Ok::<_, Error>(())
    });
    assigned.await?;
    node.refresh(tree, &format!("{JOB}{name}")).await
}
