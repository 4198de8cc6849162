//! TLS and passwords.

use plimsoll_tests::{Authority, PASSWORD, X509Version};

use crate::support::{assert_same_tables, job_between, run, server, start};

#[test]
fn only_the_right_certificates_and_password_will_do() {
    let folder = tempfile::tempdir().unwrap();
    let (authority, at) = (Authority::new(folder.path(), "ca", X509Version::Three), folder.path().display());
    Authority::new(folder.path(), "stranger", X509Version::Three);
    authority.issue("server");
    authority.issue("client");
    let sink = start(&[
        &format!("--ssl-ca={at}/ca.pem"),
        &format!("--ssl-cert={at}/server.pem"),
        &format!("--ssl-key={at}/server.key"),
    ]);
    sink.run("ALTER USER sink@'%' REQUIRE X509");
    run("CREATE DATABASE safe; CREATE TABLE safe.t (id INT PRIMARY KEY); INSERT INTO safe.t VALUES (1)");
    let client = format!("cert = '{at}/client.pem'\nkey = '{at}/client.key'");
    let job = job_between(
        server(),
        &sink,
        "safe.*",
        &format!("[sink.tls]\nca = '{at}/ca.pem'\nserver_name = 'server.test'\n{client}"),
    );
    if sink.connect().query::<bool>("SELECT @@tls_version LIKE '%1.2%'") != [true] {
        // Builds with yaSSL have nothing later than TLS 1.1. The job must not fall back.
        return job.sync().fails(1, &["TLS 1.2"]);
    }
    for (right, wrong, words) in [
        ("ca.pem", "stranger.pem", &["certificate", "check the CA file"][..]),
        ("server.test", "other.test", &["other.test", "server_name"]),
        (&client, "# no certificate", &["Access denied", "client certificate"]),
        (&format!("sink:{PASSWORD}"), &format!("sink:{PASSWORD}x"), &["Access denied", "sink URL"]),
    ] {
        job.edit(right, wrong);
        job.sync().fails(1, words);
        job.edit(wrong, right);
    }
    job.sync().ok();
    assert_same_tables((server(), "safe"), (&sink, "safe"));

    sink.run("ALTER USER sink@'%' REQUIRE SSL");
    let table = format!("[sink.tls]\nca = '{at}/ca.pem'\nserver_name = 'server.test'\n{client}");
    for other in [format!("[sink.tls]\nmode = 'verify-ca'\nca = '{at}/ca.pem'"), "# no table".to_owned()] {
        run("UPDATE safe.t SET id = id + 1");
        job.edit(&table, &other);
        job.sync().ok();
        assert_same_tables((server(), "safe"), (&sink, "safe"));
        job.edit(&other, &table);
    }
    job.edit(&table, "tls.mode = 'disabled'");
    job.sync().fails(1, &["Access denied", "needs TLS"]);
}
