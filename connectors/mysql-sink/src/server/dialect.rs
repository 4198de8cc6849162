//! What one server has that another may lack.

use std::collections::BTreeMap;

use plimsoll_engine::Result;
use plimsoll_kit::sink::finding;

use super::Link;

const DOING: &str = "identifying the sink";
/// It takes any text, and calls no two texts equal but for spaces at their ends.
const WIDEST_COLLATION: &str = "utf8mb4_bin";

#[derive(Debug, Default)]
pub(crate) struct Dialect {
    pub(crate) version: String,
    pub(crate) is_mariadb: bool,
    pub(crate) has_vectors: bool,
    /// Whether it allows `GET_LOCK`.
    pub(crate) has_named_locks: bool,
    pub(crate) packet_bytes: usize,
    /// The size of InnoDB's pages.
    pub(crate) page_bytes: u32,
    /// Whether names of tables and databases are the same in any case.
    pub(crate) folds_names: bool,
    /// Each with the most bytes that a character takes.
    pub(crate) collations: BTreeMap<String, u32>,
}

impl Dialect {
    pub(crate) async fn read(link: &mut Link) -> Result<Self> {
        let sql = "SELECT @@version, @@max_allowed_packet, @@innodb_page_size, @@lower_case_table_names > 0";
        let (version, packet_bytes, page_bytes, folds_names): (String, _, _, _) =
            link.row(DOING, sql).await?;
        let is_mariadb = version.contains("MariaDB");
        let number =
            Vec::from_iter(version.split(['.', '-']).take(2).filter_map(|part| part.parse::<u32>().ok()));
        let is_from = |mysql: [u32; 2], mariadb| number[..] >= (if is_mariadb { mariadb } else { mysql })[..];
        if !is_from([5, 7], [10, 11]) {
            return Err(finding(
                format!("the sink's version is {version}"),
                "use MySQL 5.7 or MariaDB 10.11, or later",
            ));
        }
        let name = if is_mariadb { "full_collation_name" } else { "collation_name" };
        let sql = format!(
            "SELECT {name}, maxlen FROM information_schema.collation_character_set_applicability \
             JOIN information_schema.character_sets USING (character_set_name)"
        );
        let collations = link.rows(DOING, &sql).await?.into_iter().collect();
        let has_vectors = is_from([9, 0], [11, 7]);
        let lock = "CONCAT('plimsoll:', CONNECTION_ID())";
        let has_named_locks =
            match link.run(DOING, format!("SELECT GET_LOCK({lock}, 0), RELEASE_LOCK({lock})")).await {
                // The refusals of Percona XtraDB Cluster, and of MariaDB with Galera.
                Err(failure) if matches!(failure.code, Some(1105 | 1235)) => false,
                outcome => outcome.map(|_| true)?,
            };
        Ok(Self {
            version,
            is_mariadb,
            has_vectors,
            has_named_locks,
            packet_bytes,
            page_bytes,
            folds_names,
            collations,
        })
    }

    /// This server's name for the collation, if it has it.
    pub(crate) fn same_collation(&self, name: &str) -> Option<String> {
        let names = [name.to_owned(), name.replace("utf8mb3_", "utf8_"), name.replace("utf8_", "utf8mb3_")];
        names.into_iter().find(|name| self.collations.contains_key(name))
    }

    /// The same, or else one under which values that differ still do.
    pub(crate) fn collation(&self, name: Option<&str>) -> String {
        let name = name.unwrap_or(WIDEST_COLLATION);
        self.same_collation(name).unwrap_or_else(|| self.finer_collation(&[name]))
    }

    /// A binary collation that takes the text of all of these.
    pub(crate) fn finer_collation(&self, names: &[&str]) -> String {
        let first = charset(names[0]);
        let set = if names.iter().all(|name| charset(name) == first) { first } else { "utf8mb4" };
        let counts_spaces = names.iter().any(|name| name.contains("_0900_") || name.contains("_nopad_"));
        let endings = &["0900_bin", "nopad_bin", "bin"][if counts_spaces { 0 } else { 2 }..];
        let found = endings.iter().find_map(|ending| self.same_collation(&format!("{set}_{ending}")));
        found.unwrap_or_else(|| WIDEST_COLLATION.to_owned())
    }

    pub(crate) fn char_bytes(&self, collation: Option<&str>) -> u32 {
        collation.map_or(1, |name| self.collations.get(name).copied().unwrap_or(4))
    }
}

fn charset(collation: &str) -> &str {
    collation.split('_').next().unwrap_or_default()
}
