//! Dates and times, read from a row's text and written back as the same text.

use std::fmt;

use jiff::{SignedDuration, civil};

const UNIX_EPOCH: civil::Date = civil::Date::constant(1970, 1, 1);
const DAY_MICROSECONDS: i64 = 86_400_000_000;

/// A date as the source holds it. MySQL allows some that are not in the calendar, such as `0000-00-00` and
/// `2023-02-30`. It displays as `YYYY-MM-DD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date {
    /// From 0 to 9999.
    pub year: u16,
    /// From 1, or 0 in a zero date.
    pub month: u8,
    /// From 1, or 0 in a zero date.
    pub day: u8,
}

impl Date {
    /// Reads `YYYY-MM-DD`.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let [year @ .., b'-', _, _, b'-', _, _] = <&[u8; 10]>::try_from(text).ok()? else { return None };
        Some(Self {
            year: number(year)? as u16,
            month: number(&text[5..7])? as u8,
            day: number(&text[8..])? as u8,
        })
    }

    /// Whether its month or its day is zero.
    #[inline]
    pub fn is_zero(self) -> bool {
        self.month == 0 || self.day == 0
    }

    /// The days since 1970, unless it is not in the calendar.
    #[inline]
    pub fn unix_days(self) -> Option<i64> {
        let date = civil::Date::new(self.year as i16, self.month as i8, self.day as i8).ok()?;
        Some(date.duration_since(UNIX_EPOCH).as_hours() / 24)
    }

    /// The date so many days after 1970, if its year is from 0 to 9999.
    pub fn from_unix_days(days: i64) -> Option<Self> {
        let date = UNIX_EPOCH.checked_add(SignedDuration::from_secs(days.checked_mul(86_400)?)).ok()?;
        Some(Self { year: date.year().try_into().ok()?, month: date.month() as u8, day: date.day() as u8 })
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }
}

/// A time of day, or a duration, which may be negative or longer than a day.
///
/// It displays as `hh:mm:ss`. A precision, as in `{:.3}`, adds that many fractional digits. If the value needs more than
/// it is given, it has six.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    /// Since midnight.
    pub microseconds: i64,
}

impl Time {
    /// Reads `[-]h:mm:ss[.f]`.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
        let (hours, rest) = text.split_at(text.iter().position(|byte| *byte == b':')?);
        let fraction = match rest {
            [b':', _, _, b':', _, _] => 0,
            [b':', _, _, b':', _, _, b'.', digits @ ..] => {
                number(digits)? * 10_i64.pow(6 - digits.len() as u32)
            }
            _ => return None,
        };
        let seconds = (number(hours)? * 60 + number(&rest[1..3])?) * 60 + number(&rest[4..6])?;
        Some(Self { microseconds: sign * (seconds * 1_000_000 + fraction) })
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.microseconds < 0 { "-" } else { "" };
        let seconds = self.microseconds.unsigned_abs() / 1_000_000;
        write!(f, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        let fraction = format!("{:06}", self.microseconds.unsigned_abs() % 1_000_000);
        match f.precision().unwrap_or(0) {
            digits if digits < fraction.trim_end_matches('0').len() => write!(f, ".{fraction}"),
            0 => Ok(()),
            digits => write!(f, ".{fraction:.digits$}"),
        }
    }
}

/// A date and a time of day. It displays as the two do, with a space between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DateTime {
    /// Its date.
    pub date: Date,
    /// Its time of day.
    pub time: Time,
}

impl DateTime {
    /// Reads `YYYY-MM-DD hh:mm:ss[.f]`.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (date, time) = text.split_at_checked(10)?;
        Some(Self { date: Date::parse(date)?, time: Time::parse(time.strip_prefix(b" ")?)? })
    }

    /// The microseconds since 1970, unless its date is not in the calendar.
    #[inline]
    pub fn unix_microseconds(self) -> Option<i64> {
        (self.date.unix_days()? * DAY_MICROSECONDS).checked_add(self.time.microseconds)
    }

    /// The date and time so many microseconds after 1970, if its year is from 0 to 9999.
    pub fn from_unix_microseconds(microseconds: i64) -> Option<Self> {
        Some(Self {
            date: Date::from_unix_days(microseconds.div_euclid(DAY_MICROSECONDS))?,
            time: Time { microseconds: microseconds.rem_euclid(DAY_MICROSECONDS) },
        })
    }
}

impl fmt::Display for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.date)?;
        self.time.fmt(f)
    }
}

/// Reads one to six digits.
#[inline]
fn number(digits: &[u8]) -> Option<i64> {
    if !(1..=6).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| 10 * sum + i64::from(byte - b'0')))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn counts_run_both_ways_from_1970() {
        assert_eq!(Value::Text("2024-02-29").as_date().unwrap().unix_days(), Some(19_782));
        let late = Value::Text("1969-12-31 23:59:59.25").as_datetime().unwrap();
        assert_eq!(late.unix_microseconds(), Some(-750_000));
        assert_eq!(Value::Text("-838:59:58.000001").as_time().unwrap().microseconds, -3_020_398_000_001);
    }

    #[test]
    fn a_date_need_not_be_in_the_calendar() {
        for (text, is_zero) in [("2024-00-10", true), ("0000-00-00", true), ("2023-02-29", false)] {
            let date = Value::Text(text).as_date().unwrap();
            assert_eq!((date.is_zero(), date.unix_days()), (is_zero, None));
            assert_eq!(date.to_string(), text);
        }
    }

    #[test]
    fn other_text_is_no_date_or_time() {
        for text in ["", "2024/02/29", "2024-02-29 ", "1:2:3", "01:02:03.", "01:02:03.1234567", "é"] {
            let value = Value::Text(text);
            assert_eq!((value.as_date(), value.as_time(), value.as_datetime()), (None, None, None), "{text}");
        }
    }

    #[test]
    fn counts_become_the_servers_text() {
        let first = Date::parse(b"0000-01-01").unwrap();
        assert_eq!(Date::from_unix_days(first.unix_days().unwrap()), Some(first));
        let datetime = |microseconds| DateTime::from_unix_microseconds(microseconds).unwrap();
        assert_eq!(format!("{:.2}", datetime(-750_000)), "1969-12-31 23:59:59.25");
        assert_eq!(datetime(4000).to_string(), "1970-01-01 00:00:00.004000");
        assert_eq!(format!("{:.6}", Time { microseconds: -3_020_398_000_001 }), "-838:59:58.000001");
        assert_eq!(Time { microseconds: 60_000_000 }.to_string(), "00:01:00");
        assert_eq!(Date::from_unix_days(i64::MAX), None);
    }
}
