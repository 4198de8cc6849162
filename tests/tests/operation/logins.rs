//! What the job sends when a server asks for one kind of login or another. A mock plays the server, since a real one needs
//! a directory for some kinds, and draws its challenges at random.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use openssl::ssl::{SslAcceptor, SslMethod};
use plimsoll_tests::{Authority, Job, PASSWORD, X509Version};

const CLIENT_SSL: u16 = 0x0800;
/// The error with which the mock answers the first query.
const LOGGED_IN: &str = "this is after the login";

/// Asks each connection to log in with `plugin`, and takes any answer.
struct Mock {
    plugin: &'static str,
    tls: Option<SslAcceptor>,
    /// Each connection takes the next, and the last stays.
    challenges: Mutex<Vec<[u8; 32]>>,
    /// Each answer, with whether it came over TLS.
    answers: Mutex<Vec<(Vec<u8>, bool)>>,
}

impl Mock {
    fn start(plugin: &'static str, has_tls: bool, challenges: &[[u8; 32]]) -> (Arc<Self>, Job) {
        let tls = has_tls.then(|| {
            let folder = tempfile::tempdir().unwrap();
            let (certificate, key) = Authority::new(folder.path(), "ca", X509Version::Three).issue("server");
            let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
            acceptor.set_certificate(&certificate).and_then(|()| acceptor.set_private_key(&key)).unwrap();
            acceptor.build()
        });
        let mock = Arc::new(Self {
            plugin,
            tls,
            challenges: Mutex::new(challenges.into()),
            answers: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let served = Arc::clone(&mock);
        let url = format!("mysql://cdc:{PASSWORD}@{}/", listener.local_addr().unwrap());
        thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = served.greet(client)));
        (mock, Job::jsonl(&url, "shop", 2))
    }

    fn greet(&self, mut client: TcpStream) -> Option<()> {
        let flags = (!CLIENT_SSL | if self.tls.is_some() { CLIENT_SSL } else { 0 }).to_le_bytes();
        let head = b"\x0a8.4.0\0\x01\0\0\0challeng\0";
        let tail = b"\x2d\x02\0\x0f\0\x15\0\0\0\0\0\0\0\0\0\0e of 20 long\0mysql_native_password\0";
        send(&mut client, 0, &[&head[..], &flags, tail].concat())?;
        let (_, response) = receive(&mut client)?;
        if u16::from_le_bytes([response[0], response[1]]) & CLIENT_SSL == 0 {
            return self.challenge(client, 2, false);
        }
        let mut client = self.tls.as_ref()?.accept(client).ok()?;
        receive(&mut client)?;
        self.challenge(client, 3, true)
    }

    fn challenge(&self, mut client: impl Read + Write, number: u8, is_tls: bool) -> Option<()> {
        let challenge = {
            let mut challenges = self.challenges.lock().unwrap();
            if challenges.len() > 1 { challenges.remove(0) } else { challenges[0] }
        };
        send(&mut client, number, &[b"\xfe", self.plugin.as_bytes(), b"\0", &challenge].concat())?;
        let (mut number, mut answer) = receive(&mut client)?;
        if self.plugin == "parsec" {
            send(&mut client, number, b"P\0a salt of 18 bytes")?;
            (number, answer) = receive(&mut client)?;
        }
        self.answers.lock().unwrap().push((answer, is_tls));
        // The client signs a challenge without its last zero, and a real server finds that wrong.
        if challenge[31] == 0 {
            return send(&mut client, number, b"\xff\x15\x04#28000Access denied");
        }
        send(&mut client, number, b"\0\0\0\x02\0\0\0")?;
        let (number, _) = receive(&mut client)?;
        send(&mut client, number, &[b"\xff\x51\x04#HY000", LOGGED_IN.as_bytes()].concat())
    }

    fn take_answers(&self) -> Vec<(Vec<u8>, bool)> {
        std::mem::take(&mut self.answers.lock().unwrap())
    }
}

fn send(client: &mut impl Write, number: u8, payload: &[u8]) -> Option<()> {
    client.write_all(&[&[payload.len() as u8, 0, 0, number], payload].concat()).ok()
}

/// A packet's payload, after the number of the packet that answers it.
fn receive(client: &mut impl Read) -> Option<(u8, Vec<u8>)> {
    let mut header = [0; 4];
    client.read_exact(&mut header).ok()?;
    let mut payload = vec![0; u16::from_le_bytes([header[0], header[1]]).into()];
    client.read_exact(&mut payload).ok().map(|()| (header[3] + 1, payload))
}

#[test]
fn a_password_goes_as_clear_text_only_over_tls() {
    let (mock, job) = Mock::start("mysql_clear_password", true, &[[1; 32]]);
    job.sync().fails(1, &[LOGGED_IN]);
    let answers = mock.take_answers();
    let wanted = (format!("{PASSWORD}\0").into_bytes(), true);
    assert!(!answers.is_empty() && answers.iter().all(|answer| *answer == wanted), "{answers:?}");
    job.edit("/\"", "?ssl-mode=disabled\"");
    job.sync().fails(1, &["clear text", "only over TLS"]);
    assert_eq!(mock.take_answers(), []);

    let (mock, job) = Mock::start("mysql_clear_password", false, &[[1; 32]]);
    job.sync().fails(1, &["clear text", "only over TLS"]);
    assert_eq!(mock.take_answers(), []);
}

#[test]
fn a_challenge_that_ends_in_zero_does_not_stop_a_job() {
    for plugin in ["client_ed25519", "parsec"] {
        let (_, job) = Mock::start(plugin, false, &[[0; 32], [1; 32]]);
        job.sync().fails(1, &[LOGGED_IN]);
    }
}

#[test]
fn a_login_that_cannot_be_given_is_explained() {
    for plugin in ["dialog", "authentication_kerberos_client", "sha256_password"] {
        let (mock, job) = Mock::start(plugin, false, &[[1; 32]]);
        job.sync().fails(1, &[plugin, "ed25519, parsec"]);
        assert!(mock.take_answers().iter().all(|(answer, _)| answer.is_empty()));
    }
    let (_, job) = Mock::start("parsec", false, &[[1; 32]]);
    job.edit(&format!(":{PASSWORD}"), "");
    job.sync().fails(1, &["check the user and the password"]);
}
