//! Runs the examples in the README and the docs. It needs MySQL 8 or later, which makes its own certificates.
//!
//! A block is marked by the words after its language:
//!
//! | Fence | What the test does |
//! |---|---|
//! | `sql run` | Runs it as root. |
//! | `sql run postgres` | Runs each line on PostgreSQL, as its superuser. |
//! | `sh run` | Runs it in bash. Every command must succeed. |
//! | `console run` | Runs each line that begins with `$ `, whose output must end with the lines that follow. `...` is any text. |
//! | `toml run FILE` | Writes the file. |
//! | `toml add FILE` | Appends to the file. |
//!
//! `setup` in place of `run` marks the tutorial's first blocks. Every page begins with those, in a folder of its own.
//! A block that names a server's usual port on 127.0.0.1, such as 6379, gets a real server of that kind.

use std::cell::OnceCell;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use plimsoll_tests::{
    Broker, Job, OpenSearch, PostgresServer, RedisServer, Running, Server, ZooKeeper, built,
};
use toml::{Table, Value};

const TUTORIAL: &str = "docs/tutorial.md";
/// The pages that need no example which runs here. They are for look-up, or are about the code.
const REFERENCE: [&str; 7] =
    ["architecture", "compatibility", "development", "glossary", "guarantee", "simulator", "speed"];
/// Cargo has built those programs along with the tests.
const CARGO_RUN_CACHE: &str = "cargo run -q -p plimsoll-embed --example cache --";
const CARGO_RUN_COUNTS: &str = "cargo run -q -p plimsoll-kit --example counts --";
/// `verify` and `replay` exit with it when they find differences.
const DIFFERS: i32 = 3;

struct Block {
    /// The words of its fence.
    marks: Vec<String>,
    text: String,
}

impl Block {
    fn marks(&self) -> Vec<&str> {
        self.marks.iter().map(String::as_str).collect()
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> Vec<String> {
    let names = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut pages = Vec::from_iter(names.map(|name| format!("docs/{}", name.display())));
    pages.retain(|page| page.ends_with(".md"));
    pages.push("README.md".to_owned());
    pages.sort();
    pages
}

fn blocks(page: &str) -> Vec<Block> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let mut lines = text.lines();
    let mut blocks = Vec::new();
    while let Some(fence) = lines.find_map(|line| line.trim_start().strip_prefix("```")) {
        let body = lines.by_ref().take_while(|line| line.trim() != "```");
        let text = body.map(|line| format!("{line}\n")).collect();
        blocks.push(Block { marks: fence.split_whitespace().map(String::from).collect(), text });
    }
    blocks
}

/// The source, and the other servers. Each of those is started when a page first names it.
struct Servers {
    source: Server,
    elasticsearch: OnceCell<OpenSearch>,
    kafka: OnceCell<Broker>,
    postgres: OnceCell<PostgresServer>,
    redis: OnceCell<RedisServer>,
    zookeeper: OnceCell<ZooKeeper>,
}

impl Servers {
    fn new() -> Self {
        Self {
            source: Server::start(&[]),
            elasticsearch: OnceCell::new(),
            kafka: OnceCell::new(),
            postgres: OnceCell::new(),
            redis: OnceCell::new(),
            zookeeper: OnceCell::new(),
        }
    }

    fn postgres(&self) -> &PostgresServer {
        self.postgres.get_or_init(|| PostgresServer::start(&[]))
    }

    /// The port of the server that the docs show on `usual`.
    fn port(&self, usual: &str) -> Option<u16> {
        Some(match usual {
            "2181" => {
                self.zookeeper.get_or_init(ZooKeeper::start).address.rsplit_once(':')?.1.parse().ok()?
            }
            "3306" | "3307" => self.source.port,
            "5432" => self.postgres().port,
            "6379" => self.redis.get_or_init(|| RedisServer::start(&[])).port,
            "9092" => self.kafka.get_or_init(Broker::start).port,
            "9200" => self.elasticsearch.get_or_init(|| OpenSearch::start(&[])).port,
            _ => return None,
        })
    }
}

/// What a reader of one page has: servers, a folder and a shell.
struct Reader<'a> {
    page: &'a str,
    servers: &'a Servers,
    folder: tempfile::TempDir,
    http_ports: [u16; 2],
}

impl<'a> Reader<'a> {
    fn new(page: &'a str, servers: &'a Servers) -> Self {
        let server = &servers.source;
        server.run("DROP DATABASE IF EXISTS shop; DROP USER IF EXISTS cdc");
        let folder = tempfile::tempdir().unwrap();
        fs::copy(server.folder.join("data/ca.pem"), folder.path().join("ca.pem")).unwrap();
        fs::write(folder.path().join(".env"), "").unwrap();
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        Self { page, servers, folder, http_ports: free.map(|free| free.local_addr().unwrap().port()) }
    }

    /// The text, with the test's own ports in place of those that the docs show.
    fn with_own_ports(&self, text: &str) -> String {
        let mut parts = text.split("127.0.0.1:");
        let mut own = parts.next().unwrap().to_owned();
        for part in parts {
            let rest = part.trim_start_matches(|char: char| char.is_ascii_digit());
            let port = match &part[..part.len() - rest.len()] {
                "7070" => self.http_ports[0],
                "7071" => self.http_ports[1],
                other => self
                    .servers
                    .port(other)
                    .unwrap_or_else(|| panic!("{}: the test has nothing on port {other}", self.page)),
            };
            own += &format!("127.0.0.1:{port}{rest}");
        }
        own
    }

    fn follow(&self, block: &Block) {
        let text = self
            .with_own_ports(&block.text)
            .replace(CARGO_RUN_CACHE, "cache")
            .replace(CARGO_RUN_COUNTS, "counts");
        match block.marks()[..] {
            ["sql", "run" | "setup"] => self.servers.source.run(&text),
            ["sql", "run", "postgres"] => {
                text.lines().for_each(|line| drop(self.servers.postgres().psql("admin", "postgres", line)));
            }
            ["sh", "run" | "setup"] => self.shell(&text, &[]),
            ["console", "run"] => {
                for step in format!("\n{text}").split("\n$ ").skip(1) {
                    let lines = Vec::from_iter(step.lines());
                    self.shell(lines[0], &lines[1..]);
                }
            }
            ["toml", "run" | "setup", file] => fs::write(self.folder.path().join(file), text).unwrap(),
            ["toml", "add", file] => {
                let path = self.folder.path().join(file);
                fs::write(&path, fs::read_to_string(&path).unwrap() + &text).unwrap();
            }
            ref marks => panic!("{}: a block is marked {marks:?}", self.page),
        }
    }

    /// Exported variables last to the next call. What the script leaves in the background is stopped.
    fn shell(&self, script: &str, shown: &[&str]) {
        let ending = "trap 'export -p >.env; for job in $(jobs -p); do kill $job; done; wait' EXIT";
        let postgres =
            std::env::var_os("PLIMSOLL_POSTGRES").expect("PLIMSOLL_POSTGRES is set: run `make test`");
        let folders =
            [built("plimsoll"), built("examples/cache"), postgres.into()].map(|own| own.with_file_name(""));
        let path =
            std::env::join_paths(folders.into_iter().chain(["/usr/bin".into(), "/bin".into()])).unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &format!(". ./.env\n{ending}\n{script}")])
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", path);
        let ended = Running::start(&mut bash).wait();
        // Data goes to standard output, and a summary to standard error.
        let is_shown = [&ended.stdout, &ended.stderr].iter().any(|output| ends_with(output, shown));
        let is_expected_status = ended.code == Some(0) || ended.code == Some(DIFFERS) && !shown.is_empty();
        assert!(
            is_shown && is_expected_status,
            "{}: `{script}` should show {shown:?}: {ended:#?}",
            self.page
        );
    }
}

fn ends_with(output: &str, shown: &[&str]) -> bool {
    let mut lines = output.lines().rev();
    shown.iter().rev().all(|shown| {
        lines.next().is_some_and(|line| match shown.split_once("...") {
            Some((start, end)) => line.starts_with(start) && line.ends_with(end),
            None => line == *shown,
        })
    })
}

#[test]
fn the_marked_examples_run_as_shown() {
    let servers = Servers::new();
    let mut setup = blocks(TUTORIAL);
    setup.retain(|block| block.marks().contains(&"setup"));
    for page in pages() {
        let mut examples = blocks(&page);
        examples.retain(|block| block.marks.len() > 1 && !block.marks().contains(&"setup"));
        if examples.is_empty() {
            let is_reference = REFERENCE.iter().any(|name| page == format!("docs/{name}.md"));
            assert!(is_reference, "{page} has no example that runs");
            continue;
        }
        let reader = Reader::new(&page, &servers);
        setup.iter().chain(&examples).for_each(|block| reader.follow(block));
    }
}

/// Adds a part of a config to the whole. A sink of a named kind replaces the one before, and keys under no heading are the sink's.
fn add_part(config: &mut Table, mut part: Table) {
    if !part.contains_key("state_dir") && part.values().any(|value| !value.is_table()) {
        part = Table::from_iter([("sink".to_owned(), part.into())]);
    }
    for (key, value) in part {
        match (config.get_mut(&key), value) {
            (Some(Value::Table(known)), Value::Table(more)) if !more.contains_key("kind") => {
                known.extend(more)
            }
            (_, value) => drop(config.insert(key, value)),
        }
    }
}

#[test]
fn every_toml_block_is_a_config_or_part_of_one() {
    let parse = |page: &str, block: &Block| {
        block.text.parse::<Table>().unwrap_or_else(|error| panic!("{page}: {error}"))
    };
    let is_toml = |block: &&Block| block.marks().first() == Some(&"toml");
    let least = parse(TUTORIAL, blocks(TUTORIAL).iter().find(is_toml).unwrap());
    for page in pages() {
        let mut config = least.clone();
        for part in blocks(&page).iter().filter(is_toml).map(|block| parse(&page, block)) {
            let is_cargo_manifest = part.contains_key("dependencies");
            if !is_cargo_manifest {
                add_part(&mut config, part);
                // `status` reads the whole config, and connects to nothing.
                let ended = Job::new(&config.to_string()).run("status", &[]);
                assert_eq!(ended.code, Some(0), "{page}: {}\n{config}", ended.stderr);
            }
        }
    }
}
