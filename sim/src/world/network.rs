//! The replica as a node of its own, and the connections to it.

use std::any::Any;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use madsim::net::{Endpoint, Receiver, Sender};
use madsim::rand::{Rng, thread_rng};
use plimsoll_engine::source::LogEvent;
use plimsoll_engine::{Error, ErrorKind, Result};

use super::clock::{SimClock, between, sleep};
use crate::lock;
use crate::model::{self, Dump, Replica, Transport};
use crate::witness::{Situation, Witness};

/// An address on madsim's network, which exists only in memory.
pub(super) const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 1), 3306));

type Payload = Box<dyn Any + Send + Sync>;
type Packet = Result<model::Packet>;
type Query = Box<dyn FnOnce(&Replica, SystemTime) -> Payload + Send + Sync>;

enum Message {
    Query(Query),
    Dump(Dump),
}

#[derive(Default)]
pub(super) struct Faults {
    /// For each connection, whether it has gone silent.
    pub(super) connections: Vec<Weak<AtomicBool>>,
    /// How many more events the stream sends before it is cut.
    pub(super) cut_after: Option<usize>,
    /// How many calls come before a slow one, and how slow that is.
    pub(super) slow_call: Option<(u8, Duration)>,
    /// Until when the stream is slow.
    pub(super) slow_until: Option<Instant>,
}

/// The server's end of a connection.
struct Line {
    sender: Sender,
    silent: Arc<AtomicBool>,
}

impl Line {
    async fn send(&self, payload: Payload) -> std::io::Result<()> {
        if self.silent.load(Relaxed) {
            self.sender.closed().await;
        }
        self.sender.send(payload).await
    }
}

/// The server's side.
pub(super) struct Server {
    pub(super) replica: Arc<Replica>,
    pub(super) faults: Mutex<Faults>,
    pub(super) witness: Arc<Witness>,
    /// The most output that any packet so far could make.
    pub(super) packet_bytes: AtomicUsize,
}

impl Server {
    pub(super) async fn listen(self: Arc<Self>) {
        let endpoint = Endpoint::bind(ADDRESS).await.expect("the node has its address to itself");
        while let Ok((sender, receiver, _)) = endpoint.accept1().await {
            madsim::task::spawn(Arc::clone(&self).serve(sender, receiver));
        }
    }

    async fn serve(self: Arc<Self>, sender: Sender, mut receiver: Receiver) -> std::io::Result<()> {
        let silent = Arc::new(AtomicBool::new(false));
        lock(&self.faults).connections.push(Arc::downgrade(&silent));
        let line = Line { sender, silent };
        loop {
            match *receiver.recv().await?.downcast().expect("clients send messages") {
                Message::Query(query) => {
                    // A query may wait for its turn, and so see writes that came after the one before it.
                    if thread_rng().gen_ratio(1, 16) {
                        sleep(between(1, 12)).await;
                    }
                    let answer = query(&self.replica, SystemTime::now());
                    if let Some(delay) = self.slowness() {
                        sleep(delay).await;
                    }
                    line.send(answer).await?;
                }
                Message::Dump(dump) => return self.dump(dump, &line).await,
            }
        }
    }

    fn slowness(&self) -> Option<Duration> {
        let slow_call = &mut lock(&self.faults).slow_call;
        let (before, delay) = slow_call.take()?;
        *slow_call = before.checked_sub(1).map(|before| (before, delay));
        (before == 0).then_some(delay)
    }

    async fn dump(&self, dump: Dump, line: &Line) -> std::io::Result<()> {
        let now = SystemTime::now();
        let hidden = {
            let database = self.replica.database();
            let before = database.binlog().items.iter().filter(|item| item.end <= dump.from.position);
            before.filter_map(|item| item.entry).any(|entry| !database.shows(entry, now))
        };
        self.witness.count_if(hidden, Situation::HiddenAtStart);
        let mut packets = Arc::clone(&self.replica).dump(SimClock::default(), dump);
        while let Some(packet) = packets.next().await {
            let Ok(mut events) = packet else { return line.send(Box::new(packet)).await };
            if lock(&self.faults).slow_until.is_some_and(|until| Instant::now() < until) {
                sleep(between(10, 60)).await;
            }
            let sizes = events.iter().map(|event| match event {
                LogEvent::Rows(_, rows) => 100 + rows.changes.size_bytes() + rows.changes.len(),
                LogEvent::Ddl(_) | LogEvent::Alter(..) => 300,
                _ => 0,
            });
            self.packet_bytes.fetch_max(sizes.sum(), Relaxed);
            let cut = {
                let cut_after = &mut lock(&self.faults).cut_after;
                let cut = cut_after.take_if(|left| *left < events.len());
                cut_after.iter_mut().for_each(|left| *left -= events.len());
                cut
            };
            // Packets end anywhere, also inside a transaction.
            let split = cut
                .or_else(|| thread_rng().gen_ratio(1, 4).then(|| thread_rng().gen_range(0..=events.len())));
            if let Some(split) = split {
                let first: Vec<_> = events.drain(..split).collect();
                line.send(Box::<Packet>::new(Ok(first))).await?;
            }
            if cut.is_some() {
                let inside = !matches!(
                    events[0],
                    LogEvent::Begin(_) | LogEvent::Advance(_) | LogEvent::Gap(..) | LogEvent::Note(..)
                );
                self.witness.count_if(inside, Situation::StreamCutInTransaction);
                break;
            }
            line.send(Box::<Packet>::new(Ok(events))).await?;
        }
        Ok(())
    }
}

/// One process's connections.
#[derive(Default)]
pub(super) struct Client {
    idle: Mutex<Vec<Connection>>,
}

struct Connection {
    sender: Sender,
    receiver: Receiver,
}

fn outage(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Outage, format!("the source's connection failed: {error}"))
}

impl Connection {
    async fn open() -> Result<Self> {
        let endpoint = Endpoint::bind(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0))).await.map_err(outage)?;
        let (sender, receiver) = endpoint.connect1(ADDRESS).await.map_err(outage)?;
        Ok(Self { sender, receiver })
    }

    async fn send(&mut self, message: Message) -> Result<()> {
        self.sender.send(Box::new(message)).await.map_err(outage)
    }

    async fn receive<T: 'static>(&mut self) -> Result<T> {
        Ok(*self.receiver.recv().await.map_err(outage)?.downcast().expect("the answer fits the question"))
    }
}

impl Transport for Client {
    async fn call<T: Send + Sync + 'static>(
        &self,
        query: impl FnOnce(&Replica, SystemTime) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        let idle = lock(&self.idle).pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Connection::open().await?,
        };
        connection.send(Message::Query(Box::new(|replica, now| Box::new(query(replica, now))))).await?;
        let answer = connection.receive().await?;
        lock(&self.idle).push(connection);
        Ok(answer)
    }

    fn dump(&self, dump: Dump) -> BoxStream<'static, Packet> {
        let packets = async move {
            let mut connection = Connection::open().await?;
            connection.send(Message::Dump(dump)).await?;
            Ok(futures::stream::try_unfold(connection, |mut connection| async move {
                Ok(Some((connection.receive::<Packet>().await??, connection)))
            }))
        };
        futures::stream::once(packets).try_flatten().boxed()
    }

    fn reset(&self) {
        lock(&self.idle).clear();
    }
}
