//! Reads a table with no key in one snapshot, and finds out where in the binlog that snapshot stands.

use std::sync::Arc;

use futures::StreamExt;
use mysql_async::Row;
use mysql_async::prelude::Queryable;
use plimsoll_engine::source::{Changes, ChangesWriter, Pages, Window};
use plimsoll_engine::{Error, ErrorKind, Op, Position, Result};
use tokio::sync::{mpsc, oneshot};

use super::query::select_list;
use super::select::push_row;
use crate::server::{Flavor, Link, Server, unless_locked, xa_commits};
use crate::sql;
use crate::types::Layout;

const DOING: &str = "opening a snapshot";

pub(crate) async fn open_snapshot(
    server: Arc<Server>,
    layout: Arc<Layout>,
    rows: usize,
    size_bytes: usize,
) -> Result<(Window, Pages)> {
    let mut link = server.pool.take_as(true).await?;
    let window = match server.flavor {
        Flavor::MySql => open_between_marks(&server, &mut link, &layout).await?,
        Flavor::MariaDb => open_at_position(&server, &mut link, &layout).await?,
    };
    let window = match window {
        Some(window) => window,
        None => Window { opened: false, low: Position::default(), high: server.end(&mut link).await? },
    };

    // Most snapshots of a busy table are of no use. So nothing is read until a page is asked for, and the connection
    // is kept for the next try.
    let (go, asked) = oneshot::channel();
    let (pages, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let read = match asked.await {
            Ok(()) => tokio::select! {
                read = read(&mut link, &layout, rows, size_bytes, &pages) => read,
                () = pages.closed() => return,
            },
            Err(_) => Ok(()),
        };
        let is_idle = read.is_ok();
        drop(pages.send(read.map(|()| None)).await);
        if is_idle && link.run(DOING, "ROLLBACK").await.is_ok() {
            server.pool.put(link);
        }
    });
    let pages = futures::stream::try_unfold((Some(go), receiver), async |(go, mut receiver)| {
        go.map(|go: oneshot::Sender<()>| go.send(()));
        // Only the task's own word ends the table. A task that panicked must not pass for that.
        let page = receiver.recv().await.expect("the task that reads a snapshot says how it ended")?;
        Ok(page.map(|page| (page, (None, receiver))))
    });
    Ok((window, pages.boxed()))
}

/// MySQL says nothing of a snapshot's position, so the marks are taken as closely around it as can be.
async fn open_between_marks(server: &Server, link: &mut Link, layout: &Layout) -> Result<Option<Window>> {
    let proof = server.prove(link).await?;
    let low = if proof.unnamed == 0 && proof.named.is_empty() { proof.end } else { Position::default() };
    if !begin(link, layout, "WITH CONSISTENT SNAPSHOT").await? {
        return Ok(None);
    }
    Ok(Some(Window { opened: true, low, high: server.high_mark(link).await? }))
}

/// MariaDB reports a snapshot's position, which is exact unless an `XA COMMIT` is under way.
async fn open_at_position(server: &Server, link: &mut Link, layout: &Layout) -> Result<Option<Window>> {
    // DDL just after that position would change what the snapshot reads. Another connection keeps it out meanwhile.
    let mut guard = server.pool.take_as(true).await?;
    let mut window = None;
    if begin(&mut guard, layout, "").await? {
        let commits_before = xa_commits(&mut guard).await?;
        let none_prepared = guard.rows::<Row>(DOING, "XA RECOVER").await?.is_empty();
        if begin(link, layout, "WITH CONSISTENT SNAPSHOT").await? {
            window = Some(if none_prepared && xa_commits(&mut guard).await? == commits_before {
                let position = server.snapshot_position(link).await?;
                Window { opened: true, low: position, high: position }
            } else {
                Window { opened: true, low: Position::default(), high: server.end(&mut guard).await? }
            });
        }
    }
    guard.run(DOING, "ROLLBACK").await?;
    server.pool.put(guard);
    Ok(window)
}

/// Starts a transaction that keeps DDL off the table. Returns false if DDL is in the way.
async fn begin(link: &mut Link, layout: &Layout, how: &str) -> Result<bool> {
    link.run(DOING, &format!("START TRANSACTION {how}")).await?;
    let sql = format!("SELECT 1 FROM {} LIMIT 0", sql::table(&layout.table.name));
    Ok(unless_locked(link.run(DOING, &sql).await)?.is_some())
}

async fn read(
    link: &mut Link,
    layout: &Layout,
    rows: usize,
    size_bytes: usize,
    pages: &mpsc::Sender<Result<Option<Changes>>>,
) -> Result<()> {
    let columns = 0..layout.fields.len();
    let doing = format!("copying {}", layout.table.name);
    let sql =
        format!("SELECT {} FROM {}", select_list(layout, columns.clone()), sql::table(&layout.table.name));
    let explain = link.explainer(&doing);
    let client = link.conn.client().map_err(&explain)?;
    let statement = client.prep(sql).await.map_err(&explain)?;
    let mut result = client.exec_iter(&statement, ()).await.map_err(&explain)?;
    let mut page = ChangesWriter::default();
    loop {
        let found = result.next().await.map_err(&explain)?;
        if let Some(found) = &found {
            page.start(Op::Read);
            page.image(|row| push_row(layout, columns.clone(), found, row))?;
        }
        let is_due =
            found.is_none() && page.count() > 0 || page.count() >= rows || page.size_bytes() >= size_bytes;
        if is_due && pages.send(Ok(Some(std::mem::take(&mut page).finish()))).await.is_err() {
            return Err(Error::new(ErrorKind::Stopped, "the snapshot is not wanted any more"));
        }
        if found.is_none() {
            break;
        }
    }
    drop(result);
    client.close(statement).await.map_err(explain)
}
