//! TLS, accounts, and servers that will not do.

use std::fs;

use plimsoll_tests::{Authority, PASSWORD, RedisServer, X509Version};

use crate::support::{Wanted, ask, connect, job, read, source, tell};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)";

#[test]
fn only_the_right_certificates_will_do() {
    let folder = tempfile::tempdir().unwrap();
    let at = folder.path().display();
    let [authority, _] =
        ["ca", "untrusted"].map(|name| Authority::new(folder.path(), name, X509Version::Three));
    for name in ["server", "client"] {
        authority.issue(name);
    }
    let flags = format!(
        "--port 0 --tls-port {{port}} --tls-ca-cert-file {at}/ca.pem --tls-cert-file {at}/server.pem --tls-key-file {at}/server.key"
    );
    let redis = RedisServer::start(&Vec::from_iter(flags.split(' ')));
    source("tls", TABLE);
    let client = format!("cert = \"{at}/client.pem\"\nkey = \"{at}/client.key\"\n");
    let tls = format!("[sink.tls]\nca = \"{at}/ca.pem\"\nserver_name = \"server.test\"\n{client}");
    let job = job("tls", &redis, &tls);
    job.edit("redis://", "rediss://");
    job.edit("[sink]", "retry_seconds = 1\n[sink]");
    for (right, wrong, words) in [
        ("ca.pem", "untrusted.pem", "check the CA file"),
        ("server.test", "other.test", "server_name"),
        ("/client.", "/untrusted.", "client certificate"),
        (&client, "# no certificate\n", "client certificate"),
        (&tls, "# public authorities\n", "check the CA file"),
    ] {
        let config = fs::read(job.path("job.toml")).unwrap();
        job.edit(right, wrong);
        let ended = job.sync();
        assert!(ended.code != Some(0) && ended.stderr.contains(words), "{wrong}: {ended:?}");
        fs::write(job.path("job.toml"), config).unwrap();
    }
    job.sync().ok();
    Wanted::default().hashes("tls.t", "tls:t:{id}").assert_in(&redis);
}

#[test]
fn an_account_needs_only_the_rights_in_the_manual() {
    let redis = RedisServer::start(&[]);
    let rights = "~_plimsoll:* +@read +@write +@scripting +@connection -@dangerous +info";
    tell(&redis, &format!("ACL SETUSER sink on >{PASSWORD} {rights} %R~acl:*"));
    let mut admin = connect(&redis);
    tell(&redis, &format!("CONFIG SET requirepass {PASSWORD}"));
    source("acl", TABLE);
    let job = job("acl", &redis, "");
    job.sync().fails(1, &["denies access", "password"]);
    job.edit("redis://", "redis://sink:wrong@");
    job.sync().fails(1, &["denies access", "password"]);
    job.edit("wrong", PASSWORD);
    job.edit(&format!("{}\"", redis.port), &format!("{}/99\"", redis.port));
    job.sync().fails(1, &["number of a database"]);
    job.edit("/99", "/3");
    job.sync().fails(1, &["rejects the row of acl.t", "ACL"]);

    redis::cmd("ACL").arg(&["SETUSER", "sink", "~acl:*"]).exec(&mut admin).unwrap();
    job.run("check", &[]).ok();
    job.sync().ok();
    job.edit("redis://sink:", "redis://:");
    job.run("verify", &[]).ok();
    assert!(read(&mut admin).is_empty());
    redis::cmd("SELECT").arg(3).exec(&mut admin).unwrap();
    assert_eq!(read(&mut admin), Wanted::default().hashes("acl.t", "acl:t:{id}").0);
}

#[test]
fn a_cluster_a_replica_and_eviction_are_refused() {
    source("unfit", TABLE);
    let primary = RedisServer::start(&[]);
    let bus = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for (flags, words) in [
        (format!("--cluster-enabled yes --cluster-port {bus}"), "Redis Cluster"),
        (format!("--replicaof 127.0.0.1 {}", primary.port), "read-only replica"),
        ("--maxmemory 1gb --maxmemory-policy allkeys-lfu".to_owned(), "allkeys-lfu"),
    ] {
        let redis = RedisServer::start(&Vec::from_iter(flags.split(' ')));
        let job = job("unfit", &redis, "");
        job.sync().fails(1, &[words]);
        let checked = job.run("check", &[]);
        assert!(checked.code == Some(1) && checked.stdout.contains(words), "{checked:?}");
        assert_eq!(ask::<u64>(&redis, "DBSIZE"), 0);
    }
}
