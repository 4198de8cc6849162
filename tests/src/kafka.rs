//! A throwaway Kafka broker on loopback, which is its own controller.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::server::SUPERVISOR;
use crate::{PASSWORD, wait_for};

/// A test is over before the optimising compiler would pay.
const QUICK_START: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms256m -Xmx768m";
const FULL_SPEED: &str = "-XX:+UseParallelGC -Xms1g -Xmx1g";
/// Confluent Cloud's rules for new topics, as far as they bear on a job.
const HOSTED_POLICY: &str = r#"
public class Hosted implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (topic.topic().startsWith("__")) return;
        var config = topic.configs();
        if (Long.parseLong(config.getOrDefault("segment.bytes", "104857600")) < 52428800
                || config.containsKey("unclean.leader.election.enable")) {
            throw new org.apache.kafka.common.errors.PolicyViolationException("not allowed: " + config);
        }
    }
    public void configure(java.util.Map<String, ?> settings) {}
    public void close() {}
}"#;

/// One broker, from the jars in `PLIMSOLL_KAFKA`.
#[derive(Debug)]
pub struct Broker {
    /// Takes anyone, with no TLS.
    pub port: u16,
    /// If it is [secured](Self::secured), wants TLS and the user `cdc`, by PLAIN or either SCRAM.
    pub login_port: u16,
    /// If it is secured, wants TLS and a client certificate.
    pub certificate_port: u16,
    folder: PathBuf,
    java_flags: &'static str,
    supervisor: Option<Child>,
}

impl Broker {
    /// The broker that the tests of one file share. Each uses topics of its own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(Broker::start);
        &SHARED
    }

    /// Starts a new one.
    pub fn start() -> Self {
        Self::start_with(QUICK_START, None, None)
    }

    /// Starts one that restricts new topics as a hosted service does, and has these further lines of settings.
    pub fn hosted(settings: &str) -> Self {
        Self::start_with(QUICK_START, None, Some(settings))
    }

    /// Starts one that is slower to start and faster to run.
    pub fn for_benchmark() -> Self {
        Self::start_with(FULL_SPEED, None, None)
    }

    /// Starts one with TLS. The PEM file `identity` has its key and its certificate, and `authority` signs its clients'.
    pub fn secured(identity: &Path, authority: &Path) -> Self {
        Self::start_with(QUICK_START, Some((identity, authority)), None)
    }

    fn start_with(java_flags: &'static str, tls: Option<(&Path, &Path)>, hosted: Option<&str>) -> Self {
        let folder = tempfile::Builder::new().prefix("plimsoll-kafka-").tempdir().unwrap().keep();
        let free = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, controller, login_port, certificate_port] =
            free.map(|free| free.local_addr().unwrap().port());
        let mut listeners = format!("OPEN://127.0.0.1:{port}");
        let mut settings = format!(
            "process.roles=broker,controller\nnode.id=1\nlog.dirs={}/data\n\
             controller.quorum.voters=1@127.0.0.1:{controller}\ncontroller.listener.names=CONTROLLER\n\
             inter.broker.listener.name=OPEN\n\
             listener.security.protocol.map=OPEN:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_SSL,CERTIFICATE:SSL\n\
             offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1\n\
             transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n\
             transaction.state.log.num.partitions=1\ntransaction.abort.timed.out.transaction.cleanup.interval.ms=500\n\
             log.cleaner.dedupe.buffer.size=8388608\nlog.index.size.max.bytes=1048576\n",
            folder.display()
        );
        if let Some(own) = hosted {
            settings += &format!("create.topic.policy.class.name=Hosted\n{own}\n");
            fs::write(folder.join("Hosted.java"), HOSTED_POLICY).unwrap();
            let mut compiler = Command::new("javac");
            compiler.args(["-proc:none", "-cp", &class_path(&folder)]).arg(folder.join("Hosted.java"));
            let compiled = compiler.output().expect("javac can be run");
            assert!(compiled.status.success(), "{compiled:?}");
        }
        let mut users = Vec::new();
        if let Some((identity, authority)) = tls {
            listeners +=
                &format!(",LOGIN://127.0.0.1:{login_port},CERTIFICATE://127.0.0.1:{certificate_port}");
            let modules = "sasl.jaas.config=org.apache.kafka.common.security";
            settings += &format!(
                "ssl.keystore.type=PEM\nssl.keystore.location={}\nssl.truststore.type=PEM\nssl.truststore.location={}\n\
                 listener.name.certificate.ssl.client.auth=required\n\
                 sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512\n\
                 listener.name.login.plain.{modules}.plain.PlainLoginModule required user_cdc=\"{PASSWORD}\";\n",
                identity.display(),
                authority.display()
            );
            for bits in [256, 512] {
                settings += &format!(
                    "listener.name.login.scram-sha-{bits}.{modules}.scram.ScramLoginModule required;\n"
                );
                users.push(format!("--add-scram=SCRAM-SHA-{bits}=[name=cdc,password={PASSWORD}]"));
            }
        }
        settings += &format!(
            "listeners={listeners},CONTROLLER://127.0.0.1:{controller}\nadvertised.listeners={listeners}\n"
        );
        fs::write(folder.join("server.properties"), settings).unwrap();

        let formatted = Command::new("java")
            .args(java(QUICK_START, &folder))
            .args(["kafka.tools.StorageTool", "format", "--cluster-id=cGxpbXNvbGwtdGVzdHMtMQ", "--config"])
            .arg(folder.join("server.properties"))
            .args(users)
            .output()
            .expect("java can be run");
        assert!(formatted.status.success(), "{formatted:?}");
        let mut broker = Self { port, login_port, certificate_port, folder, java_flags, supervisor: None };
        broker.launch();
        broker
    }

    /// Starts the broker again after [`kill`](Self::kill).
    pub fn launch(&mut self) {
        let log = File::create(self.folder.join("log")).unwrap();
        let mut supervisor = Command::new("sh");
        supervisor
            .args(["-c", SUPERVISOR, "supervisor"])
            .arg(&self.folder)
            .arg("java")
            .args(java(self.java_flags, &self.folder));
        supervisor.arg("kafka.Kafka").arg(self.folder.join("server.properties"));
        self.supervisor = Some(
            supervisor.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
        );
        wait_for("the broker to start", || {
            let log = fs::read_to_string(self.folder.join("log")).unwrap();
            assert!(
                !log.contains("Exiting Kafka") && !log.contains("fatal fault"),
                "the broker did not start: {log}"
            );
            log.contains("Kafka Server started").then_some(())
        });
    }

    /// Ends the broker with SIGKILL, and keeps its data.
    pub fn kill(&mut self) {
        let mut supervisor = self.supervisor.take().expect("the broker runs");
        supervisor.stdin.as_mut().unwrap().write_all(b"keep\n").unwrap();
        supervisor.wait().unwrap();
    }

    /// Its open port, as `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The same as a sink's URL.
    pub fn url(&self) -> String {
        format!("kafka://{}", self.address())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        match &mut self.supervisor {
            Some(supervisor) => drop(supervisor.wait()),
            None => drop(fs::remove_dir_all(&self.folder)),
        }
    }
}

fn class_path(folder: &Path) -> String {
    let home =
        std::env::var("PLIMSOLL_KAFKA").expect("PLIMSOLL_KAFKA names the broker's folder: run `make test`");
    assert!(Path::new(&home).join(".complete").exists(), "Kafka is not installed: run scripts/setup-kafka");
    format!("{home}/lib/*:{}", folder.display())
}

fn java(flags: &str, folder: &Path) -> Vec<String> {
    let logging = "-XX:-UsePerfData -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
        -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info -cp";
    flags.split(' ').chain(logging.split(' ')).map(String::from).chain([class_path(folder)]).collect()
}
