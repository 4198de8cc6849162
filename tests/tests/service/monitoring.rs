//! Metrics, health and the webhook, of the service and of `plimsoll sync`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use plimsoll_tests::{Answer, Job, Server, Service, wait_for};
use rustix::process::Signal;
use serde_json::Value;

use crate::shop;

/// Takes events, and is too busy for the first try at each.
pub struct Hook {
    pub url: String,
    events: Receiver<Value>,
}

impl Hook {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (sender, events) = channel();
        let url = format!("http://{}/hook-secret", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for (stream, status) in listener.incoming().zip([503, 204].into_iter().cycle()) {
                let mut stream = BufReader::new(stream.unwrap());
                let head = Vec::from_iter(
                    stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()),
                );
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let event = serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
                write!(stream.get_mut(), "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n").unwrap();
                if status == 204 && sender.send(event).is_err() {
                    return;
                }
            }
        });
        Self { url, events }
    }

    #[track_caller]
    pub fn next(&self, kind: &str) -> Value {
        let event = self.events.recv_timeout(Duration::from_secs(90)).unwrap();
        assert_eq!(event["event"], kind, "{event}");
        event
    }
}

pub fn get(address: &str, path: &str) -> Option<Answer> {
    let mut stream = TcpStream::connect(address).ok()?;
    write!(stream, "GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n").ok()?;
    Answer::read(&mut stream).ok()
}

#[test]
fn sync_serves_metrics_and_tells_of_its_lag_and_its_stop() {
    let mut server = Server::start(&[]);
    let hook = Hook::start();
    let address = crate::free_address();
    shop(&server, "shop");
    let monitor = format!("[monitor]\nlisten = '{address}'\nwebhook = '{}'\nlag_limit_seconds = 4", hook.url);
    let job = Job::new(&Service::config(&server.url(), "shop", &monitor));
    let mut running = job.start("sync", &[]);
    let shows = |line: &str| get(&address, "/metrics").is_some_and(|answer| answer.text().contains(line));
    running.wait_until("its copy", |_| shows("plimsoll_job_tables{job_name=\"job\",state=\"live\"} 2\n"));
    server.run("DELETE FROM shop.a");
    running.wait_until("the changes", |_| shows("plimsoll_job_changes_total{job_name=\"job\"} 3\n"));
    assert_eq!(get(&address, "/healthz").unwrap().status, 200);

    server.kill();
    assert!(hook.next("lagging")["lag_seconds"].as_f64().unwrap() > 4.0);
    assert_eq!(get(&address, "/healthz").unwrap().status, 503);
    server.launch();
    hook.next("caught_up");
    running.signal(Signal::TERM);
    assert_eq!(hook.next("stopped")["reason"], "asked");
    assert!(!running.wait().stderr.contains("hook-secret"));

    job.edit("shop.*", "shop.none");
    job.sync().fails(1, &["shop.none"]);
    assert!(hook.next("stopped")["error"]["cause"].to_string().contains("shop.none"));
}

#[test]
fn the_service_tells_of_each_job_and_has_every_metric_that_the_rules_use() {
    let server = Server::shared();
    let hook = Hook::start();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{}\r\n", hook.url)).unwrap();
    let service =
        Service::start(&["--webhook-file", file.path().to_str().unwrap(), "--lag-limit-seconds", "600"]);
    shop(server, "watched");
    let config = Service::config(&server.url(), "watched", "");
    service.put("watched", &config.replace("watched.*", "watched.none"));
    let event = hook.next("stopped");
    assert_eq!((&event["job"], &event["reason"]), (&"watched".into(), &"failed".into()));
    assert_eq!(service.metric("plimsoll_job_state{job_name=\"watched\",state=\"failed\"}"), Some(1.0));
    service.put("watched", &config);
    hook.next("resumed");
    server.run("DELETE FROM watched.a");
    wait_for("the changes", || (service.metric("plimsoll_job_changes_total") == Some(3.0)).then_some(()));
    service.post("watched", "pause", "");
    assert_eq!(hook.next("stopped")["reason"], "asked");

    let metrics = service.call("GET", "/metrics", "").text();
    let words = |text: &'static str| text.split(|own: char| !own.is_ascii_alphanumeric() && own != '_');
    let (rules, manual) =
        (include_str!("../../../scripts/deploy/alerts.yml"), include_str!("../../../docs/monitoring.md"));
    for name in words(rules).chain(words(manual)).filter(|word| word.starts_with("plimsoll_")) {
        // A server that never purges has no such figure.
        let is_optional = name.contains("retention") && (server.is_mariadb || server.is_mysql_5());
        assert!(is_optional || metrics.contains(&format!("# TYPE {name} ")), "{name} is not in {metrics}");
    }
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(name), "the manual lacks {name}");
    }
}
