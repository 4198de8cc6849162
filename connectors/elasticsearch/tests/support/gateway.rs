//! A proxy in front of the shared server, which may answer in its own way.

#![allow(dead_code, reason = "not every target uses it")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use plimsoll_tests::OpenSearch;

pub struct Request {
    head: String,
    pub method: String,
    pub path: String,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    /// The shared server's status and body.
    pub fn pass_on(&self) -> (u16, String) {
        OpenSearch::shared().try_call(&self.method, &self.path, &self.body).unwrap()
    }
}

/// Serves one request.
pub fn serve(
    stream: &mut BufReader<impl Read + Write>,
    answer: impl FnOnce(Request) -> (u16, String),
) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let [method, path] = [0, 1].map(|place| head.split(' ').nth(place).unwrap().to_owned());
    let mut request = Request { head, method, path, body: String::new() };
    let length = request.header("content-length").parse().unwrap_or(0);
    stream.by_ref().take(length).read_to_string(&mut request.body)?;
    let (status, body) = answer(request);
    stream
        .get_mut()
        .write_all(format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
}

/// Returns its URL.
pub fn start(answer: impl Fn(Request) -> (u16, String) + Send + Sync + 'static) -> String {
    let (answer, listener) = (Arc::new(answer), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let (answer, mut stream) = (Arc::clone(&answer), BufReader::new(socket));
            std::thread::spawn(move || while serve(&mut stream, &*answer).is_ok() {});
        }
    });
    url
}
