//! TLS, with the server's certificate always checked.

use std::fs;
use std::path::Path;

use plimsoll_tests::{Job, Server};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::support::{assert_catches_up, create};

/// Writes `NAME.pem` and `NAME.key`: an authority's if there is no `issuer`.
fn issue(folder: &Path, name: &str, issuer: Option<&Issuer<'_, KeyPair>>) -> Issuer<'static, KeyPair> {
    let (key, mut params) =
        (KeyPair::generate().unwrap(), CertificateParams::new([format!("{name}.test")]).unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    let certificate = match issuer {
        Some(issuer) => params.signed_by(&key, issuer),
        None => {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.self_signed(&key)
        }
    };
    fs::write(folder.join(format!("{name}.pem")), certificate.unwrap().pem()).unwrap();
    fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    Issuer::new(params, key)
}

#[test]
fn only_the_right_certificates_will_do() {
    let folder = tempfile::tempdir().unwrap();
    let authority = issue(folder.path(), "ca", None);
    issue(folder.path(), "stranger", None);
    issue(folder.path(), "server", Some(&authority));
    issue(folder.path(), "client", Some(&authority));
    let at = folder.path().display();

    let mut server = Server::start(&["--tls-version="]);
    create(&server, "shop", 5);
    let job = Job::jsonl(&server.url(), "shop", 2);
    let tls = format!("[source.tls]\nca = \"{at}/ca.pem\"\nserver_name = \"server.test\"\n");
    job.edit("[sink]", &format!("{tls}[sink]"));
    job.sync().fails(1, &["offers no TLS"]);

    server.restart_with(&[
        "--tls-version=TLSv1.2,TLSv1.3",
        "--require-secure-transport=ON",
        &format!("--ssl-ca={at}/ca.pem"),
        &format!("--ssl-cert={at}/server.pem"),
        &format!("--ssl-key={at}/server.key"),
    ]);
    // Builds of MySQL 5.7 with yaSSL speak neither TLS 1.2 nor these certificates. The job must not fall back.
    if server.is_mysql_5() && server.connect().query::<String>("SELECT @@have_ssl") != ["YES"] {
        return job.sync().fails(1, &["offers no TLS"]);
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
        (&tls, "# no TLS\n", 1, &["TLS"]),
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
    job.edit("stranger.", "client.");
    assert_catches_up(&job, &server, "shop");
}
