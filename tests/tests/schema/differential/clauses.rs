//! Random ALTERs of a table as it now is. Names stand in backticks, and the server may refuse any of them.

use super::dice::Dice;
use super::shape::{Column, Shape, quoted};
use super::types::{CHARSETS, Family};

/// Few, so that a statement often reuses one that it frees.
const NAMES: &str = "a|b|c|d|A|c0|c1|n|s|d e|é|É|名|表|x`y|q\"r|first|comment|1a|rename|table|key|my_row_id|partition|a.b|system";
const INDEX_NAMES: &str = "i1|i2|u1|U1|c1|n|s|s_2|é|primary_2";
const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];

const USUAL_OPTIONS: &str = "COMMENT 'a, DROP b'|COMMENT = 'RENAME TO x'|ENGINE = InnoDB|ENGINE InnoDB|FORCE|AUTO_INCREMENT = 500\
    |ROW_FORMAT = DYNAMIC|STATS_PERSISTENT = 1 STATS_AUTO_RECALC = DEFAULT";
const ODD_OPTIONS: &str = "DEFAULT CHARSET = latin1|CHARACTER SET utf8 COLLATE utf8_bin|COLLATE utf8mb4_unicode_ci|CHARSET utf8mb4\
    |DEFAULT CHARACTER SET = DEFAULT|CHARSET binary|COLLATE latin1_bin|CHARSET utf16|COLLATE DEFAULT|CONVERT TO CHARACTER SET latin1\
    |CONVERT TO CHARSET utf8mb4 COLLATE utf8mb4_bin|ROW_FORMAT = REDUNDANT|ROW_FORMAT = COMPRESSED KEY_BLOCK_SIZE = 8\
    |ENGINE = 'innodb'|ENGINE = INNOBASE|DISABLE KEYS|ENABLE KEYS|ALGORITHM = COPY|ALGORITHM = INPLACE|ALGORITHM INSTANT\
    |LOCK = NONE|LOCK SHARED|ORDER BY `id`|PACK_KEYS = 1|MAX_ROWS = 9|DROP PRIMARY KEY|DROP FOREIGN KEY `f1`|DROP CHECK `c1`\
    |DROP CONSTRAINT `c1`|ALTER CHECK `c1` NOT ENFORCED|WITHOUT VALIDATION";
const ODD_PARTITIONS: &str = "DROP PARTITION p0|TRUNCATE PARTITION p1|TRUNCATE PARTITION ALL|COALESCE PARTITION 1|REMOVE PARTITIONING\
    |REBUILD PARTITION p0|OPTIMIZE PARTITION p0, p1|ANALYZE PARTITION ALL|REPAIR PARTITION p0|PARTITION BY KEY () PARTITIONS 3\
    |REORGANIZE PARTITION p0, p1 INTO (PARTITION p1 VALUES LESS THAN (100))|REORGANIZE PARTITION p0 INTO (PARTITION p0 VALUES IN (0))\
    |REORGANIZE PARTITION p1 INTO (PARTITION p1 VALUES LESS THAN (40))|ADD PARTITION (PARTITION p3 VALUES LESS THAN MAXVALUE)";
const ODD_ATTRIBUTES: &str = " UNIQUE| UNIQUE KEY| PRIMARY KEY| INVISIBLE| INVISIBLE| VISIBLE| AUTO_INCREMENT UNIQUE| COMMENT 'é, FIRST'\
    | ON UPDATE CURRENT_TIMESTAMP| COLUMN_FORMAT FIXED| STORAGE DISK| CHECK (1 < 2)| REFERENCES `parent` (`id`)| SERIAL DEFAULT VALUE\
    | COLLATE utf8mb4_bin| COLLATE latin1_bin| NULL| NOT NULL| DEFAULT NULL| SRID 0";

pub struct Alter {
    /// All before the clauses, and those.
    pub head: String,
    pub clauses: Vec<String>,
    /// Whether it has only forms that are promised to be applied in place.
    pub is_usual: bool,
}

pub fn alter(shape: &Shape, is_usual: bool, dice: &mut Dice) -> Alter {
    let mut maker = Maker { shape, dice, is_usual, named: Vec::new() };
    let (head, clauses) = maker.statement();
    Alter { head, clauses, is_usual: is_usual && shape.is_plain }
}

struct Maker<'a> {
    shape: &'a Shape,
    dice: &'a mut Dice,
    is_usual: bool,
    /// The names that the statement has given or taken so far.
    named: Vec<String>,
}

impl Maker<'_> {
    fn statement(&mut self) -> (String, Vec<String>) {
        let table = &self.shape.table;
        let table = if self.dice.percent(50) { table } else { table.split_once('.').unwrap().1 };
        let head = format!(
            "ALTER {}TABLE {table}{}",
            self.odd(6, "IGNORE |ONLINE "),
            self.odd(3, " NOWAIT| WAIT 5")
        );
        match self.dice.below(30) {
            0 => {
                let kind = self.odd(60, "UNIQUE |OR REPLACE |OR REPLACE UNIQUE ");
                let name = self.new_index();
                (format!("CREATE {kind}INDEX {name} ON {table} ({})", self.parts()), Vec::new())
            }
            1 if !self.is_usual => (format!("DROP INDEX {} ON {table}", self.index()), Vec::new()),
            2 if self.dice.percent(30) => (format!("OPTIMIZE TABLE {table}"), Vec::new()),
            3..6 if self.shape.is_partitioned && self.is_usual => {
                let added =
                    "PARTITIONS 1|(PARTITION p2 VALUES LESS THAN (5000))|(PARTITION p2 VALUES IN (1, 2, 3))";
                (head, vec![format!("ADD PARTITION {}", self.dice.pick(added))])
            }
            3..9 if self.shape.is_partitioned && !self.is_usual => {
                (head, vec![self.dice.pick(ODD_PARTITIONS).into()])
            }
            _ => {
                let count = [1, 1, 1, 2, 2, 3, 4][self.dice.below(7)];
                // One odd clause among usual ones is followed in place often enough to be tested.
                let odd = (!self.is_usual).then(|| self.dice.below(count));
                let clause = |index| {
                    self.is_usual = odd.is_none_or(|odd| odd != index && self.dice.percent(70));
                    self.clause()
                };
                (head, (0..count).map(clause).collect())
            }
        }
    }

    fn clause(&mut self) -> String {
        let column = self.column();
        let name = self.written(&column.name);
        let word = self.dice.pick("|COLUMN ");
        let exists = self.odd(8, "IF EXISTS ");
        let may_drop = !self.is_usual || !column.is_unique;
        let add = if self.shape.columns.len() > 12 { 2 } else { 0 };
        match add + self.dice.below(20 - add) {
            0..6 => format!(
                "ADD {word}{}{}{}",
                self.odd(8, "IF NOT EXISTS "),
                self.added(),
                self.column_position()
            ),
            6 => format!("ADD {word}({}, {})", self.added(), self.added()),
            7..9 if may_drop => format!("DROP {word}{exists}{name}{}", self.odd(10, " RESTRICT| CASCADE")),
            9..13 => {
                format!("MODIFY {word}{exists}{name} {}{}", self.redefined(&column), self.column_position())
            }
            13..15 => format!(
                "CHANGE {word}{exists}{name} {} {}{}",
                self.new_name(),
                self.redefined(&column),
                self.column_position()
            ),
            15 if self.dice.percent(50) => format!("RENAME COLUMN {exists}{name} TO {}", self.new_name()),
            15 => {
                let other = self.column();
                let to = quoted(&other.name);
                let first = self.redefined(&column);
                let second = self.redefined(&other);
                match self.dice.percent(50) {
                    true => format!("RENAME COLUMN {name} TO {to}, RENAME COLUMN {to} TO {name}"),
                    false => {
                        format!(
                            "CHANGE {name} {to} {first}{}, CHANGE {to} {name} {second}",
                            self.column_position()
                        )
                    }
                }
            }
            16 => {
                let default =
                    Family::of(&column.sql_type).map_or("NULL", |family| family.odd_default(self.dice));
                let default = if self.is_usual { "1" } else { default };
                let changes = format!("SET DEFAULT {default}|DROP DEFAULT|SET INVISIBLE|SET VISIBLE");
                format!("ALTER {word}{name} {}", self.dice.pick(&changes))
            }
            17 => self.dice.pick(if self.is_usual { USUAL_OPTIONS } else { ODD_OPTIONS }).to_owned(),
            _ => self.index_clause(),
        }
    }

    fn index_clause(&mut self) -> String {
        let name = self.new_index();
        let parts = self.parts();
        let old = self.index();
        let optional = if self.dice.percent(50) { &*name } else { "" };
        let (absent, exists) = (self.odd(10, "IF NOT EXISTS "), self.odd(10, "IF EXISTS "));
        let options = self.odd(
            30,
            " USING BTREE| USING HASH| COMMENT 'x'| INVISIBLE| IGNORED| VISIBLE| KEY_BLOCK_SIZE = 8",
        );
        // Without a primary key, a unique index may be the key or become it.
        let spares_key = self.shape.has_primary_key && old != "`PRIMARY`";
        let forms = if !self.is_usual {
            14
        } else if spares_key {
            7
        } else {
            2
        };
        match self.dice.below(forms) {
            0..2 => format!("ADD {} {absent}{optional} ({parts}){options}", self.dice.pick("INDEX|KEY")),
            2..4 => {
                format!("ADD UNIQUE {}{absent}{optional} ({parts}){options}", self.dice.pick("|KEY |INDEX "))
            }
            4 => format!("ADD CONSTRAINT {name} UNIQUE ({parts})"),
            5 => format!("DROP {} {exists}{old}", self.dice.pick("INDEX|KEY")),
            6 => format!("RENAME INDEX {old} TO {name}"),
            7 => format!("ALTER INDEX {old} {}", self.dice.pick("INVISIBLE|VISIBLE|IGNORED|NOT IGNORED")),
            8 => format!("DROP CONSTRAINT {exists}{old}"),
            9 => format!(
                "{}ADD PRIMARY KEY ({})",
                self.dice.pick("|DROP PRIMARY KEY, "),
                self.dice.pick(&format!("`id`|{parts}"))
            ),
            10 => format!(
                "ADD {}FOREIGN KEY {optional} ({parts}) REFERENCES `parent` (`id`)",
                self.dice.pick("|CONSTRAINT `f1` ")
            ),
            11 => format!("ADD CONSTRAINT {optional} CHECK ({} IS NOT NULL OR 1)", self.known()),
            12 => format!("ADD {} {optional} (({} IS NULL))", self.dice.pick("INDEX|UNIQUE"), self.known()),
            _ => format!(
                "DROP KEY {old}, ADD {} {old} ({parts})",
                self.dice.pick("KEY|UNIQUE|UNIQUE|FULLTEXT")
            ),
        }
    }

    fn added(&mut self) -> String {
        let name = self.new_name();
        let family = Family::any(self.dice);
        if self.is_usual {
            return format!(
                "{name} {}{}",
                family.usual(self.dice),
                self.dice.maybe(15, " COMMENT 'x, DROP y'")
            );
        }
        if self.dice.percent(6) && *super::shape::LOGS_GENERATED {
            return format!(
                "{name} INT AS ({} IS NULL) {}",
                self.known(),
                self.dice.pick("|VIRTUAL|STORED|PERSISTENT")
            );
        }
        let sql_type = family.odd_type(self.dice);
        let null = self.dice.pick("|| NULL| NOT NULL| NOT NULL");
        let default = if self.dice.percent(75) {
            format!(" DEFAULT {}", family.odd_default(self.dice))
        } else {
            String::new()
        };
        format!("{name} {sql_type}{null}{default}{}", self.odd(25, ODD_ATTRIBUTES))
    }

    /// The column's definition as it is, or wider, or if the clause is odd, changed in any way.
    fn redefined(&mut self, column: &Column) -> String {
        let mut sql_type = if self.dice.percent(70) { self.widened(column) } else { column.sql_type.clone() };
        let mut collation = match column.collation.split_once('_') {
            Some((charset, _)) => format!(" CHARACTER SET {charset} COLLATE {}", column.collation),
            None if column.collation == "binary" => " CHARACTER SET binary".to_owned(),
            None => String::new(),
        };
        let mut null = if column.nullable { " NULL" } else { " NOT NULL" };
        let mut extra =
            if column.extra.contains("auto_increment") { " AUTO_INCREMENT" } else { "" }.to_owned();
        match (self.is_usual, self.dice.below(12), Family::of(&column.sql_type)) {
            (true, ..) => {}
            (_, 0..3, Some(family)) => sql_type = family.odd_type(self.dice),
            (_, 3, _) => (sql_type, collation) = (Family::any(self.dice).odd_type(self.dice), String::new()),
            (_, 4, _) if !collation.is_empty() => collation = self.dice.maybe(60, CHARSETS).to_owned(),
            (_, 4..6, _) => null = self.dice.pick("|| NULL| NOT NULL"),
            (_, 6, _) => extra = self.dice.maybe(80, ODD_ATTRIBUTES).to_owned(),
            (_, 7, Some(family)) => extra = format!(" DEFAULT {}", family.odd_default(self.dice)),
            (_, 8, _) => sql_type = sql_type.replacen("('", "('z','", 1).replace(" unsigned", ""),
            (_, 9, _) => {
                sql_type =
                    self.dice.pick("TEXT|TINYTEXT|LONGTEXT|BLOB|VARCHAR(300)|CHAR(30)|DECIMAL(30,2)").into()
            }
            _ => {}
        }
        format!("{sql_type}{collation}{null}{extra}")
    }

    fn widened(&mut self, column: &Column) -> String {
        let sql_type = &column.sql_type;
        let (base, rest) = sql_type.split_at(sql_type.find(['(', ' ']).unwrap_or(sql_type.len()));
        if let Some(size) = INTEGERS.iter().position(|name| *name == base) {
            let wider = size + self.dice.below(INTEGERS.len() - size);
            let is_made_signed = wider > size && !column.is_unique && self.dice.percent(30);
            let sign = if rest.contains("unsigned") && !is_made_signed { " UNSIGNED" } else { "" };
            return format!("{}{sign}", INTEGERS[wider]);
        }
        match (base, rest.trim_matches(['(', ')']).parse::<usize>()) {
            ("varchar" | "varbinary", Ok(length)) if length < 300 || !self.is_usual => {
                format!("{base}({})", length + [1, 10, 60, 250][self.dice.below(4)])
            }
            ("enum" | "set", _) => {
                let count = if self.dice.percent(10) { [30, 260][usize::from(base == "enum")] } else { 1 };
                let first = sql_type.matches(',').count();
                let labels: String = (first..first + count).map(|number| format!(",'l{number}'")).collect();
                format!("{}{labels})", &sql_type[..sql_type.len() - 1])
            }
            _ => sql_type.clone(),
        }
    }

    fn column(&mut self) -> Column {
        let column = self.dice.one(&self.shape.columns).unwrap().clone();
        self.named.push(column.name.clone());
        column
    }

    /// The name in any case, which the server ignores.
    fn written(&mut self, name: &str) -> String {
        quoted(&if self.dice.percent(10) { name.to_uppercase() } else { name.to_owned() })
    }

    /// A column that the table has, or that the statement has named.
    fn known(&mut self) -> String {
        let named = self.dice.one(&self.named).filter(|_| self.dice.percent(40)).cloned();
        let name = named.unwrap_or_else(|| self.dice.one(&self.shape.columns).unwrap().name.clone());
        self.written(&name)
    }

    fn new_name(&mut self) -> String {
        let reused = self.dice.one(&self.named).filter(|_| !self.is_usual && self.dice.percent(25)).cloned();
        let name = reused.unwrap_or_else(|| self.dice.pick(NAMES).to_owned());
        self.named.push(name.clone());
        quoted(&name)
    }

    fn column_position(&mut self) -> String {
        match self.dice.below(5) {
            0 => " FIRST".to_owned(),
            1 => format!(" AFTER {}", self.known()),
            _ => String::new(),
        }
    }

    fn index(&mut self) -> String {
        quoted(self.dice.one(&self.shape.indexes).map_or("i1", String::as_str))
    }

    fn new_index(&mut self) -> String {
        quoted(self.dice.pick(INDEX_NAMES))
    }

    fn parts(&mut self) -> String {
        let count = 1 + self.dice.below(3) / 2;
        let part = |_| {
            format!("{}{}{}", self.known(), self.odd(20, "(3)|(9)|(20)"), self.dice.maybe(20, " DESC| ASC"))
        };
        (0..count).map(part).collect::<Vec<_>>().join(", ")
    }

    /// Words that only an odd clause has, and that only this often.
    fn odd(&mut self, percent: usize, choices: &'static str) -> &'static str {
        self.dice.maybe(if self.is_usual { 0 } else { percent }, choices)
    }
}
