//! What the rows that a table already has get in an added column, formatted as a row event would give it.

use plimsoll_engine::{Column, Value};

use super::clauses::{Definition, Literal};
use super::dialect::charset_of;
use super::scalar::scalar;
use super::{Attempt, Context, give_up};
use crate::ddl::session::{Session, sql_mode};
use crate::format::time;
use crate::sql::{self, Mode, Token};
use crate::types::Kind;

#[derive(Debug)]
pub(super) enum Fill {
    Plain(Value<'static>),
    Text(String),
    Bytes(Vec<u8>),
}

impl Fill {
    pub(super) fn value(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Text(text) => Value::Text(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }
}

/// The labels in a type such as `enum('a','b')`.
pub(super) fn labels(sql_type: &str) -> Vec<String> {
    let texts = sql::tokens(sql_type.as_bytes(), Mode::default()).filter_map(|token| match token {
        Token::Text(label) => Some(String::from_utf8_lossy(&label).into_owned()),
        _ => None,
    });
    texts.collect()
}

impl Context<'_> {
    pub(super) fn fill(&self, definition: &Definition, column: &Column, kind: &Kind) -> Attempt<Fill> {
        let name = &column.name;
        // MySQL takes such a default only if it is empty, outside strict mode, and then ignores it.
        let is_large = matches!(kind, Kind::Text(_) | Kind::Blob(_) | Kind::Json | Kind::Geometry);
        let is_ignored = is_large && definition.is_default_bare && !self.session.is_mariadb();
        let fill = match definition.default.as_ref().filter(|_| !is_ignored) {
            _ if definition.auto_increment => return give_up(format!("numbers the rows in {name}")),
            Some(Literal::Computed) => {
                return give_up(format!("adds {name} with a default that is not a constant"));
            }
            None | Some(Literal::Null) if column.nullable => Some(Fill::Plain(Value::Null)),
            Some(literal) => self.constant(literal, column, kind)?,
            None => self.implicit(column, kind),
        };
        fill.map_or_else(
            || give_up(format!("adds {name} with a default whose stored value is not certain")),
            Ok,
        )
    }

    /// What a NOT NULL column with no default gets.
    fn implicit(&self, column: &Column, kind: &Kind) -> Option<Fill> {
        match kind {
            // Otherwise the table's first such column gets the time of the statement.
            Kind::Timestamp(_) if self.session.explicit_timestamps != Some(true) => None,
            Kind::Char(_) | Kind::VarChar(_) | Kind::Text(_) | Kind::Set(_) => {
                Some(Fill::Text(String::new()))
            }
            Kind::Binary(length) => Some(Fill::Bytes(vec![0; *length])),
            Kind::VarBinary(_) | Kind::Blob(_) => Some(Fill::Bytes(Vec::new())),
            Kind::Enum(_) => labels(&column.sql_type).into_iter().next().map(Fill::Text),
            Kind::Json => Some(Fill::Text("null".to_owned())),
            Kind::Uuid => scalar("00000000-0000-0000-0000-000000000000", column, kind),
            Kind::Inet4 => scalar("0.0.0.0", column, kind),
            Kind::Inet6 => scalar("::", column, kind),
            _ => scalar("0", column, kind),
        }
    }

    fn constant(&self, literal: &Literal, column: &Column, kind: &Kind) -> Attempt<Option<Fill>> {
        let charset = column.collation.as_deref().map_or("utf8mb4", charset_of);
        let within = |length: usize| move |text: &String| text.chars().count() <= length;
        let large_bytes = |length_bytes: u8| (1usize << (8 * length_bytes.min(3))) - 1;
        Ok(match (kind, literal) {
            (_, Literal::Now(digits)) => self.now(*digits, kind)?.map(Fill::Text),
            (Kind::Char(length), _) => {
                let text = self.text(literal, charset)?.filter(within(*length));
                text.map(|text| Fill::Text(text.trim_end_matches(' ').to_owned()))
            }
            (Kind::VarChar(length), _) => {
                self.text(literal, charset)?.filter(within(*length)).map(Fill::Text)
            }
            (Kind::Text(size), _) => {
                let length = large_bytes(*size) / self.char_max_bytes(column.collation.as_deref())?;
                self.text(literal, charset)?.filter(within(length)).map(Fill::Text)
            }
            (Kind::Binary(length), _) => {
                self.bytes(literal)?.filter(|bytes| bytes.len() <= *length).map(|mut bytes| {
                    bytes.resize(*length, 0);
                    Fill::Bytes(bytes)
                })
            }
            (Kind::VarBinary(length), _) => {
                self.bytes(literal)?.filter(|bytes| bytes.len() <= *length).map(Fill::Bytes)
            }
            (Kind::Blob(size), _) => {
                self.bytes(literal)?.filter(|bytes| bytes.len() <= large_bytes(*size)).map(Fill::Bytes)
            }
            (Kind::Enum(_) | Kind::Set(_), Literal::Text(..)) => {
                // Only outside strict mode can two labels be equal in their collation.
                let is_sure = self.session.has(sql_mode::STRICT) || column.sql_type.is_ascii();
                self.text(literal, charset)?
                    .filter(|_| is_sure)
                    .and_then(|text| chosen(&text, column, kind))
                    .map(Fill::Text)
            }
            (Kind::Bit(_), Literal::Bytes(bytes, _)) | (Kind::Int { .. }, Literal::Bytes(bytes, true)) => {
                let number =
                    bytes.iter().try_fold(0i64, |sum, &byte| Some(sum.checked_mul(256)? | i64::from(byte)));
                let whole = <[u8; 8]>::try_from(&bytes[..]).ok().filter(|_| *kind == Kind::Bit(64));
                let number = number.map(|number| number as u64).or(whole.map(u64::from_be_bytes));
                number.and_then(|number| scalar(&number.to_string(), column, kind))
            }
            // A string gives BIT its bytes, and YEAR reads '0' as 2000.
            (Kind::Bit(_), Literal::Text(..)) => None,
            (Kind::Year, Literal::Text(text, _)) if text.len() != 4 => None,
            (Kind::Json, Literal::EmptyJson(text)) => scalar(text, column, kind),
            (_, Literal::Typed(keyword, text)) => {
                // A value of another type is cast twice.
                let is_own = matches!(
                    (&**keyword, kind),
                    ("DATE", Kind::Date)
                        | ("TIME", Kind::Time(_))
                        | ("TIMESTAMP", Kind::DateTime(_) | Kind::Timestamp(_))
                );
                let text = str::from_utf8(text).ok().filter(|_| is_own);
                self.zoned(text.and_then(|text| scalar(text, column, kind)), kind)?
            }
            (_, Literal::Text(..)) => match self.text(literal, charset)? {
                Some(text) => self.zoned(scalar(&text, column, kind), kind)?,
                None => None,
            },
            (_, Literal::Number(number)) => self.zoned(scalar(number, column, kind), kind)?,
            _ => None,
        })
    }

    /// The time at which the statement began, which the server gives to every row.
    fn now(&self, digits: u8, kind: &Kind) -> Attempt<Option<String>> {
        let Session { unix_seconds, micros, time_zone, .. } = self.session;
        // Near the type's limits, no zone is converted.
        let micros =
            micros.or((digits == 0).then_some(0)).filter(|_| (172_800..2_147_310_847).contains(unix_seconds));
        let Some(Ok((date, time))) = micros.map(|micros| time::from_unix(*unix_seconds, micros)) else {
            return Ok(None);
        };
        let mut utc = Vec::new();
        date.write_with(time, digits, &mut utc);
        let utc = String::from_utf8_lossy(&utc);
        match (kind, time_zone) {
            _ if *kind == Kind::Timestamp(digits) => Ok(Some(utc.into_owned())),
            (Kind::DateTime(own), Some(zone)) if *own == digits => {
                let (whole, fraction) = utc.split_at(19);
                let local = format!("CONVERT_TZ({}, '+00:00', {})", sql::text(whole), sql::text(zone));
                Ok(self
                    .ask(format!("DATE_FORMAT({local}, '%Y-%m-%d %H:%i:%s')"))?
                    .map(|local| local + fraction))
            }
            _ => Ok(None),
        }
    }

    /// Moves a TIMESTAMP from the session's time zone to UTC.
    fn zoned(&self, fill: Option<Fill>, kind: &Kind) -> Attempt<Option<Fill>> {
        let (Kind::Timestamp(_), Some(Fill::Text(local))) = (kind, &fill) else { return Ok(fill) };
        if local.bytes().all(|byte| !matches!(byte, b'1'..=b'9')) {
            return Ok(fill);
        }
        let Some((zone, (whole, fraction))) = self.session.time_zone.as_ref().zip(local.split_at_checked(19))
        else {
            return Ok(None);
        };
        let zone = sql::text(zone);
        let whole = sql::text(whole);
        // The way back fails for a time that the zone skips. Near the type's limits, nothing is converted.
        let utc = format!("CONVERT_TZ({whole}, {zone}, '+00:00')");
        let is_sound = format!(
            "CONVERT_TZ({utc}, '+00:00', {zone}) = CAST({whole} AS DATETIME) AND UNIX_TIMESTAMP({utc}) > 0 AND \
             (UNIX_TIMESTAMP({utc}) BETWEEN 172800 AND 2147310847 OR {utc} <> CAST({whole} AS DATETIME) OR \
             CONVERT_TZ('2001-01-01', {zone}, '+00:00') = CAST('2001-01-01' AS DATETIME))"
        );
        let utc = self.ask(format!("IF({is_sound}, DATE_FORMAT({utc}, '%Y-%m-%d %H:%i:%s'), NULL)"))?;
        Ok(utc.map(|utc| Fill::Text(utc + fraction)))
    }
}

/// The ENUM or SET value that `text` names.
fn chosen(text: &str, column: &Column, kind: &Kind) -> Option<String> {
    let labels = labels(&column.sql_type);
    // The server takes the first label that its collation finds equal.
    let find = |wanted: &str| {
        let is_comparable = |label: &String| label.is_ascii() && wanted.is_ascii();
        let mut alike = (0..labels.len()).filter(|&index| labels[index].eq_ignore_ascii_case(wanted));
        let index = alike.next().filter(|_| alike.next().is_none())?;
        (labels[index] == wanted || labels.iter().all(is_comparable)).then_some(index)
    };
    let text = text.trim_end_matches(' ');
    if matches!(kind, Kind::Enum(_)) {
        return Some(labels[find(text)?].clone());
    }
    let mut indexes = text.split_terminator(',').take(65).map(find).collect::<Option<Vec<_>>>()?;
    indexes.sort_unstable();
    indexes.dedup();
    let members: Vec<_> = indexes.iter().map(|&index| &*labels[index]).collect();
    (!members.contains(&"") && text.matches(',').count() < 64).then(|| members.join(","))
}
