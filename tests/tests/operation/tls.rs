//! Each TLS mode, against each kind of certificate.

use std::fs;
use std::path::Path;

use plimsoll_embed::{Relays, Settings};
use plimsoll_tests::support::{assert_catches_up, create};
use plimsoll_tests::{Authority, Job, Server, X509Version};

/// Makes `ca`, `server` and `client`, and `stranger`, which is another authority.
fn serve_with(server: &mut Server, folder: &Path, version: X509Version, more_flags: &[&str]) {
    let authority = Authority::new(folder, "ca", version);
    let at = folder.display();
    Authority::new(folder, "stranger", version);
    authority.issue("server");
    authority.issue("client");
    let files = [("ca", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")];
    let files = files.map(|(flag, file)| format!("--ssl-{flag}={at}/{file}"));
    server.restart_with(&[&files.each_ref().map(String::as_str), more_flags].concat());
}

/// Builds of MySQL 5.7 with yaSSL have nothing later than TLS 1.1.
fn has_tls_1_2(server: &Server) -> bool {
    server.connect().query::<bool>("SELECT @@tls_version LIKE '%1.2%'") == [true]
}

/// Gives the job this `[source.tls]`, or none.
fn set_tls(job: &Job, keys: Option<&str>) {
    let config = fs::read_to_string(job.path("job.toml")).unwrap();
    let table = keys.map(|keys| format!("[source.tls]\n{keys}\n")).unwrap_or_default();
    fs::write(job.path("job.toml"), config.split("[source.tls]").next().unwrap().to_owned() + &table)
        .unwrap();
}

#[test]
fn only_the_right_certificates_will_do() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Server::start(&[]);
    let at = folder.path().display();
    create(&server, "shop", 5);
    serve_with(&mut server, folder.path(), X509Version::Three, &["--require-secure-transport=ON"]);
    let job = Job::jsonl(&server.url(), "shop", 2);
    let tls = format!("[source.tls]\nca = \"{at}/ca.pem\"\nserver_name = \"server.test\"\n");
    job.edit("[sink]", &format!("{tls}[sink]"));
    if !has_tls_1_2(&server) {
        return job.sync().fails(1, &["TLS 1.2"]);
    }
    assert_catches_up(&job, &server, "shop");
    server.run("UPDATE shop.t SET n = 0");
    for (right, wrong, code, words) in [
        ("ca.pem", "stranger.pem", 1, &["certificate", "check the CA file"][..]),
        ("ca =", "# ca =", 1, &["certificate", "check the CA file"]),
        ("server.test", "other.test", 1, &["other.test", "server_name"]),
        ("server_name", "# server_name", 1, &["127.0.0.1", "server_name"]),
        ("ca.pem", "absent.pem", 2, &["absent.pem"]),
        ("ca.pem", "ca.key", 2, &["ca.key", "no certificate"]),
        (&tls, "tls.mode = 'disabled'\n", 1, &["TLS"]),
    ] {
        job.edit(right, wrong);
        job.sync().fails(code, words);
        job.edit(wrong, right);
    }

    server.run("ALTER USER cdc@'%' REQUIRE X509");
    job.sync().fails(1, &["Access denied", "client certificate"]);
    job.edit("[sink]", &format!("cert = \"{at}/stranger.pem\"\nkey = \"{at}/stranger.key\"\n[sink]"));
    let refused = job.sync();
    assert!(refused.code == Some(1) && refused.stderr.contains("client certificate"), "{refused:?}");
    job.edit("stranger.pem", "client.pem");
    job.sync().fails(2, &["the key is the certificate's"]);
    job.edit("stranger.key", "client.key");
    assert_catches_up(&job, &server, "shop");
}

#[test]
fn each_mode_takes_what_it_should() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Server::start(&[]);
    create(&server, "shop", 5);
    let job = Job::mirror(&server.url(), "shop", 2);
    let works = |server: &Server, keys: Option<&str>| {
        set_tls(&job, keys);
        server.run("UPDATE shop.t SET n = n + 1");
        job.sync().ok();
        job.assert_equals(server, "shop");
    };
    let fails = |keys: &str, words: &str| {
        set_tls(&job, Some(keys));
        job.sync().fails(1, &[words]);
    };
    let verify_ca = |ca: &Path| format!("mode = 'VERIFY_CA'\nca = {ca:?}");
    // With this, no connection of the job can be in the clear.
    let require_tls = "ALTER USER cdc@'%' REQUIRE SSL";

    // As the server comes: MySQL 8 and MariaDB 11.4 make a certificate, and only MySQL keeps its authority.
    works(&server, None);
    let version = server.connect().query::<String>("SELECT @@version");
    let own_ca = server.folder.join("data/ca.pem");
    if !["5.", "10."].iter().any(|older| version[0].starts_with(older)) {
        server.run(require_tls);
        works(&server, None);
        works(&server, Some("mode = 'required'"));
        fails("", "check the CA file");
        if !server.is_mariadb {
            works(&server, Some(&verify_ca(&own_ca)));
            fails(&format!("ca = {own_ca:?}"), "verify-ca");
        }
        server.run("ALTER USER cdc@'%' REQUIRE NONE");
    }

    server.restart_with(&["--tls-version=", "--loose-skip-ssl"]);
    works(&server, None);
    works(&server, Some("mode = 'disabled'"));
    fails("mode = 'required'", "offers no TLS");

    serve_with(&mut server, folder.path(), X509Version::One, &[]);
    works(&server, None);
    if !has_tls_1_2(&server) {
        assert!(job.sync().stderr.contains("without TLS"));
        return fails("mode = 'required'", "TLS 1.2");
    }
    server.run(require_tls);
    works(&server, None);
    job.run("check", &[]).ok();
    job.run("verify", &[]).ok();
    works(&server, Some("mode = 'required'"));
    fails("mode = 'disabled'", "needs TLS");
    fails(&verify_ca(&folder.path().join("stranger.pem")), "check the CA file");
    let both =
        ["stranger.pem", "ca.pem"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap() + "\0");
    fs::write(folder.path().join("both.pem"), both.concat()).unwrap();
    works(&server, Some(&verify_ca(&folder.path().join("both.pem"))));
    server.run("ALTER USER cdc@'%' REQUIRE X509");
    let at = folder.path().display();
    let ca = verify_ca(&folder.path().join("ca.pem"));
    works(&server, Some(&format!("{ca}\ncert = '{at}/client.pem'\nkey = '{at}/client.key'")));
}

#[test]
fn jobs_share_a_relay_only_if_their_modes_are_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let url = Server::shared().url();
    let relays = Relays::new(folder.path(), 1 << 20);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let mut kept = Vec::new();
    for (mode, count) in [("", 1), ("preferred", 1), ("disabled", 2), ("required", 3), ("verify-identity", 4)]
    {
        let url = if mode.is_empty() { url.clone() } else { format!("{url}?ssl-mode={mode}") };
        kept.push(relays.keep(&Settings::new(url, ["none.*"])).unwrap());
        assert_eq!(relays.status().len(), count, "{mode}");
    }
}
