//! What differs between the servers that are simulated.

#[derive(Debug)]
pub(super) struct Dialect {
    /// Also that of its recording.
    pub(super) name: &'static str,
    pub(super) version: &'static str,
    pub(super) number: (u16, u16, u16),
    /// For each type of event, the size of its fixed part, in hex. MariaDB's own types are left out.
    pub(super) fixed_sizes: &'static str,
    /// The status variables of a statement, in hex.
    pub(super) variables: &'static str,
}

const MYSQL_8: Dialect = Dialect {
    name: "mysql-8.4",
    version: "8.4.2",
    number: (8, 4, 2),
    fixed_sizes: "000d0008000000000400040000006300041a08000000000000020000000a0a0a2a2a001234000a280000",
    variables: "00000000000100000000000000000603737464042d002d002d00",
};

const MARIADB_10: Dialect = Dialect {
    name: "mariadb-10.11",
    version: "10.11.19-MariaDB-0+deb12u1-log",
    number: (10, 11, 19),
    fixed_sizes: "380d000800120004040404120000e400041a08000000080808020000000a0a0a0000000000000a0a0a",
    variables: "00000000010100000000000000000603737464042d002d002d00",
};

pub(super) static DIALECTS: [Dialect; 5] = [
    Dialect {
        name: "mysql-5.7",
        version: "5.7.20-log",
        number: (5, 7, 20),
        fixed_sizes: "380d0008001200040404041200005f00041a08000000080808020000000a0a0a2a2a00123400",
        ..MYSQL_8
    },
    MYSQL_8,
    Dialect { name: "mysql-9.6", version: "9.6.0", number: (9, 6, 0), ..MYSQL_8 },
    MARIADB_10,
    Dialect {
        name: "mariadb-11.8",
        version: "11.8.9-MariaDB-0+deb13u1 from Debian-log",
        number: (11, 8, 9),
        variables: "0000000001010000000000000000060373746404000900092d00",
        ..MARIADB_10
    },
];

impl Dialect {
    pub(super) fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    pub(super) fn is_mariadb_11(&self) -> bool {
        self.is_mariadb() && self.number.0 >= 11
    }

    pub(super) fn is_mysql_5(&self) -> bool {
        self.number.0 == 5
    }

    pub(super) fn logs_cascades(&self) -> bool {
        self.is_mysql_8() && self.number >= (9, 6, 0)
    }

    /// Or later.
    pub(super) fn is_mysql_8(&self) -> bool {
        !self.is_mariadb() && !self.is_mysql_5()
    }
}
