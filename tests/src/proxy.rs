//! A TCP proxy on loopback, in front of a test's own server, whose connections can be broken, slowed and counted.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{create, wait_for_line, wait_for_state};
use crate::{Job, PASSWORD, Server};

/// How a connection breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Both ends are told.
    Cut,
    /// Neither is, and nothing more arrives.
    HalfOpen,
}

#[derive(Default)]
struct State {
    /// With none, connections are closed at once.
    target: Option<u16>,
    sockets: Vec<TcpStream>,
    /// The fault that the next connection to have brought this many bytes from the server meets.
    planned: Option<(usize, Fault)>,
    /// How long each 16 KiB from the server is held back.
    pause: Duration,
    /// How often a client has spoken after the server had.
    round_trips: usize,
}

/// A proxy in front of one server.
pub struct Proxy {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    /// Starts a proxy in front of `server`.
    pub fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        proxy.lead_to(Some(server));
        let state = Arc::clone(&proxy.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut locked = state.lock().unwrap();
                let Some(Ok(server)) = locked.target.map(|port| TcpStream::connect(("127.0.0.1", port)))
                else {
                    continue;
                };
                let is_clients_turn = Arc::new(AtomicBool::new(false));
                for (from, to, is_answer) in [(&client, &server, false), (&server, &client, true)] {
                    from.set_nodelay(true).unwrap();
                    let from = from.try_clone().unwrap();
                    let to = to.try_clone().unwrap();
                    let state = Arc::clone(&state);
                    let turn = Arc::clone(&is_clients_turn);
                    thread::spawn(move || carry(from, to, is_answer, &turn, &state));
                }
                locked.sockets.extend([client, server]);
            }
        });
        proxy
    }

    /// The URL of the account `cdc`, through the proxy.
    pub fn url(&self) -> String {
        format!("mysql://cdc:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    /// Cuts every connection, and sends new ones to `server`.
    pub fn lead_to(&self, server: Option<&Server>) {
        let mut state = self.state.lock().unwrap();
        state.target = server.map(|server| server.port);
        state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// Breaks the next connection that brings this many bytes from the server.
    pub fn break_after(&self, size_bytes: usize, fault: Fault) {
        self.state.lock().unwrap().planned = Some((size_bytes, fault));
    }

    /// Whether that has happened.
    pub fn has_broken(&self) -> bool {
        self.state.lock().unwrap().planned.is_none()
    }

    /// Holds back each 16 KiB from the server for this long.
    pub fn slow_down(&self, pause: Duration) {
        self.state.lock().unwrap().pause = pause;
    }

    /// The round trips made since the last call.
    pub fn take_round_trips(&self) -> usize {
        std::mem::take(&mut self.state.lock().unwrap().round_trips)
    }
}

fn carry(
    mut from: TcpStream,
    mut to: TcpStream,
    is_answer: bool,
    is_clients_turn: &AtomicBool,
    state: &Mutex<State>,
) {
    let mut buffer = [0; 1 << 14];
    let mut carried_bytes = 0;
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        carried_bytes += count;
        let (due, pause) = {
            let mut state = state.lock().unwrap();
            state.round_trips += usize::from(is_clients_turn.swap(is_answer, Ordering::SeqCst) && !is_answer);
            (state.planned.take_if(|(bytes, _)| is_answer && *bytes <= carried_bytes), state.pause)
        };
        if is_answer {
            thread::sleep(pause);
        }
        match due {
            // The proxy's own copies keep both sockets open.
            Some((_, Fault::HalfOpen)) => return,
            None if to.write_all(&buffer[..count]).is_ok() => {}
            _ => break,
        }
    }
    [from, to].iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
}

/// Breaks a job's stream in the middle of a transaction. The job must say `words`, and deliver it once.
pub fn assert_survives(server: &Server, database: &str, fault: Fault, words: &str) {
    create(server, database, 300);
    let proxy = Proxy::to(server);
    let job = Job::jsonl(&proxy.url(), database, 1000);
    let mut running = job.start("sync", &[]);
    wait_for_state(&mut running, &job, "following");
    proxy.break_after(1 << 20, fault);
    server.run(&format!(
        "USE {database}; BEGIN; UPDATE t SET note = REPEAT('x', 7000); INSERT INTO t VALUES (0, 0, 'the last'); COMMIT"
    ));
    wait_for_line(&mut running, &job, "the last");
    assert!(proxy.has_broken() && running.said().contains(words), "{}", running.said());
    running.signal(Signal::TERM);
    running.wait().ok();
    let log = job.changelog();
    log.assert_equals(server, database);
    assert_eq!((log.ops["read"], log.ops["update"]), (300, 300));
}
