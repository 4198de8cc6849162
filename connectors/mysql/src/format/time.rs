//! Dates and times. Zero and impossible dates are legal in MySQL, so these are fields, not instants.

use super::pair;
use crate::reader::DecodeError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Date {
    pub(crate) year: u32,
    pub(crate) month: u32,
    pub(crate) day: u32,
}

/// A time of day, or a duration of up to 838 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Time {
    pub(crate) negative: bool,
    pub(crate) hour: u32,
    pub(crate) minute: u32,
    pub(crate) second: u32,
    pub(crate) micros: u32,
}

impl Date {
    #[inline]
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        let [[a, b], [c, d], [e, f], [g, h]] =
            [pair(self.year / 100), pair(self.year), pair(self.month), pair(self.day)];
        out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    }

    #[inline]
    pub(crate) fn write_with(self, time: Time, fraction_digits: u8, out: &mut Vec<u8>) {
        self.write(out);
        out.push(b' ');
        time.write(fraction_digits, out);
    }
}

impl Time {
    /// From the server's packed form: a sign, then hours, minutes and seconds above 24 bits of microseconds.
    #[inline]
    pub(crate) fn unpack(packed: i64) -> Self {
        let size = packed.unsigned_abs();
        let bits = |shift: u32, count: u32| (size >> shift) as u32 & ((1 << count) - 1);
        Self {
            negative: packed < 0,
            hour: bits(36, 10),
            minute: bits(30, 6),
            second: bits(24, 6),
            micros: bits(0, 24),
        }
    }

    #[inline]
    pub(crate) fn write(self, fraction_digits: u8, out: &mut Vec<u8>) {
        if self.negative {
            out.push(b'-');
        }
        if self.hour >= 100 {
            out.push(pair(self.hour / 100)[1]);
        }
        let [[a, b], [c, d], [e, f]] = [pair(self.hour), pair(self.minute), pair(self.second)];
        out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
        if fraction_digits > 0 {
            let [[a, b], [c, d], [e, f]] =
                [pair(self.micros / 10_000), pair(self.micros / 100), pair(self.micros)];
            out.extend_from_slice(&[b'.', a, b, c, d, e, f]);
            out.truncate(out.len() - usize::from(6 - fraction_digits));
        }
    }
}

/// From the server's packed form: year * 13 + month, then the day, above a time of day.
#[inline]
pub(crate) fn unpack_datetime(packed: u64) -> (Date, Time) {
    let year_month = (packed >> 46) as u32;
    let day = (packed >> 41) as u32 & 31;
    (
        Date { year: year_month / 13, month: year_month % 13, day },
        Time::unpack((packed & ((1 << 41) - 1)) as i64),
    )
}

/// A TIMESTAMP in UTC. Second 0 stands for the zero date, since the type's range begins at 1.
#[inline]
pub(crate) fn from_unix(seconds: u32, micros: u32) -> Result<(Date, Time), DecodeError> {
    if (seconds, micros) == (0, 0) {
        return Ok(Default::default());
    }
    let instant = jiff::Timestamp::from_second(seconds.into()).map_err(|_| DecodeError::Malformed)?;
    let utc = jiff::tz::Offset::UTC.to_datetime(instant);
    let date = Date { year: utc.year() as u32, month: utc.month() as u32, day: utc.day() as u32 };
    let hour = utc.hour() as u32;
    let minute = utc.minute() as u32;
    let second = utc.second() as u32;
    Ok((date, Time { negative: false, hour, minute, second, micros }))
}
