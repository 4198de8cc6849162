//! Column types in each way that they can be written, with defaults and values for each. Bars divide the choices.

use super::dice::Dice;

pub struct Family {
    /// What the catalog's names for these types begin or end with.
    shown: &'static str,
    /// The usual types, and constants for them that must never cause a new copy.
    usual: (&'static str, &'static str),
    /// Any other, of which a server may refuse some.
    odd: (&'static str, &'static str),
    /// What may follow an odd type.
    suffixes: &'static str,
    values: &'static str,
}

const SIGNS: &str = "|| UNSIGNED| SIGNED| ZEROFILL| UNSIGNED ZEROFILL";
pub const CHARSETS: &str = " CHARACTER SET latin1| CHARSET utf8| CHARSET utf8mb4| CHAR SET utf16| CHARSET ucs2| BINARY\
    | CHARACTER SET 'cp1251'| COLLATE utf8mb4_bin| COLLATE latin1_german2_ci| CHARSET latin1 BINARY| BINARY CHARSET utf8\
    | CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci| COLLATE utf8_bin| CHARSET utf8mb3| CHARSET binary| ASCII| UNICODE| BYTE\
    | COLLATE utf8mb4_0900_as_cs| COLLATE uca1400_ai_ci| COLLATE utf8mb4_nopad_bin| COLLATE `binary`| CHARSET utf32";
const ODD_TEXTS: &str = r#"'é'|'日本'|'表'|'😀'|'€'|'я'|'a '|' a'|'a\\b'|'a\nb'|'\0'|'\%\_\q'|'a' 'b'|"q"|N'é'|_latin1'é'|_utf8mb4'é'|_binary'ab'|_latin1 0xe9|_utf16 0x0061|_ucs2'ab'|0x61|X'6162'|b'1100001'|0x20|12|-1.50|007|1e2|.5|TRUE|('a')|('é')|(12)|(CONCAT('a','b'))|'/*'|'-- '|'abcdefghijkl '|'abc          '|DATE'2020-01-02'"#;
const ODD_NUMBERS: &str = "1.5|2.5|-0.5|-0.4|'1.5'|'2.5'|2.5e0|1e2|'1e2'|+3|- 3|-0|-0.0|007|' 7'|'7 '|''|0x10|X'10'|b'101'\
    |0b11|.5|5.|1.005|99.995|0.1|16777217|1e-50|3.4e38|18446744073709551615|9223372036854775807|-9223372036854775808\
    |127.4|255|-128|(3)|(-3)|(1.5)|(2.5e0)|('4')|(1 + 1)|(NULL)|(RAND())|(0x10)|_utf8'3'|0.12345678901234567890123456789012345";
const ODD_TIMES: &str = "0|'0'|'0000-00-00'|'0000-00-00 00:00:00'|'2020-00-00'|'2020-02-31'|'20-1-2'|'2020-1-2 3:4:5'|20200102\
    |'20200102'|20200102030405|'2020/01/02'|'2020-01-02T03:04:05'|'2020-01-02 03:04'|'2020-01-02 03:04:05.678'\
    |'2020-01-02 23:59:59.9999999'|'2020-01-02 03:04:05+02:00'|'1970-01-01 00:00:01'|'1970-01-02 00:00:00'|'0001-01-01'\
    |'2038-01-19 03:14:07'|'9999-12-31 23:59:59'|DATE '2020-01-02'|TIMESTAMP '2020-01-02 03:04:05'|('2020-01-02')\
    |('2020-01-02 03:04:05')|CURRENT_TIMESTAMP|NOW()|CURRENT_TIMESTAMP(3)|LOCALTIME|(CURDATE())|'2020-01-02 03'";
const MOMENTS: &str =
    "'2021-03-04 05:06:07.891234'|'1999-12-31 23:59:59'|'0000-00-00'|'2020-02-31 01:02:03'|'2020-00-10'";

const FAMILIES: [Family; 16] = [
    Family {
        shown: "int",
        usual: (
            "TINYINT|SMALLINT|MEDIUMINT|INT|INT|INTEGER|BIGINT|INT(11)|INT UNSIGNED|BOOL|TINYINT(1)",
            "0|1|'7'|TRUE|FALSE|100",
        ),
        odd: (
            "TINYINT|TINYINT(1)|INT1|INT2|INT3|INT4|INT8|MIDDLEINT|INT|INT(0)|INT(3)|BIGINT|BIGINT(30)|BOOLEAN|SERIAL",
            ODD_NUMBERS,
        ),
        suffixes: SIGNS,
        values: "0|-1|200|-40000|9000000|4000000000|18446744073709551615|-9223372036854775808",
    },
    Family {
        shown: "decimal",
        usual: ("DECIMAL(9,2)|DECIMAL(20,6)|NUMERIC(5)|DECIMAL", "0|-1|1.5|'0.00'|19.99|0.0"),
        odd: (
            "DEC(4,2)|FIXED(12,2)|DECIMAL(65,30)|DECIMAL(3,3)|DECIMAL(0)|DECIMAL(0,0)|NUMERIC|NUMBER(6,2)",
            ODD_NUMBERS,
        ),
        suffixes: SIGNS,
        values: "0|-0.05|1.255|99999.999|-12",
    },
    Family {
        shown: "float|double",
        usual: ("FLOAT|DOUBLE|DOUBLE PRECISION|REAL|FLOAT(7,2)|DOUBLE(10,4)", "0|-1|0.1|'2.5'|1e3|0.0"),
        odd: (
            "FLOAT|DOUBLE|FLOAT4|FLOAT8|FLOAT(0)|FLOAT(24)|FLOAT(25)|REAL|REAL(5,1)|FLOAT(30,20)|DOUBLE(5,0)|NUMBER",
            ODD_NUMBERS,
        ),
        suffixes: SIGNS,
        values: "0|0.1|-1.005|1e30|16777217|123.456",
    },
    Family {
        shown: "bit",
        usual: ("BIT|BIT(1)|BIT(10)|BIT(64)", "0|1|b'0'|b'1'|TRUE"),
        odd: (
            "BIT(7)|BIT(16)|BIT(64)",
            "b''|0x41|X'41'|'a'|'1'|''|1.5|-1|65|0xffffffffffffffff|18446744073709551615|(1)|(b'1')|_binary'a'",
        ),
        suffixes: "",
        values: "0|1|5|1000",
    },
    Family {
        shown: "year",
        usual: ("YEAR", "2020|'1999'|0"),
        odd: (
            "YEAR|YEAR(4)|SQL_TSI_YEAR",
            "'0'|'00'|'0000'|5|'69'|70|1901|2155|2020.5|'+020'|(2020)|(0)|('0000')",
        ),
        suffixes: "||| UNSIGNED",
        values: "0|1901|2024",
    },
    Family {
        shown: "datetime",
        usual: (
            "DATETIME|DATETIME(3)|DATETIME(6)",
            "'2020-01-02 03:04:05'|'1000-01-01'|'1970-01-01 00:00:00'",
        ),
        odd: ("DATETIME|DATETIME(0)|DATETIME(2)|DATETIME(6)", ODD_TIMES),
        suffixes: "",
        values: MOMENTS,
    },
    Family {
        shown: "timestamp",
        usual: ("TIMESTAMP NULL|TIMESTAMP(6) NULL", "'2020-01-02 03:04:05'|'2000-01-01'"),
        odd: ("TIMESTAMP|TIMESTAMP|TIMESTAMP(0)|TIMESTAMP(3)", ODD_TIMES),
        suffixes: "",
        values: MOMENTS,
    },
    Family {
        shown: "date",
        usual: ("DATE", "'2020-01-02'|'9999-12-31'"),
        odd: ("DATE", ODD_TIMES),
        suffixes: "",
        values: MOMENTS,
    },
    Family {
        shown: "time",
        usual: ("TIME|TIME(3)", "'00:00:00'|'12:30:00'|'-01:02:03'|'09:00'"),
        odd: (
            "TIME|TIME(0)|TIME(1)|TIME(6)",
            "0|5|123|10203|'1 02:03:04'|'838:59:59'|'-0:0:0'|'-0:0:0.5'|'1:2:3.456'|'1:2.5'|'100:00'|TIME '01:02:03'|('01:02:03')",
        ),
        suffixes: "",
        values: "'-838:59:59'|'00:00:00.5'|'-00:00:01.25'|'13:14:15'",
    },
    Family {
        shown: "char",
        usual: (
            "VARCHAR(9)|VARCHAR(20)|VARCHAR(60)|VARCHAR(255)|CHAR(8)",
            "''|'a'|'it''s'|'x, y; z'|'NULL'|0",
        ),
        odd: (
            "CHAR|CHAR(0)|CHAR(12)|CHARACTER(5)|VARCHAR(3)|VARCHAR(12)|VARCHAR(64)|VARCHAR(800)|VARCHAR(20000)|NCHAR(4)\
            |NVARCHAR(9)|NATIONAL CHAR VARYING(9)|CHARACTER VARYING(12)|VARCHAR2(9)",
            ODD_TEXTS,
        ),
        suffixes: CHARSETS,
        values: "''|'a'|'A'|'b '|'é'|'ß'|'😀'|'007'|'1.5'|'2020-01-02'|'abcdefghijklmnop'",
    },
    Family {
        shown: "text",
        usual: ("TEXT|TINYTEXT|MEDIUMTEXT|LONGTEXT", ""),
        odd: (
            "TEXT|TINYTEXT|TEXT(0)|TEXT(63)|TEXT(64)|TEXT(255)|TEXT(70000)|LONG|LONG VARCHAR|LONG CHAR VARYING|CLOB",
            ODD_TEXTS,
        ),
        suffixes: CHARSETS,
        values: "''|'a '|'é😀'|'[1]'|REPEAT('é', 300)",
    },
    Family {
        shown: "binary",
        usual: ("BINARY(4)|VARBINARY(9)|VARBINARY(300)", "''|'ab'|0x00ff|X'01'"),
        odd: ("BINARY|BINARY(0)|BINARY(16)|VARBINARY(12)|RAW(9)", ODD_TEXTS),
        suffixes: "",
        values: "''|'a'|'a '|0x6100|0x0062",
    },
    Family {
        shown: "blob",
        usual: ("BLOB|TINYBLOB|MEDIUMBLOB|LONGBLOB", ""),
        odd: ("BLOB|BLOB(0)|BLOB(255)|BLOB(256)|BLOB(16777216)|LONG VARBINARY", ODD_TEXTS),
        suffixes: "",
        values: "''|0x6100|REPEAT('b', 300)",
    },
    Family {
        shown: "enum",
        usual: ("ENUM('a','b')|ENUM('new', 'a', 'it''s', 'b')", "'a'|'b'"),
        odd: (
            r"ENUM('b','a','')|ENUM('a ',' b')|ENUM('é','a','e')|ENUM('A','a')|ENUM('2','1','0')|ENUM('a\\b','x,y','\n','a')|ENUM(0x61,'b')|ENUM('日本','表','a')|ENUM('a\Z\t\r\0','a')",
            "'a'|'A'|'a '|''|'e'|'é'|'1'|1|2|0|0x61|('a')|(1)|'表'|TRUE",
        ),
        suffixes: CHARSETS,
        values: "1|2|2|3|4|5",
    },
    Family {
        shown: "set",
        usual: ("SET('a','b')|SET('b','c','d','e','f','g','h','a')", "''|'a'|'b,a'"),
        odd: (
            "SET('a','','b')|SET('é','a','e')|SET('2','1')|SET('A','a','b')|SET('a ','b')",
            "''|'a,a'|'A,b'|'a,'|',a'|'a ,b'|'e'|'1'|3|0|('a')|','",
        ),
        suffixes: CHARSETS,
        values: "0|1|2|3|6|255",
    },
    Family {
        shown: "json",
        usual: ("JSON", ""),
        odd: (
            "JSON|JSON|JSON|POINT|GEOMETRY|GEOMETRYCOLLECTION|GEOMCOLLECTION|UUID|INET4|INET6|VECTOR(2)|VECTOR",
            "'[]'|('{}')|('[]')|('null')|(JSON_ARRAY())|(JSON_OBJECT())|(1)|(POINT(1, 2))|'1.2.3.4'|'::1'|'::ffff:1.2.3.4'|'123e4567-e89b-12d3-a456-426655440000'",
        ),
        suffixes: "",
        values: r#"'[1, "é"]'|'{"a": null}'|'1.5'"#,
    },
];

impl Family {
    pub fn any(dice: &mut Dice) -> &'static Self {
        // Integers and short texts are most of what real tables hold.
        &FAMILIES[if dice.percent(25) { [0, 9][dice.below(2)] } else { dice.below(FAMILIES.len()) }]
    }

    pub fn of(sql_type: &str) -> Option<&'static Self> {
        let name = sql_type.split(['(', ' ']).next().filter(|name| !name.ends_with("point"))?;
        FAMILIES.iter().find(|family| family.shown.split('|').any(|shown| name.ends_with(shown)))
    }

    /// A column's definition of the kind that applications write.
    pub fn usual(&self, dice: &mut Dice) -> String {
        let (sql_type, default) = (dice.pick(self.usual.0), dice.pick(self.usual.1));
        let null = if sql_type.ends_with("NULL") { "" } else { dice.pick("| NULL| NOT NULL") };
        match dice.below(3) {
            0 if null != " NOT NULL" => format!("{sql_type}{null} DEFAULT NULL"),
            1 | 2 if !default.is_empty() => format!("{sql_type}{null} DEFAULT {default}"),
            _ => format!("{sql_type}{null}"),
        }
    }

    pub fn odd_type(&self, dice: &mut Dice) -> String {
        let types = if dice.percent(70) { self.odd.0 } else { self.usual.0 };
        format!("{}{}", dice.pick(types), dice.maybe(50, self.suffixes))
    }

    pub fn odd_default(&self, dice: &mut Dice) -> &'static str {
        let family = if dice.percent(10) { Self::any(dice) } else { self };
        let defaults =
            if dice.percent(20) && !family.usual.1.is_empty() { family.usual.1 } else { family.odd.1 };
        dice.pick(defaults)
    }
}

/// A value for a column of this type, which the server may cut to fit.
pub fn value(sql_type: &str, dice: &mut Dice) -> String {
    let number = dice.below(100);
    match Family::of(sql_type) {
        Some(family) if ["int", "char"].contains(&family.shown) && dice.percent(50) => number.to_string(),
        Some(family) => dice.pick(family.values).to_owned(),
        None if sql_type.starts_with("inet4") => format!("'10.0.0.{number}'"),
        None if sql_type.starts_with("inet6") => format!("'::{number}'"),
        None if sql_type.starts_with("uuid") => format!("'123e4567-e89b-12d3-a456-4266554400{number:02}'"),
        None if sql_type.starts_with("vector") => format!("STRING_TO_VECTOR('[{number}, 1]')"),
        None if sql_type.contains("collection") => "GEOMETRYCOLLECTION(POINT(1, 2))".to_owned(),
        None => format!("POINT({number}, 2)"),
    }
}
