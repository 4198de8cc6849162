//! The settings once they are checked, and the topic that they give each table.

use std::sync::atomic::AtomicUsize;

use plimsoll_engine::run::TableFilter;
use plimsoll_engine::{MemoryStore, Result, Scratch, Store, TableName};
use plimsoll_kit::sink::{bad_config, refusal};
use plimsoll_kit::{Address, Existing, MakeScratch, Pattern, Routes};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::client::BATCH_BYTES;
use crate::state::{Layout, Target};
use crate::{Decimals, Format, Options, Sasl};

const DEFAULT_PORT: u16 = 9092;
const TOPIC_MAX_BYTES: usize = 249;
/// The client takes milliseconds in 31 bits.
const TRANSACTION_MAX_SECONDS: u32 = 2_000_000;

/// The sink's checked settings.
pub struct Settings {
    pub(crate) address: Address,
    pub(crate) options: Options,
    pub(crate) existing: Existing,
    pub(crate) has_tls: bool,
    pub(crate) drop_removed: TableFilter,
    pub(crate) routes: Routes,
    /// The size up to which a new producer sends records together. It shrinks when a topic is found to take less.
    pub(crate) batch_bytes: AtomicUsize,
    pub(crate) allow_truncate: TableFilter,
    pub(crate) allow_reshape: TableFilter,
    client: ClientConfig,
    scratch: Option<MakeScratch>,
}

impl Settings {
    pub(crate) fn new(target: plimsoll_kit::Target, options: Options) -> Result<Self> {
        let mut address = Address::parse(&target.url, "sink", &["kafka"])?;
        address.port.get_or_insert(DEFAULT_PORT);
        if !address.path.is_empty() {
            return Err(Address::refusal("sink", "kafka", "it has a path"));
        }
        check(&options)?;
        if target.existing == Existing::Adopt {
            return Err(bad_config(
                "the Kafka sink cannot adopt rows, since it compares only the records that the job has written",
                "set existing = \"replace\", with a `start` to write on after the records that are there",
            ));
        }
        Ok(Self {
            client: client(&address, &target, &options)?,
            allow_truncate: Pattern::any_of(&options.allow_truncate)?,
            allow_reshape: Pattern::any_of(&options.allow_reshape)?,
            drop_removed: target.drop_removed()?,
            has_tls: target.tls.is_some(),
            existing: target.existing,
            routes: target.routes,
            batch_bytes: AtomicUsize::new(BATCH_BYTES),
            scratch: target.scratch,
            address,
            options,
        })
    }

    /// What every client is told, and then `own`.
    pub(crate) fn client(&self, own: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.client.clone();
        for (key, value) in own {
            config.set(*key, *value);
        }
        config
    }

    pub(crate) fn scratch(&self) -> Result<Box<dyn Scratch>> {
        self.scratch.as_ref().map_or_else(|| MemoryStore::default().scratch(), |make| make())
    }

    /// Where and how the config has this table written.
    pub(crate) fn target(&self, name: &TableName) -> Result<Target> {
        let Options { format, schemas, decimals, partition_by, ref prefix, .. } = self.options;
        let place = self.routes.place(name);
        let topic = match &self.options.topic {
            Some(topic) => topic.clone(),
            None if place.is_routed || prefix.is_empty() => escape(&place.to_string()),
            None => format!("{prefix}.{}", escape(&place.to_string())),
        };
        if !is_topic(&topic) || topic == self.options.state_topic {
            let lead = format!("route it to a free name of at most {TOPIC_MAX_BYTES} letters");
            return Err(
                refusal(format!("{name} cannot go to a topic named {topic}")).with_parking_of(name, lead)
            );
        }
        let layout = Layout { format, schemas, decimals, partition_by };
        Ok(Target { topic, is_shared: self.options.topic.is_some(), place, layout })
    }
}

fn is_legal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-".contains(&byte)
}

fn is_topic(name: &str) -> bool {
    let is_reserved = ["", ".", "..", "__consumer_offsets", "__transaction_state"].contains(&name);
    name.bytes().all(is_legal) && name.len() <= TOPIC_MAX_BYTES && !is_reserved
}

/// One stand-in for every illegal letter would give most names in other scripts the same topic.
fn escape(name: &str) -> String {
    let piece = |byte| if is_legal(byte) { char::from(byte).to_string() } else { format!("-{byte:02x}") };
    name.bytes().map(piece).collect()
}

fn check(options: &Options) -> Result<()> {
    let names = [
        ("prefix", Some(&options.prefix).filter(|prefix| !prefix.is_empty())),
        ("topic", options.topic.as_ref()),
        ("state_topic", Some(&options.state_topic)),
    ];
    for (key, name) in names {
        if let Some(name) = name.filter(|name| !is_topic(name)) {
            let cause = format!("the sink's `{key}` is {name:?}, which Kafka does not take for a topic");
            return Err(bad_config(
                cause,
                "use at most 249 ASCII letters, digits, dots, dashes and underscores",
            ));
        }
    }
    let for_debezium = [
        ("schemas", options.schemas),
        ("decimals", options.decimals != Decimals::default()),
        ("tombstones", !options.tombstones),
    ];
    if let Some((key, _)) =
        for_debezium.iter().find(|(_, is_set)| *is_set && options.format != Format::Debezium)
    {
        let cause = format!("the sink's `{key}` is only for Debezium's format");
        return Err(bad_config(cause, "remove it, or set format = \"debezium\""));
    }
    if options.partitions == Some(0) || options.replicas == Some(0) {
        return Err(bad_config(
            "a topic needs a partition and a replica",
            "set `partitions` and `replicas` to 1 or more",
        ));
    }
    if !(1..=TRANSACTION_MAX_SECONDS).contains(&options.transaction_timeout_seconds) {
        let cause = "the sink's `transaction_timeout_seconds` is out of range";
        return Err(bad_config(cause, format!("set it from 1 to {TRANSACTION_MAX_SECONDS}")));
    }
    // It is not shown, since a URL put here by mistake may hold a password.
    let is_broker = |text: &String| {
        !text.contains(['@', '/', ','])
            && text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
    };
    if !options.brokers.iter().all(is_broker) {
        return Err(bad_config("one of the sink's `brokers` is not valid", "write each as host:port"));
    }
    Ok(())
}

fn client(address: &Address, target: &plimsoll_kit::Target, options: &Options) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    let protocol = match (address.user.is_some(), target.tls.is_some()) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    config
        .set("bootstrap.servers", [&[address.to_string()], &options.brokers[..]].concat().join(","))
        .set("security.protocol", protocol)
        .set("client.id", "plimsoll")
        // A topic that was deleted must not come back empty and unnoticed.
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("socket.nagle.disable", "true")
        .set("socket.keepalive.enable", "true")
        // A new client waits half of this between its first connection and the next, and a start makes five clients.
        .set("reconnect.backoff.ms", "20")
        .set("reconnect.backoff.max.ms", "1000")
        .set("retry.backoff.ms", "10")
        .set_log_level(RDKafkaLogLevel::Emerg);
    match (&address.user, &address.password, options.sasl) {
        (Some(user), Some(password), sasl) if !password.is_empty() => {
            let mechanism = match sasl.unwrap_or(Sasl::Plain) {
                Sasl::Plain => "PLAIN",
                Sasl::ScramSha256 => "SCRAM-SHA-256",
                Sasl::ScramSha512 => "SCRAM-SHA-512",
            };
            config.set("sasl.mechanism", mechanism).set("sasl.username", user).set("sasl.password", password);
        }
        (None, None, None) => {}
        _ => return Err(Address::refusal("sink", "kafka", "SASL needs both a user and a password")),
    }
    let Some(tls) = &target.tls else { return Ok(config) };
    if tls.server_name.is_some() {
        let cause = "the Kafka sink takes no `server_name`, since each broker's certificate must bear that broker's name";
        return Err(bad_config(cause, "remove it"));
    }
    config.set("ssl.endpoint.identification.algorithm", "https");
    match tls.read_ca()? {
        Some(authorities) => config.set("ssl.ca.pem", authorities),
        None => config.set("ssl.ca.location", "probe"),
    };
    if let Some((certificate, key)) = tls.read_client()? {
        config.set("ssl.certificate.pem", certificate).set("ssl.key.pem", key);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::ErrorKind;

    use super::*;

    fn settings(url: &str, options: &str) -> Result<Settings> {
        Settings::new(plimsoll_kit::Target::new(url), serde_json::from_str(options).unwrap())
    }

    #[test]
    fn a_topic_keeps_what_it_can_of_a_name() {
        let topic = |options, table: &str| {
            settings("kafka://host", options)
                .unwrap()
                .target(&TableName::new("d", table))
                .map(|target| target.topic)
        };
        assert_eq!(topic("{}", "a_b-c").unwrap(), "plimsoll.d.a_b-c");
        assert_eq!(topic(r#"{"prefix":""}"#, "é /").unwrap(), "d.-c3-a9-20-2f");
        assert_eq!(topic(r#"{"topic":"all"}"#, "t").unwrap(), "all");
        assert!(topic("{}", &"é".repeat(64)).is_err());
        assert!(topic(r#"{"topic":"_plimsoll"}"#, "t").is_err());
    }

    #[test]
    fn adoption_is_refused() {
        let mut target = plimsoll_kit::Target::new("kafka://host");
        target.existing = Existing::Adopt;
        let error = Settings::new(target, serde_json::from_str("{}").unwrap()).err().unwrap();
        assert!(error.kind() == ErrorKind::Config && error.cause().contains("cannot adopt"), "{error}");
    }

    #[test]
    fn bad_settings_are_refused_without_the_password() {
        for (url, options) in [
            ("kafka://user:hidden@host/topic", "{}"),
            ("kafka://user@host", "{}"),
            ("kafka://host", r#"{"sasl":"plain"}"#),
            ("kafka://host", r#"{"topic":"a b"}"#),
            ("kafka://host", r#"{"schemas":true}"#),
            ("kafka://host", r#"{"partitions":0}"#),
            ("kafka://host", r#"{"transaction_timeout_seconds":0}"#),
            ("kafka://host", r#"{"allow_truncate":["orders"]}"#),
            ("kafka://host", r#"{"brokers":["user:hidden@other:9092"]}"#),
        ] {
            let error = settings(url, options).err().unwrap();
            assert!(error.kind() == ErrorKind::Config && !error.to_string().contains("hidden"), "{error}");
        }
    }
}
