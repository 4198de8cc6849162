//! A throwaway MySQL or MariaDB server on loopback.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, OptsBuilder};
use tokio::runtime::Runtime;

use crate::wait_for;

/// The password of the account `cdc`. No output may ever show it.
pub const PASSWORD: &str = "cdc-secret";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Runs the server until its own standard input closes, so that none outlives the tests, however they end. A line
/// of input first keeps the data, for a restart.
pub(crate) const SUPERVISOR: &str = r#"trap "" INT; folder=$1; shift; "$@" </dev/null & read -r keep; kill -KILL $!; wait; [ -n "$keep" ] || rm -rf "$folder""#;

/// A server with a row-format binlog, and an account `cdc` with only the three privileges that a job needs.
#[derive(Debug)]
pub struct Server {
    /// Its TCP port.
    pub port: u16,
    /// Holds its data in `data`.
    pub folder: PathBuf,
    /// Whether it is MariaDB rather than MySQL.
    pub is_mariadb: bool,
    command: Vec<String>,
    /// The flags of the last restart.
    later_flags: Vec<String>,
    supervisor: Option<Child>,
}

impl Server {
    /// The server that the tests of one file share. Each uses a database of its own, and changes nothing global.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(|| Server::start(&[]));
        &SHARED
    }

    /// Starts a new server with these extra flags.
    pub fn start(flags: &[&str]) -> Self {
        let program = std::env::var("PLIMSOLL_MYSQLD")
            .expect("PLIMSOLL_MYSQLD names the server program: run `make test`");
        let banner =
            Command::new(&program).arg("--version").output().expect("PLIMSOLL_MYSQLD can be run").stdout;
        let is_mariadb = String::from_utf8_lossy(&banner).contains("MariaDB");
        let folder = tempfile::Builder::new().prefix("plimsoll-server-").tempdir().unwrap().keep();
        let at = folder.display();
        let mut base =
            vec!["--no-defaults".to_owned(), format!("--datadir={at}/data"), format!("--tmpdir={at}")];
        // A packaged MySQL 5.7 may not find its own messages.
        let messages =
            std::path::Path::new(&program).ancestors().nth(2).map(|prefix| prefix.join("share/mysql"));
        let is_5 = String::from_utf8_lossy(&banner).contains("Ver 5.7");
        base.extend(
            messages
                .filter(|path| is_5 && path.is_dir())
                .map(|path| format!("--lc-messages-dir={}", path.display())),
        );
        base.extend(rustix::process::geteuid().is_root().then(|| "--user=root".to_owned()));

        // A MariaDB that is not the system's has its own installer beside it.
        let beside = PathBuf::from(&program).with_file_name("mariadb-install-db");
        let (installer, install_flags) = match is_mariadb {
            true => (
                if beside.exists() { beside } else { "mariadb-install-db".into() },
                &["--auth-root-authentication-method=normal", "--skip-test-db"][..],
            ),
            false => (PathBuf::from(&program), &["--initialize-insecure"][..]),
        };
        // MySQL 8 fixes this setting when its data is made.
        let folding = flags.iter().filter(|flag| flag.starts_with("--lower-case-table-names"));
        let installed =
            Command::new(installer).args(&base).args(install_flags).args(folding).output().unwrap();
        assert!(installed.status.success(), "{installed:?}");

        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let fixed = "--bind-address=127.0.0.1 --loose-mysqlx=OFF --server-id=1 --log-bin=binlog --binlog-format=ROW \
            --character-set-server=utf8mb4 --max-allowed-packet=256M";
        let mut command =
            [vec![program], base, vec![format!("--port={port}"), format!("--socket={at}/socket")]].concat();
        command.extend(fixed.split(' ').chain(flags.iter().copied()).map(String::from));
        let mut server =
            Self { port, folder, is_mariadb, command, later_flags: Vec::new(), supervisor: None };
        server.launch();
        server.run(&format!(
            "CREATE USER cdc@'%' IDENTIFIED BY '{PASSWORD}'; \
             GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc@'%'"
        ));
        server
    }

    /// Starts the server again after [`kill`](Self::kill).
    pub fn launch(&mut self) {
        let log = File::options().append(true).create(true).open(self.folder.join("log")).unwrap();
        let mut supervisor = Command::new("sh");
        supervisor
            .args(["-c", SUPERVISOR, "supervisor"])
            .arg(&self.folder)
            .args(&self.command)
            .args(&self.later_flags);
        self.supervisor = Some(
            supervisor.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
        );
        wait_for("the server to start", || {
            let log = fs::read_to_string(self.folder.join("log")).unwrap();
            assert!(!log.contains("Aborting"), "the server did not start: {log}");
            self.try_connect().ok()
        });
    }

    /// Ends the server with SIGKILL, and keeps its data.
    pub fn kill(&mut self) {
        let mut supervisor = self.supervisor.take().expect("the server runs");
        std::io::Write::write_all(supervisor.stdin.as_mut().unwrap(), b"keep\n").unwrap();
        supervisor.wait().unwrap();
    }

    /// Ends the server cleanly, and keeps its data.
    pub fn shut_down(&mut self) {
        let pid_file = self.connect().query::<String>("SELECT @@pid_file").remove(0);
        drop(self.connect().try_run("SHUTDOWN"));
        wait_for("the server to end", || (!fs::exists(&pid_file).unwrap()).then_some(()));
        self.kill();
    }

    /// Starts the server again, with these flags after those of its first start.
    pub fn launch_with(&mut self, flags: &[&str]) {
        self.later_flags = flags.iter().copied().map(String::from).collect();
        self.launch();
    }

    /// Kills the server and starts it again with these flags after those of its first start.
    pub fn restart_with(&mut self, flags: &[&str]) {
        // Recovery must not need the binlog, which the new flags may turn off.
        self.run("FLUSH ENGINE LOGS");
        self.kill();
        self.launch_with(flags);
    }

    /// Whether it is MySQL 5.7.
    pub fn is_mysql_5(&self) -> bool {
        self.connect().query::<bool>("SELECT @@version LIKE '5.7.%'") == [true]
    }

    /// The URL of the account `cdc`.
    pub fn url(&self) -> String {
        format!("mysql://cdc:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    /// How many connections read its binlog.
    pub fn binlog_connections(&self) -> usize {
        self.connect()
            .query("SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'")[0]
    }

    /// A connection as root.
    pub fn connect(&self) -> Connection {
        self.try_connect().unwrap()
    }

    /// Runs statements as root, on a connection of their own.
    pub fn run(&self, sql: &str) {
        self.connect().run(sql);
    }

    fn try_connect(&self) -> mysql_async::Result<Connection> {
        let options = OptsBuilder::default().user(Some("root")).socket(self.folder.join("socket").to_str());
        let options = options.max_allowed_packet(Some(256 << 20)).setup(vec!["SET NAMES utf8mb4"]);
        RUNTIME.block_on(Conn::new(options)).map(|conn| Connection(Some(conn)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        match &mut self.supervisor {
            Some(supervisor) => drop(supervisor.wait()),
            None => drop(fs::remove_dir_all(&self.folder)),
        }
    }
}

/// A blocking connection. Use it outside any async runtime.
#[derive(Debug)]
pub struct Connection(Option<Conn>);

impl Connection {
    /// Runs one or more statements, and fails with the first that does.
    pub fn try_run(&mut self, sql: &(impl AsRef<[u8]> + ?Sized)) -> mysql_async::Result<()> {
        let sql = sql.as_ref();
        RUNTIME.block_on(async { self.0.as_mut().unwrap().query_iter(sql).await?.drop_result().await })
    }

    /// Runs one or more statements, which must succeed.
    pub fn run(&mut self, sql: &str) {
        self.try_run(sql).unwrap_or_else(|error| panic!("{error} in: {sql:.400}"));
    }

    /// The rows of a query.
    pub fn query<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Vec<T> {
        RUNTIME
            .block_on(self.0.as_mut().unwrap().query(sql))
            .unwrap_or_else(|error| panic!("{error} in: {sql:.400}"))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        drop(RUNTIME.block_on(self.0.take().unwrap().disconnect()));
    }
}
