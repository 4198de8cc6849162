//! What a server makes of character sets and types, whatever its tables.

use std::collections::BTreeMap;

use plimsoll_engine::Result;

use super::{Attempt, Context, give_up};
use crate::server::{Flavor, Link};
use crate::sql;

const DOING: &str = "listing the collations";

#[derive(Debug, Default)]
pub(super) struct Dialect {
    pub(super) version: (u16, u16, u16),
    /// Each character set's default collation, and the most bytes that a character takes.
    pub(super) charsets: BTreeMap<String, (String, usize)>,
    /// Each collation's name, by its number.
    pub(super) collations: BTreeMap<u16, String>,
    /// The longest index that InnoDB can hold whole.
    pub(super) index_max_bytes: usize,
    /// Whether it is set to run every ALTER by copying the table row by row.
    pub(super) always_copies: bool,
}

impl Dialect {
    pub(super) async fn load(link: &mut Link, flavor: Flavor) -> Result<Self> {
        // MariaDB would show this session's own defaults.
        let sql = "/*M!110200 SET STATEMENT character_set_collations = '' FOR */ \
            SELECT character_set_name, default_collate_name, maxlen FROM information_schema.character_sets";
        let charsets: Vec<(String, String, usize)> = link.rows(DOING, sql).await?;
        let sql = match flavor {
            Flavor::MySql => "SELECT id, collation_name FROM information_schema.collations",
            Flavor::MariaDb => {
                "SELECT id, full_collation_name FROM information_schema.collation_character_set_applicability"
            }
        };
        let collations = link.rows(DOING, sql).await?.into_iter().collect();
        let (version, page_bytes): (String, usize) =
            link.row(DOING, "SELECT @@version, @@innodb_page_size").await?;
        let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        let mut number = || numbers.next().unwrap_or(0);
        Ok(Self {
            version: (number(), number(), number()),
            charsets: charsets
                .into_iter()
                .map(|(name, default, max_bytes)| (name, (default, max_bytes)))
                .collect(),
            collations,
            index_max_bytes: match page_bytes {
                4096 => 1173,
                8192 => 1536,
                _ => 3072,
            },
            always_copies: Self::copies_now(link).await?,
        })
    }

    pub(super) async fn copies_now(link: &mut Link) -> Result<bool> {
        let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('old_alter_table', 'alter_algorithm')";
        let algorithms: Vec<(String, String)> = link.rows(DOING, sql).await?;
        Ok(algorithms.iter().any(|(_, value)| value == "ON" || value == "COPY"))
    }
}

pub(super) fn charset_of(collation: &str) -> &str {
    collation.split('_').next().unwrap_or_default()
}

/// Whether it encodes ASCII text as ASCII does.
pub(super) fn extends_ascii(charset: &str) -> bool {
    !matches!(charset, "swe7" | "ucs2" | "utf16" | "utf16le" | "utf32")
}

/// The name, and the one that other versions of the server have for it.
fn aliases(name: &str) -> [String; 2] {
    let rest = &name[charset_of(name).len()..];
    match charset_of(name) {
        "utf8" => [name.to_owned(), format!("utf8mb3{rest}")],
        "utf8mb3" => [name.to_owned(), format!("utf8{rest}")],
        _ => [name.to_owned(), name.to_owned()],
    }
}

fn unknown<T>() -> Attempt<T> {
    give_up("uses a character set or collation that is not known")
}

impl Context<'_> {
    /// The character set's name as this server has it, its default collation, and its most bytes to a character.
    fn charset(&self, name: &str) -> Attempt<(&str, &str, usize)> {
        let found = aliases(name).iter().find_map(|name| self.dialect.charsets.get_key_value(name));
        found.map_or_else(unknown, |(name, (default, max_bytes))| Ok((&**name, &**default, *max_bytes)))
    }

    pub(super) fn char_max_bytes(&self, collation: Option<&str>) -> Attempt<usize> {
        collation.map_or(Ok(1), |collation| Ok(self.charset(charset_of(collation))?.2.max(1)))
    }

    pub(super) fn charset_numbered(&self, collation: u16) -> Attempt<&str> {
        self.dialect.collations.get(&collation).map_or_else(unknown, |name| Ok(charset_of(name)))
    }

    /// The collation that these words give, where `inherited` applies if there are none.
    pub(super) fn collation(
        &self,
        charset: Option<&str>,
        collation: Option<&str>,
        is_binary: bool,
        inherited: Option<&str>,
    ) -> Attempt<String> {
        // The session's `old_mode` decides, and is not logged.
        if self.session.is_mariadb() && [charset, collation.map(charset_of)].contains(&Some("utf8")) {
            return give_up("names utf8, which may mean utf8mb3 or utf8mb4");
        }
        let find = |name: &str| {
            let names = aliases(name);
            self.dialect.collations.values().find(|known| names.contains(known)).cloned()
        };
        let base = charset.or(inherited.map(charset_of)).unwrap_or_default();
        let found = match (charset, collation) {
            (_, Some(_)) if is_binary => None,
            // MariaDB has names that serve several character sets.
            (_, Some(name)) => find(name).or_else(|| find(&format!("{base}_{name}"))),
            _ if is_binary && base != "binary" => find(&format!("{base}_bin")),
            (None, None) => inherited.and_then(find),
            // From this version on, each session may have defaults of its own.
            (Some(name), None) if self.session.is_mariadb() && self.dialect.version >= (11, 2, 0) => {
                let (name, default_collation, _) = self.charset(name)?;
                let Some(numbers) = &self.session.default_collations else { return unknown() };
                let chosen: Option<Vec<_>> =
                    numbers.iter().map(|number| self.dialect.collations.get(number)).collect();
                chosen.map(|chosen| {
                    chosen
                        .into_iter()
                        .find(|own| charset_of(own) == name)
                        .map_or(default_collation, |own| own)
                        .to_owned()
                })
            }
            (Some(name), None) => match self.session.utf8mb4_default.filter(|_| name == "utf8mb4") {
                Some(number) => self.dialect.collations.get(&number).cloned(),
                None => Some(self.charset(name)?.1.to_owned()),
            },
        };
        found.map_or_else(unknown, Ok)
    }

    /// The text that these bytes encode, if they can be read in one way only.
    pub(super) fn decode(&self, bytes: &[u8], charset: &str) -> Attempt<String> {
        let text = match str::from_utf8(bytes) {
            Ok(text) if is_surely_held(text, charset) => Some(text.to_owned()),
            _ => {
                let raw = sql::bytes(bytes);
                let charset = sql::name(self.charset(charset)?.0);
                let text = format!("CONVERT(CONVERT({raw} USING {charset}) USING utf8mb4)");
                self.ask(format!("IF(HEX(CONVERT({text} USING {charset})) = HEX({raw}), {text}, NULL)"))?
            }
        };
        text.map_or_else(|| give_up("has bytes that are not text in their character set"), Ok)
    }

    /// Halts unless the character set has every character of `text`.
    pub(super) fn check_held(&self, text: &str, charset: &str) -> Attempt<()> {
        if is_surely_held(text, charset) {
            return Ok(());
        }
        let text = sql::text(text);
        let charset = sql::name(self.charset(charset)?.0);
        let back = format!("CONVERT(CONVERT({text} USING {charset}) USING utf8mb4)");
        match self.ask(format!("IF(HEX({back}) = HEX({text}), '', NULL)"))? {
            Some(_) => Ok(()),
            None => give_up("has a text that changes on the way into its character set"),
        }
    }
}

/// Whether the character set encodes `text` as UTF-8 does.
fn is_surely_held(text: &str, charset: &str) -> bool {
    match charset {
        "utf8mb4" => true,
        "utf8mb3" | "utf8" => text.chars().all(|char| char <= '\u{ffff}'),
        _ => text.is_ascii() && extends_ascii(charset),
    }
}
