//! Turns the server's dates and times into counts, and back.

use jiff::SignedDuration;
use jiff::civil::Date;

const DAY_MICROSECONDS: i64 = 86_400_000_000;

/// Why a text gives no count.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Uncounted {
    /// Its month or its day is zero.
    Zero,
    Invalid,
}

#[inline]
fn digits(text: &[u8]) -> Option<i64> {
    text.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| 10 * sum + i64::from(byte - b'0')))
}

/// The days since 1970 of a text that begins with `YYYY-MM-DD`.
#[inline]
pub(super) fn days(text: &[u8]) -> Result<i64, Uncounted> {
    let part = |range| text.get(range).and_then(digits).ok_or(Uncounted::Invalid);
    let (year, month, day) = (part(0..4)?, part(5..7)?, part(8..10)?);
    if month == 0 || day == 0 {
        return Err(Uncounted::Zero);
    }
    let date = Date::new(year as i16, month as i8, day as i8).map_err(|_| Uncounted::Invalid)?;
    Ok(date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24)
}

/// The microseconds in `[-]h:mm:ss[.f]`.
#[inline]
pub(super) fn span(text: &[u8]) -> Result<i64, Uncounted> {
    let count = || {
        let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
        let (hours, rest) = text.split_at(text.iter().position(|byte| *byte == b':')?);
        let seconds = (digits(hours)? * 60 + digits(rest.get(1..3)?)?) * 60 + digits(rest.get(4..6)?)?;
        let fraction = rest.get(7..).unwrap_or_default();
        let scale = 10_i64.pow(6_u32.checked_sub(fraction.len() as u32)?);
        Some(sign * (seconds * 1_000_000 + digits(fraction)? * scale))
    };
    count().ok_or(Uncounted::Invalid)
}

/// The microseconds since 1970 of `YYYY-MM-DD hh:mm:ss[.f]`.
#[inline]
pub(super) fn microseconds(text: &[u8]) -> Result<i64, Uncounted> {
    Ok(days(text)? * DAY_MICROSECONDS + span(text.get(11..).unwrap_or_default())?)
}

/// The date so many days after 1970.
pub(super) fn date_text(days: i64) -> Option<String> {
    let since = SignedDuration::from_secs(days.checked_mul(86_400)?);
    let date = Date::constant(1970, 1, 1).checked_add(since).ok()?;
    Some(format!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day()))
}

/// So many microseconds, with a fraction of `digits`, or of six if it needs more.
pub(super) fn span_text(microseconds: i64, digits: usize) -> String {
    let (sign, size) = (if microseconds < 0 { "-" } else { "" }, microseconds.unsigned_abs());
    let (seconds, fraction) = (size / 1_000_000, format!(".{:06}", size % 1_000_000));
    let length = match fraction.trim_end_matches('0').len() - 1 {
        needed if needed > digits => fraction.len(),
        _ if digits == 0 => 0,
        _ => fraction.len().min(digits + 1),
    };
    format!("{sign}{:02}:{:02}:{:02}{}", seconds / 3600, seconds / 60 % 60, seconds % 60, &fraction[..length])
}

/// The date and time so many microseconds after 1970.
pub(super) fn moment_text(microseconds: i64, digits: usize) -> Option<String> {
    let date = date_text(microseconds.div_euclid(DAY_MICROSECONDS))?;
    Some(format!("{date} {}", span_text(microseconds.rem_euclid(DAY_MICROSECONDS), digits)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_run_both_ways_from_1970() {
        assert_eq!(days(b"2024-02-29"), Ok(19_782));
        assert_eq!(microseconds(b"1969-12-31 23:59:59.25"), Ok(-750_000));
        assert_eq!(span(b"-838:59:58.000001"), Ok(-3_020_398_000_001));
        assert_eq!(days(b"2024-00-10"), Err(Uncounted::Zero));
        assert_eq!(days(b"2023-02-29"), Err(Uncounted::Invalid));
    }

    #[test]
    fn counts_become_the_servers_text() {
        assert_eq!(date_text(days(b"0000-01-01").unwrap()).unwrap(), "0000-01-01");
        assert_eq!(moment_text(-750_000, 2).unwrap(), "1969-12-31 23:59:59.25");
        assert_eq!(moment_text(4000, 0).unwrap(), "1970-01-01 00:00:00.004000");
        assert_eq!(span_text(-3_020_398_000_001, 6), "-838:59:58.000001");
        assert_eq!(span_text(60_000_000, 0), "00:01:00");
        assert_eq!(date_text(i64::MAX), None);
    }
}
