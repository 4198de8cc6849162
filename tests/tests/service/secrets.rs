//! A cluster keeps its configs and its token from other clients of ZooKeeper, and off the network.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll_tests::{PASSWORD, Service, TOKEN, ZooKeeper, replay, wait_for};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use zookeeper_client::{Acls, Client, CreateMode, Error};

use crate::cluster::{assert_copied, into_mysql, server_with_sink};
use crate::{JSONL, free_address, shop};

const NEW_TOKEN: &str = "new-0123456789-abcdefghij";

/// Passes connections on, and keeps all that goes either way.
#[derive(Clone, Default)]
struct Sniffer(Arc<Mutex<Vec<u8>>>);

impl Sniffer {
    fn listen(&self, address: &str, to: &str) {
        let listener = TcpListener::bind(address).unwrap();
        let to = to.to_owned();
        let sniffer = self.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&to) else { continue };
                sniffer.pass(near.try_clone().unwrap(), far.try_clone().unwrap());
                sniffer.pass(far, near);
            }
        });
    }

    fn pass(&self, mut from: TcpStream, mut to: TcpStream) {
        let seen = Arc::clone(&self.0);
        let mut buffer = vec![0; 1 << 16];
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                seen.lock().unwrap().extend(&buffer[..length]);
                drop(to.write_all(&buffer[..length]));
            }
            drop(to.shutdown(Shutdown::Both));
        });
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    /// The credential of the first node that logged in to ZooKeeper.
    fn credential(&self) -> String {
        let text = self.text();
        let start = text.find("digest").and_then(|at| Some(at + text[at..].find("plimsoll-")?)).unwrap();
        text[start..][..90].to_owned()
    }
}

/// Another client of ZooKeeper.
struct Other(Client, Runtime);

impl Other {
    fn connect(zookeeper: &ZooKeeper, credential: Option<&str>) -> Self {
        let runtime = Runtime::new().unwrap();
        let connector = Client::connector();
        let connector = credential.iter().fold(connector, |all, own| all.with_auth("digest", own.as_bytes()));
        Self(runtime.block_on(connector.connect(&zookeeper.address)).unwrap(), runtime)
    }

    fn create(&self, path: &str, data: &[u8], mode: CreateMode) -> Result<(), Error> {
        self.1.block_on(self.0.create(path, data, &mode.with_acls(Acls::anyone_all()))).map(drop)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>, Error> {
        self.1.block_on(self.0.get_data(path)).map(|(data, _)| data)
    }

    /// The entry at `path` and all below it.
    fn walk(&self, path: &str) -> BTreeMap<String, Vec<u8>> {
        let names = self.1.block_on(self.0.list_children(path)).unwrap();
        let below = names.iter().flat_map(|name| self.walk(&format!("{path}/{name}")));
        below.chain([(path.to_owned(), self.get(path).unwrap())]).collect()
    }

    /// Waits for the root to close, and fails unless it can then do nothing with any of `entries`.
    fn assert_shut_out(&self, entries: &BTreeMap<String, Vec<u8>>) {
        wait_for("the tree to close", || self.get("/plimsoll").err());
        for path in entries.keys() {
            let child = self.create(&format!("{path}/child"), b"", CreateMode::Persistent);
            let set = self.1.block_on(self.0.set_data(path, b"", None)).map(drop);
            let outcomes = [self.get(path).map(drop), child, set];
            assert!(
                outcomes.iter().all(|own| matches!(own, Err(Error::NoAuth | Error::NoNode))),
                "{path}: {outcomes:?}"
            );
        }
    }
}

/// A node whose traffic with ZooKeeper, and from other nodes, goes through `sniffer`.
fn sniffed(zookeeper: &ZooKeeper, sniffer: &Sniffer, name: &str) -> Service {
    let (way, advertised) = (free_address(), free_address());
    let node = Service::prepare(&["--zookeeper", &way, "--advertise", &advertised, "--node", name], &[]);
    sniffer.listen(&way, &zookeeper.address);
    sniffer.listen(&advertised, &node.address);
    node
}

fn wait_until_protected(node: &Service, times: usize) {
    wait_for("the new key", || (node.log().matches("is protected").count() == times).then_some(()));
}

#[test]
fn no_secret_reaches_zookeeper_or_the_network_and_the_token_can_be_replaced() {
    let server = server_with_sink();
    let zookeeper = ZooKeeper::start();
    let sniffer = Sniffer::default();
    shop(&server, "shop");
    let mut nodes = ["0", "1"].map(|name| sniffed(&zookeeper, &sniffer, name));
    nodes.iter_mut().for_each(Service::launch);
    let pinned = Service::config(&server.url(), "shop", JSONL);
    nodes[0].put("pinned", &pinned);
    nodes[1].put("moving", &into_mysql(&server, "shop", "copy", ""));
    for node in &nodes {
        ["pinned", "moving"].iter().for_each(|job| node.wait_until_caught_up(job, &server));
        node.call("POST", "/api/check?job=pinned", &pinned).expect(200);
        std::fs::write(node.path("trace"), node.call("GET", "/api/jobs/pinned/trace", "").body).unwrap();
        replay(&node.path("trace"), &[]).ok();
    }
    let seen = sniffer.text();
    for secret in [TOKEN, PASSWORD, "mysql://", "plimsoll trace", "following"] {
        assert!(!seen.contains(secret), "{secret} has crossed the network");
    }
    assert_eq!(nodes[0].send("POST", "/peer/2", &[], b"GET /peer/1/figures\n").status, 401);
    for path in ["/plimsoll/board/job:pinned", "/plimsoll/state"] {
        assert_eq!(Other::connect(&zookeeper, None).get(path), Err(Error::NoAuth));
    }
    nodes[0].post("moving", "pause", "");
    nodes[0].wait_for_state("moving", "paused");
    let old_holder = Other::connect(&zookeeper, Some(&sniffer.credential()));
    let entries = old_holder.walk("/plimsoll");
    Other::connect(&zookeeper, None).assert_shut_out(&entries);
    nodes[0].post("moving", "resume", "");

    // One by one, and the jobs flow meanwhile.
    for (index, node) in nodes.iter_mut().enumerate() {
        node.stop().ok();
        node.set_token(NEW_TOKEN);
        node.launch();
        node.put(&format!("added{index}"), &pinned);
        server.run(&format!("INSERT INTO shop.a VALUES (1{index}, 'meanwhile')"));
        wait_for("the row", || (server.rows("copy", "a") == server.rows("shop", "a")).then_some(()));
    }
    nodes.iter().for_each(|node| wait_until_protected(node, 2));
    old_holder.assert_shut_out(&entries);
    sniffed(&zookeeper, &sniffer, "late").spawn("127.0.0.1:0").wait().fails(2, &["--token-file"]);
    let mut new = sniffed(&zookeeper, &sniffer, "new");
    new.set_token(NEW_TOKEN);
    new.launch();
    wait_until_protected(&new, 1);
    ["pinned", "added0", "added1"].iter().for_each(|job| new.wait_until_caught_up(job, &server));

    // All at once, and the job moves to a node that never had the first token.
    nodes.iter_mut().for_each(|node| drop(node.stop().ok()));
    new.stop().ok();
    new.set_token("third-0123456789-abcdefghij");
    new.launch();
    wait_until_protected(&new, 2);
    server.run("DELETE FROM shop.b");
    new.wait_until_caught_up("moving", &server);
    assert_copied(&server, "shop", "copy");
    assert!(![TOKEN, NEW_TOKEN, PASSWORD].iter().any(|secret| sniffer.text().contains(secret)));
}

/// The fixture is the tree that commit 61bda1a left with one paused job, `kept`, from `shop.*` into MySQL. Its two URLs are
/// replaced by `SOURCE` and `SINK`.
#[test]
fn an_open_tree_in_format_1_is_protected_once_its_last_old_node_has_gone() {
    let server = server_with_sink();
    let zookeeper = ZooKeeper::start();
    let sniffer = Sniffer::default();
    shop(&server, "shop");
    let (stranger, old_node) = (Other::connect(&zookeeper, None), Other::connect(&zookeeper, None));
    let fixture: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../../fixtures/v1/tree.json")).unwrap();
    for (path, text) in &fixture {
        let text =
            text.replace("SOURCE", &server.url()).replace("SINK", &server.url().replace("cdc:", "sink:"));
        let data = if path.contains("/state/") {
            STANDARD.decode(&fixture[path]).unwrap()
        } else {
            text.into_bytes()
        };
        stranger.create(path, &data, CreateMode::Persistent).unwrap();
    }
    let stores = stranger.walk("/plimsoll/state");

    // A standalone node plays the old one's API.
    let old_api = Service::start(&[]);
    let old_address = free_address();
    let to_old = Sniffer::default();
    to_old.listen(&old_address, &old_api.address);
    let member = json!({ "format": 1, "id": "old", "name": "old", "address": old_address, "process": 1 });
    old_node
        .create("/plimsoll/board/node:old", member.to_string().as_bytes(), CreateMode::Ephemeral)
        .unwrap();
    let mut node = sniffed(&zookeeper, &sniffer, "new");
    node.launch();
    node.call("POST", "/api/workers/new/drain", "").expect(202);
    let config = Service::config(&server.url(), "shop", JSONL);
    node.put("added", &config);
    node.wait_for_job("added", |job| job["node"] == "old");
    node.call("POST", "/api/check?job=added", &config).expect(200);
    let sent = to_old.text();
    assert!(sent.contains("/peer/1/figures") && !sent.contains(TOKEN) && !sent.contains(PASSWORD), "{sent}");
    let added: Value = serde_json::from_slice(&old_node.get("/plimsoll/board/job:added").unwrap()).unwrap();
    assert_eq!((&added["format"], &added["config"]), (&json!(1), &json!(config)));

    drop(old_node);
    wait_until_protected(&node, 1);
    let holder = Other::connect(&zookeeper, Some(&sniffer.credential()));
    let entries = holder.walk("/plimsoll");
    stranger.assert_shut_out(&entries);
    assert!(entries.values().all(|data| !String::from_utf8_lossy(data).contains(PASSWORD)));
    assert!(stores.iter().all(|(path, data)| entries[path] == *data));

    // Its passwords still work. Without the resync, it would refuse this other server.
    node.call("POST", "/api/workers/new/undrain", "").expect(202);
    node.post("kept", "resync", "");
    node.post("kept", "resume", "");
    node.wait_until_caught_up("kept", &server);
    assert_copied(&server, "shop", "copy");
}

/// The fixture is a tree and a node's two files under [`TOKEN`], with the credential that the node logged in with.
#[test]
fn a_tree_with_jobs_in_format_2_opens_by_its_token_or_by_a_folder_that_had_it() {
    let fixture: Value = serde_json::from_str(include_str!("../../fixtures/v2/tree.json")).unwrap();
    let zookeeper = ZooKeeper::start();
    let Other(client, runtime) = Other::connect(&zookeeper, fixture["credential"].as_str());
    let private = CreateMode::Persistent.with_acls(Acls::creator_all());
    for (path, text) in fixture["entries"].as_object().unwrap() {
        runtime.block_on(client.create(path, text.as_str().unwrap().as_bytes(), &private)).unwrap();
    }
    let mut nodes = [(); 2].map(|()| Service::prepare(&["--zookeeper", &zookeeper.address], &[]));
    nodes[1].set_token(NEW_TOKEN);
    std::fs::create_dir_all(nodes[1].path("service")).unwrap();
    for name in ["node.json", "keys.json"] {
        std::fs::write(nodes[1].path("service").join(name), fixture[name].as_str().unwrap()).unwrap();
    }
    for node in &mut nodes {
        node.launch();
        assert!(node.job("kept")["config"].as_str().unwrap().contains("mysql://cdc:***@127.0.0.1:1"));
    }
}
