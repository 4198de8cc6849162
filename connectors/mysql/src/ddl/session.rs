//! How a logged statement was run, from its event's status variables.
//!
//! The client library misreads the list of databases, and MariaDB's own variables.

use crate::reader::{DecodeError, Reader};
use crate::server::Flavor;
use crate::sql::Mode;

/// Bits of `sql_mode`.
pub(super) mod sql_mode {
    pub(in crate::ddl) const REAL_AS_FLOAT: u64 = 1;
    pub(in crate::ddl) const ANSI_QUOTES: u64 = 1 << 2;
    pub(in crate::ddl) const ORACLE: u64 = 1 << 9;
    pub(in crate::ddl) const MSSQL: u64 = 1 << 10;
    pub(in crate::ddl) const MAXDB: u64 = 1 << 12;
    pub(in crate::ddl) const NO_AUTO_VALUE_ON_ZERO: u64 = 1 << 19;
    pub(in crate::ddl) const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    /// Either of the two strict modes.
    pub(in crate::ddl) const STRICT: u64 = 3 << 21;
    pub(in crate::ddl) const NO_ZERO_IN_DATE: u64 = 1 << 23;
    pub(in crate::ddl) const NO_ZERO_DATE: u64 = 1 << 24;
    pub(in crate::ddl) const ALLOW_INVALID_DATES: u64 = 1 << 25;
    /// On MariaDB only.
    pub(in crate::ddl) const EMPTY_STRING_IS_NULL: u64 = 1 << 32;
}

/// The count that MySQL gives in place of a list of databases when it does not know them all.
const TOO_MANY_DATABASES: u8 = 254;
/// MariaDB's flags for the start and the rollback of an ALTER that it logs in two phases.
const ALTER_WITHOUT_EFFECT: u8 = 2 | 8;

/// The databases whose tables a statement opened, also through triggers, views and functions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Reach {
    /// MariaDB never says, and MySQL does not for a statement that it made up itself.
    #[default]
    Unsaid,
    Unknown,
    Only(Vec<String>),
}

#[derive(Clone, Debug)]
pub(super) struct Session {
    pub(super) flavor: Flavor,
    pub(super) sql_mode: u64,
    /// These three are collations, by their numbers.
    pub(super) client: u16,
    pub(super) connection: u16,
    pub(super) utf8mb4_default: Option<u16>,
    /// From MariaDB 11.2 on, the collations that the session has made their character sets' defaults.
    pub(super) default_collations: Option<Vec<u16>>,
    /// It is given if the statement used it.
    pub(super) time_zone: Option<String>,
    /// `explicit_defaults_for_timestamp`, likewise.
    pub(super) explicit_timestamps: Option<bool>,
    /// When the statement began. The fraction is given if it was used.
    pub(super) unix_seconds: u32,
    pub(super) micros: Option<u32>,
    pub(super) reach: Reach,
    /// Whether MySQL 8 ran it as one transaction, as it does DDL on InnoDB.
    pub(super) is_atomic: bool,
    /// Whether the event only announces an ALTER, or takes that back.
    pub(super) is_void: bool,
    /// Whether a variable that is not known may hide one that matters.
    pub(super) is_partial: bool,
}

impl Session {
    pub(super) fn read(variables: &[u8], flavor: Flavor) -> Self {
        let mut session = Self {
            flavor,
            sql_mode: 0,
            client: 45,
            connection: 45,
            utf8mb4_default: None,
            default_collations: None,
            time_zone: None,
            explicit_timestamps: None,
            unix_seconds: 0,
            micros: None,
            reach: Reach::Unsaid,
            is_atomic: false,
            is_void: false,
            is_partial: false,
        };
        let mut reader = Reader(variables);
        let mut last = 0;
        while let Ok(code) = reader.byte() {
            if session.take(code, &mut reader).is_err() {
                // MySQL writes them in rising order, and none after number 18 matters.
                session.is_partial = flavor == Flavor::MariaDb || last < 18;
                break;
            }
            last = code;
        }
        session
    }

    fn take(&mut self, code: u8, reader: &mut Reader<'_>) -> Result<(), DecodeError> {
        match code {
            0 if self.flavor == Flavor::MariaDb => {
                self.explicit_timestamps = Some(reader.le(4)? >> 24 & 1 == 1)
            }
            1 => self.sql_mode = reader.le(8)?,
            4 => {
                (self.client, self.connection) = (reader.le(2)? as u16, reader.le(2)? as u16);
                reader.take(2)?;
            }
            5 => self.time_zone = Some(String::from_utf8_lossy(reader.counted(1)?).into_owned()),
            6 => drop(reader.counted(1)?),
            11 => drop((reader.counted(1)?, reader.counted(1)?)),
            12 => {
                self.reach = Reach::Unknown;
                let count = reader.byte()?;
                if count != TOO_MANY_DATABASES {
                    self.reach =
                        Reach::Only((0..count).map(|_| terminated(reader)).collect::<Result<_, _>>()?);
                }
            }
            16 => self.explicit_timestamps = Some(reader.byte()? != 0),
            17 => self.is_atomic = reader.take(8).map(|_| true)?,
            18 => self.utf8mb4_default = Some(reader.le(2)? as u16),
            130 => {
                self.is_void = reader.byte()? & ALTER_WITHOUT_EFFECT != 0;
                // Only the number of the ALTER's start may follow.
                reader.0 = reader.0.get(8..).unwrap_or_default();
            }
            131 => {
                let pairs = reader.byte()?;
                let collations = (0..pairs).map(|_| Ok((reader.le(4)? >> 16) as u16));
                self.default_collations = Some(collations.collect::<Result<_, DecodeError>>()?);
            }
            19 | 20 => drop(reader.take(1)?),
            7 | 8 => drop(reader.take(2)?),
            13 | 128 => self.micros = Some(reader.le(3)? as u32),
            0 | 3 | 10 => drop(reader.take(4)?),
            9 | 129 => drop(reader.take(8)?),
            _ => return Err(DecodeError::Malformed),
        }
        Ok(())
    }

    /// Whether `sql_mode` has any of these bits.
    pub(super) fn has(&self, bits: u64) -> bool {
        self.sql_mode & bits != 0
    }

    pub(super) fn is_mariadb(&self) -> bool {
        self.flavor == Flavor::MariaDb
    }

    pub(super) fn mode(&self) -> Mode {
        Mode {
            ansi_quotes: self.has(sql_mode::ANSI_QUOTES),
            no_backslash_escapes: self.has(sql_mode::NO_BACKSLASH_ESCAPES),
            brackets: self.is_mariadb() && self.has(sql_mode::MSSQL),
            skips_mariadb_comments: !self.is_mariadb(),
            lead_bytes: match self.client_family() {
                // In turn big5; sjis and cp932; gbk and gb18030.
                1 | 84 => &[0xa1..=0xf9],
                13 | 88 | 95 | 96 => &[0x81..=0x9f, 0xe0..=0xfc],
                28 | 87 | 248..=250 => &[0x81..=0xfe],
                _ => &[],
            },
        }
    }

    /// A name as text, where that takes no table of the client's character set.
    pub(super) fn decode_name(&self, name: Vec<u8>) -> Option<String> {
        match self.client_family() {
            // In turn utf8mb3 and utf8mb4; swe7, which has letters in place of some ASCII signs; latin1.
            33 | 45 | 46 | 76 | 83 | 192..=247 | 255..=323 | 576..=578 | 608..=610 | 2048..=2559 => {
                String::from_utf8(name).ok()
            }
            10 | 82 if name.iter().any(|byte| b"@[\\]^`{|}~".contains(byte)) => None,
            _ if name.is_ascii() => String::from_utf8(name).ok(),
            // A server may write a statement of its own in UTF-8, whatever the client speaks.
            5 | 8 | 15 | 31 | 47..=49 | 94 if str::from_utf8(&name).is_err() => {
                name.iter().map(|&byte| (!(0x80..0xc0).contains(&byte)).then_some(char::from(byte))).collect()
            }
            _ => None,
        }
    }

    /// MariaDB numbers each NO PAD collation 1024 above its twin.
    fn client_family(&self) -> u16 {
        if (1024..2048).contains(&self.client) { self.client - 1024 } else { self.client }
    }
}

fn terminated(reader: &mut Reader<'_>) -> Result<String, DecodeError> {
    let length = reader.0.iter().position(|&byte| byte == 0).ok_or(DecodeError::Malformed)?;
    Ok(String::from_utf8_lossy(&reader.take(length + 1)?[..length]).into_owned())
}
