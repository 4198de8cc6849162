//! Certificates for the tests' own servers and clients.

use std::fs;
use std::path::{Path, PathBuf};

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

/// Which X.509 a certificate is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum X509Version {
    /// With no extensions, as MySQL 5.7 and `openssl x509 -req` make them.
    One,
    /// With `NAME.test` as its alternative name.
    Three,
}

/// Issues certificates, each as `NAME.pem` and `NAME.key` in one folder. The keys are RSA, which every server can use.
#[derive(Debug)]
pub struct Authority {
    folder: PathBuf,
    version: X509Version,
    own: Option<(X509, PKey<Private>)>,
}

impl Authority {
    /// Makes one, and writes its own files.
    pub fn new(folder: &Path, name: &str, version: X509Version) -> Self {
        let mut authority = Self { folder: folder.to_owned(), version, own: None };
        authority.own = Some(authority.issue(name));
        authority
    }

    /// Writes a certificate and its key.
    pub fn issue(&self, name: &str) -> (X509, PKey<Private>) {
        let rsa = Rsa::generate(2048).unwrap();
        let mut subject = X509Name::builder().unwrap();
        fs::write(self.folder.join(format!("{name}.key")), rsa.private_key_to_pem().unwrap()).unwrap();
        subject.append_entry_by_text("CN", name).unwrap();
        let key = PKey::from_rsa(rsa).unwrap();
        let subject = subject.build();
        let mut made = X509::builder().unwrap();
        let (issuer, signer) =
            self.own.as_ref().map_or((&*subject, &key), |(own, key)| (own.subject_name(), key));
        made.set_subject_name(&subject).unwrap();
        made.set_issuer_name(issuer).unwrap();
        made.set_pubkey(&key).unwrap();
        made.set_serial_number(&BigNum::from_u32(1).unwrap().to_asn1_integer().unwrap()).unwrap();
        made.set_not_before(&Asn1Time::from_unix(1_600_000_000).unwrap()).unwrap();
        made.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
        if self.version == X509Version::Three {
            let extension = match self.own {
                None => BasicConstraints::new().critical().ca().build(),
                Some(_) => SubjectAlternativeName::new()
                    .dns(&format!("{name}.test"))
                    .build(&made.x509v3_context(None, None)),
            };
            made.set_version(2).unwrap();
            made.append_extension(extension.unwrap()).unwrap();
        }
        made.sign(signer, MessageDigest::sha256()).unwrap();
        let made = made.build();
        fs::write(self.folder.join(format!("{name}.pem")), made.to_pem().unwrap()).unwrap();
        (made, key)
    }
}
