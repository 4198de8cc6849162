//! TLS and credentials. This build of OpenSearch has no security plugin, so a gateway in front of it asks for them.

use std::io::{self, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll_tests::{Authority, PASSWORD, Server, X509Version};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::support::gateway::{Request, serve};
use crate::support::{assert_catches_up, create, job_into};

/// Returns its port.
fn start_gateway(folder: &Path) -> u16 {
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.pem")).unwrap();
    #[allow(deprecated, reason = "it is the provider that the workspace builds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build().unwrap();
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    let config =
        builder.with_client_cert_verifier(verifier).with_single_cert(vec![certificate("server.pem")], key);
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream =
                BufReader::new(StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), socket));
            std::thread::spawn(move || {
                while serve(&mut stream, answer).is_ok() {}
                // Closing with bytes unread would reset the connection before the client has the alert.
                drop(io::copy(&mut stream.get_mut().sock, &mut io::sink()));
            });
        }
    });
    port
}

/// Serves one request under the path `/search`.
fn answer(mut request: Request) -> (u16, String) {
    let accepted = [("Basic", "writer"), ("ApiKey", "key-id")]
        .map(|(scheme, user)| format!("{scheme} {}", STANDARD.encode(format!("{user}:{PASSWORD}"))));
    if !accepted.iter().any(|own| own == request.header("authorization")) {
        return (401, "Unauthorized".to_owned());
    }
    request.path = request.path.strip_prefix("/search").unwrap().to_owned();
    request.pass_on()
}

#[test]
fn only_the_right_certificates_and_credentials_will_do() {
    let folder = tempfile::tempdir().unwrap();
    let at = folder.path().display();
    let [authority, _] =
        ["ca", "untrusted"].map(|name| Authority::new(folder.path(), name, X509Version::Three));
    for name in ["server", "client"] {
        authority.issue(name);
    }
    create("secure", 3);
    let (port, client) =
        (start_gateway(folder.path()), format!("cert = \"{at}/client.pem\"\nkey = \"{at}/client.key\""));
    let tls = format!(
        "auth = \"basic\"\n[sink.tls]\nca = \"{at}/ca.pem\"\nserver_name = \"server.test\"\n{client}"
    );
    let job = job_into(&format!("https://writer:{PASSWORD}@127.0.0.1:{port}/search/"), "secure.*", &tls);
    assert_catches_up(&job, "secure");
    for (right, wrong, code, words) in [
        ("ca.pem", "untrusted.pem", 1, &["certificate", "check the CA file"][..]),
        ("ca =", "# ca =", 1, &["certificate", "check the CA file"]),
        ("server.test", "other.test", 1, &["other.test", "server_name"]),
        ("server_name", "# server_name", 1, &["127.0.0.1", "server_name"]),
        (&client, "# no certificate", 1, &["client certificate"]),
        ("/client.", "/untrusted.", 1, &["client certificate"]),
        ("writer:", "reader:", 1, &["401", "check the user and password"]),
        ("\"basic\"", "\"api_key\"", 1, &["401"]),
        ("https://writer", "http://writer", 2, &["https://"]),
    ] {
        job.edit(right, wrong);
        job.sync().fails(code, words);
        job.edit(wrong, right);
    }

    job.edit("\"basic\"", "\"api_key\"");
    let (plain, encoded) = (format!("key-id:{PASSWORD}"), STANDARD.encode(format!("key-id:{PASSWORD}")));
    for (old, new) in [("writer", "key-id"), (&*plain, &*format!(":{encoded}"))] {
        job.edit(old, new);
        Server::shared().run("UPDATE secure.t SET n = n + 1");
        assert_catches_up(&job, "secure");
    }
}
