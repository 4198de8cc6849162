//! Passwords, rights and TLS.

use std::os::unix::fs::PermissionsExt;

use plimsoll_tests::{Authority, PostgresServer, X509Version};

use super::tables::{assert_verified, job};
use crate::support::SERVER;

#[test]
fn a_wrong_password_and_a_missing_right_are_named() {
    let (job, run) = job("denied");
    run("CREATE TABLE t (id INT PRIMARY KEY)");
    assert!(job.run("check", &[]).ok().contains("PostgreSQL 1"));
    job.edit("sink:s3cret", "sink:wr0ng");
    let ended = job.sync();
    assert!(!ended.stderr.contains("wr0ng"), "{ended:?}");
    ended.fails(1, &["password authentication failed", "pg_hba.conf"]);

    SERVER.psql("admin", "reports", "CREATE USER guest PASSWORD 'guest'");
    job.edit("sink:wr0ng", "guest:guest");
    job.edit("[sink]\n", "[sink]\nstate_schema = 'denied_state'\n");
    let checked = job.run("check", &[]);
    assert!(
        checked.code == Some(1) && checked.stdout.contains("cannot make tables in the schema \"denied\""),
        "{checked:?}"
    );
    job.sync().fails(1, &["permission denied", "CREATE"]);
}

#[test]
fn tls_checks_what_its_mode_asks_for() {
    let (job, run) = job("secure");
    run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    job.edit("/reports", "/reports?sslmode=require");
    job.sync().fails(1, &["does not support TLS"]);

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let authority = Authority::new(folder.path(), "ca", X509Version::Three);
    Authority::new(folder.path(), "other", X509Version::Three);
    authority.issue("server");
    authority.issue("sink");
    std::fs::set_permissions(path("server.key"), PermissionsExt::from_mode(0o600)).unwrap();
    std::fs::write(
        path("hba"),
        "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-full",
    )
    .unwrap();
    let files = [("ssl_ca", "ca.pem"), ("ssl_cert", "server.pem"), ("ssl_key", "server.key"), ("hba", "hba")];
    let settings = files.map(|(setting, file)| format!("{setting}_file={}", path(file)));
    let server = PostgresServer::start(&[&["ssl=on"], &settings.each_ref().map(String::as_str)[..]].concat());
    job.edit(&format!("{}?sslmode=require'\n", SERVER.url()), &format!("{}'\n#tls", server.url()));
    job.sync().fails(1, &["client certificate"]);

    let client = format!("cert = '{}'\nkey = '{}'", path("sink.pem"), path("sink.key"));
    job.edit("#tls", &format!("[sink.tls]\n{client}\nca = '{}'\nmode = 'verify-ca'", path("other.pem")));
    job.sync().fails(1, &["certificate verify failed"]);
    job.edit("other.pem", "ca.pem");
    assert_verified(&job);
    job.edit("mode = 'verify-ca'", "server_name = 'wrong.test'");
    job.sync().fails(1, &["certificate verify failed"]);
    job.edit("wrong.test", "server.test");
    assert_verified(&job);
}

#[test]
fn a_database_in_another_encoding_is_refused() {
    let (job, run) = job("encoded");
    run("CREATE TABLE t (id INT PRIMARY KEY)");
    let create = |name: &str, encoding: &str| {
        let sql =
            format!("CREATE DATABASE {name} OWNER sink TEMPLATE template0 LOCALE 'C' ENCODING '{encoding}'");
        SERVER.psql("admin", "reports", &sql);
    };
    create("latin", "LATIN1");
    job.edit("/reports", "/latin");
    job.sync().fails(1, &["has the encoding LATIN1", "ENCODING 'UTF8'"]);
    create("unicode", "UTF8");
    job.edit("/latin", "/unicode");
    assert_verified(&job);
}
