//! Parses the clauses that are about the table as a whole: its options and its partitions.

use super::clauses::Parser;
use super::{Step, give_up};

/// Table options that say nothing of what the rows hold.
const HARMLESS_OPTIONS: [&str; 23] = [
    "AUTO_INCREMENT",
    "AUTOEXTEND_SIZE",
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "COMMENT",
    "COMPRESSION",
    "DELAY_KEY_WRITE",
    "ENCRYPTED",
    "ENCRYPTION",
    "ENCRYPTION_KEY_ID",
    "KEY_BLOCK_SIZE",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "PAGE_CHECKSUM",
    "PAGE_COMPRESSED",
    "PAGE_COMPRESSION_LEVEL",
    "ROW_FORMAT",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "TABLESPACE",
    "TABLE_CHECKSUM",
];

/// Those of them that no server copies a table for.
const NEVER_COPYING_OPTIONS: [&str; 7] = [
    "AUTO_INCREMENT",
    "COMMENT",
    "KEY_BLOCK_SIZE",
    "ROW_FORMAT",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
];

/// The server deletes a row that belongs in no partition. A new list may leave some out, and an EXCHANGE PARTITION
/// WITHOUT VALIDATION may have brought some in.
const MOVES_ROWS: &str = "moves the rows of a partition, which may delete rows";

impl Parser<'_> {
    /// Takes a table option, or a clause on how to run the statement, if one is next.
    pub(super) fn option(&mut self) -> Step<bool> {
        if self.cursor.eat_any(&["DEFAULT CHARACTER SET", "DEFAULT CHARSET", "CHARACTER SET", "CHARSET"]) {
            self.clauses.charset = Some(self.setting()?);
        } else if self.cursor.eat_any(&["DEFAULT COLLATE", "COLLATE"]) {
            self.clauses.collation = Some(self.setting()?);
        } else if self.cursor.eat("ENGINE") {
            if !["innodb", "innobase"].contains(&&*self.setting()?) {
                return give_up("changes the engine");
            }
        } else if self.cursor.eat("ALGORITHM") {
            let algorithm = self.setting()?;
            self.clauses.copies |= algorithm == "copy";
            self.clauses.never_copies |= ["inplace", "instant", "nocopy"].contains(&&*algorithm);
        } else if self.cursor.eat("LOCK") {
            // MariaDB can copy a table without a lock.
            self.clauses.never_copies |= self.setting()? == "none" && !self.context.session.is_mariadb();
        } else if self.cursor.sees(&HARMLESS_OPTIONS) {
            self.clauses.copies |= !self.cursor.sees(&NEVER_COPYING_OPTIONS);
            self.cursor.next();
            self.setting()?;
        } else {
            let bare = ["FORCE", "ENABLE KEYS", "DISABLE KEYS", "WITH VALIDATION", "WITHOUT VALIDATION"];
            return Ok(self.cursor.eat_any(&bare));
        }
        Ok(true)
    }

    /// Takes a clause on partitions, if one is next. It is the statement's last.
    pub(super) fn partitions(&mut self) -> Step<bool> {
        self.clauses.optimizes |= self.cursor.sees(&["OPTIMIZE"]);
        let keeping = ["ADD", "ANALYZE", "CHECK", "COALESCE", "OPTIMIZE"];
        let mut eat = |verb: &str| self.cursor.sees(&[verb]) && self.cursor.eat(&format!("{verb} PARTITION"));
        if ["DROP", "TRUNCATE", "REPAIR"].into_iter().any(&mut eat) {
            return give_up("removes the rows of a partition");
        }
        if eat("REORGANIZE") {
            if !self.leaves_no_row_out() {
                return give_up(MOVES_ROWS);
            }
        } else if eat("REBUILD") {
            return give_up(MOVES_ROWS);
        } else if keeping.into_iter().any(eat) {
            self.cursor.by_ref().for_each(std::mem::drop);
        } else if self.cursor.eat("REMOVE PARTITIONING") {
            self.clauses.copies = true;
        } else if self.cursor.eat("PARTITION BY") {
            return give_up("partitions the table anew");
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Takes the new partitions, and returns whether every row has one: they go by a hash, or end in MAXVALUE.
    fn leaves_no_row_out(&mut self) -> bool {
        let mut is_open = true;
        while self.cursor.any(|token| token.is("VALUES") || token.is("DEFAULT")) {
            let is_range = self.cursor.eat("LESS THAN");
            self.cursor.eat_symbol(b'(');
            is_open = is_range && self.cursor.eat("MAXVALUE");
        }
        is_open
    }
}
