//! Connections to the simulated servers. Each query takes time, so anything may happen between two of them.

use std::io;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use mysql_async::consts::CapabilityFlags;
use mysql_async::{Conn, Result, Row};
use plimsoll_engine::Position;
use rand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{sleep, timeout};

use super::dump::{Dump, END};
use super::encode::{DESCRIPTION, ROTATE, packed};
use super::node::{self, Node};
use super::world::{Plant, State, Trouble, World};
use super::{oracle, queries};
use crate::server::network::{Account, Network, Session};
use crate::server::wire::Wire;

const LATENCY_MAX_MILLIS: u64 = 40;
/// A larger packet is sent in pieces of this size.
const PIECE_BYTES: usize = 0xff_ffff;
const COM_QUERY: u8 = 3;
const COM_BINLOG_DUMP: u8 = 18;
const OK: [u8; 7] = [0, 0, 0, 2, 0, 0, 0];

impl Network for World {
    fn session<'a>(&'a self, _: &'a Account) -> BoxFuture<'a, Result<Box<dyn Session>>> {
        async { Ok(Box::new(Connection::open(self).await?) as Box<dyn Session>) }.boxed()
    }

    fn wire<'a>(&'a self, _: &'a Account) -> BoxFuture<'a, Result<Wire>> {
        async {
            let connection = Connection::open(self).await?;
            let buffer_bytes = 1 << self.state().random.random_range(7..18);
            // Megabytes would take too long through a small one.
            let has_megabytes = self.state().primary().end().offset > 1 << 20;
            let buffer_bytes = if has_megabytes { 1 << 17 } else { buffer_bytes };
            let (near, socket) = tokio::io::duplex(buffer_bytes);
            tokio::spawn(Peer { connection, socket, number: 0 }.serve());
            Ok(Wire::new(Box::new(near), CapabilityFlags::CLIENT_PROTOCOL_41))
        }
        .boxed()
    }

    fn on_beat(&self, wait: Duration) -> Duration {
        wait
    }
}

struct Connection {
    world: World,
    node: usize,
    /// The node's start in which it was made.
    start: u32,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "node {}", self.node)
    }
}

impl Connection {
    async fn open(world: &World) -> io::Result<Self> {
        world.pause(LATENCY_MAX_MILLIS).await;
        let mut state = world.state();
        match state.primary() {
            Node { is_up: false, .. } => Err(io::ErrorKind::ConnectionRefused.into()),
            node => Ok(Self { world: world.clone(), node: node.index, start: node.starts }),
        }
    }

    fn node<'a>(&self, state: &'a State) -> io::Result<&'a Node> {
        let node = Some(&state.nodes[self.node]).filter(|node| node.is_up && node.starts == self.start);
        node.ok_or(io::ErrorKind::ConnectionReset.into())
    }

    fn answer(&self, sql: &str) -> io::Result<Vec<Row>> {
        let mut state = self.world.state();
        if state.strikes(Trouble::Cut, 0.002) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let node = self.node(&state)?;
        let mut lied = None;
        if let Some(plant @ (Plant::HiddenCommits | Plant::FalseSync)) = state.plant {
            let node = lied.insert(node.clone());
            match plant {
                Plant::HiddenCommits => node.finish_all(),
                _ => node.settings = node::Settings { is_synced: true, ..node.settings },
            }
        }
        Ok(queries::answer(lied.as_ref().unwrap_or(node), sql, state.unix_micros()))
    }
}

impl Session for Connection {
    fn server_version(&self) -> (u16, u16, u16) {
        self.world.state().nodes[self.node].settings.dialect.number
    }

    fn rows<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Result<Vec<Row>>> {
        async {
            self.world.pause(LATENCY_MAX_MILLIS).await;
            let rows = self.answer(sql)?;
            self.world.pause(LATENCY_MAX_MILLIS).await;
            Ok(rows)
        }
        .boxed()
    }

    fn client(&mut self) -> Result<&mut Conn> {
        panic!("the simulated server has no tables to read")
    }

    fn into_client(self: Box<Self>) -> Result<Conn> {
        panic!("the simulated server has no tables to read")
    }
}

/// The server's end of a connection that carries a dump.
struct Peer {
    connection: Connection,
    socket: DuplexStream,
    /// That of the last packet.
    number: u8,
}

impl Peer {
    async fn serve(mut self) -> io::Result<()> {
        let mut heartbeat_every = Duration::MAX;
        loop {
            let mut head = [0; 4];
            self.socket.read_exact(&mut head).await?;
            let mut command = vec![0; u32::from_le_bytes(head) as usize];
            self.socket.read_exact(&mut command).await?;
            self.number = 0;
            self.connection.world.pause(LATENCY_MAX_MILLIS).await;
            if command[0] == COM_BINLOG_DUMP {
                return self.dump(&command, heartbeat_every).await;
            }
            assert_eq!(command[0], COM_QUERY);
            let sql = str::from_utf8(&command[1..]).unwrap();
            if let Some((_, rest)) = sql.split_once("@master_heartbeat_period = ") {
                heartbeat_every = Duration::from_nanos(rest.split(',').next().unwrap().parse().unwrap());
            }
            let packets = match self.connection.answer(sql)?.pop().and_then(|row| row.get::<Vec<u8>, _>(0)) {
                None => vec![OK.to_vec()],
                Some(value) => {
                    vec![
                        vec![1],
                        b"\x03def".to_vec(),
                        END.to_vec(),
                        [packed(value.len()), value].concat(),
                        END.to_vec(),
                    ]
                }
            };
            for packet in packets {
                self.send(&packet).await?;
            }
        }
    }

    async fn dump(&mut self, request: &[u8], heartbeat_every: Duration) -> io::Result<()> {
        let world = self.connection.world.clone();
        let offset = u32::from_le_bytes(*request[1..].first_chunk().unwrap());
        let waits = request[5] & 1 == 0;
        let file = str::from_utf8(&request[11..]).unwrap().strip_prefix("binlog.").unwrap().parse().unwrap();
        let from = Position::new(file, offset.into());
        let mut dump = Dump::new(self.connection.node(&world.state())?, from, waits);
        let verdict = oracle::check_request(&world.state(), self.connection.node, from);
        world.state().keep(verdict);
        let mut must_flip = world.state().flips_in.take_if(|chosen| *chosen == file).is_some();
        let pause_share = [0.0, 0.05, 0.5][world.state().random.random_range(0..3)];
        while !dump.has_ended() {
            let mut packet = dump.next(self.connection.node(&world.state())?);
            if packet.is_none() && timeout(heartbeat_every, world.changed()).await.is_err() {
                packet = dump.heartbeat(self.connection.node(&world.state())?);
            }
            let Some(mut packet) = packet else { continue };
            // Nothing covers the events that come before the checksum's algorithm is known.
            if packet[0] == 0
                && ![ROTATE, DESCRIPTION].contains(&packet[5])
                && (world.strikes(Trouble::Flip, 0.005) || std::mem::take(&mut must_flip))
            {
                let index = world.state().random.random_range(1..packet.len());
                packet[index] ^= 0x10;
                world.state().reach("a bit is flipped");
            }
            if world.strikes(Trouble::Cut, 0.006) {
                return self.cut(&packet).await;
            }
            self.send(&packet).await?;
            if world.chance(pause_share) {
                world.pause(LATENCY_MAX_MILLIS).await;
            }
        }
        Ok(())
    }

    /// Ends the connection inside a packet, or lets it fall silent there.
    async fn cut(&mut self, packet: &[u8]) -> io::Result<()> {
        let framed = self.frame(packet);
        let world = &self.connection.world;
        let sent_bytes = world.state().random.random_range(0..framed.len());
        self.socket.write_all(&framed[..sent_bytes]).await?;
        if world.chance(0.15) {
            sleep(Duration::from_secs(60)).await;
        }
        Ok(())
    }

    async fn send(&mut self, packet: &[u8]) -> io::Result<()> {
        let framed = self.frame(packet);
        self.socket.write_all(&framed).await
    }

    fn frame(&mut self, packet: &[u8]) -> Vec<u8> {
        let mut framed = Vec::new();
        for start in (0..=packet.len()).step_by(PIECE_BYTES) {
            let piece = &packet[start..packet.len().min(start + PIECE_BYTES)];
            self.number = self.number.wrapping_add(1);
            framed.extend_from_slice(&[&piece.len().to_le_bytes()[..3], &[self.number], piece].concat());
        }
        framed
    }
}
