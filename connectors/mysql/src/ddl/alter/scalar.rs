//! Reads a constant as a number, a date, a time or an address. Only the plain ways to write each are known.

use std::net::{Ipv4Addr, Ipv6Addr};

use plimsoll_engine::{Column, Value};

use super::fill::Fill;
use crate::format::address;
use crate::format::time::{Date, Time};
use crate::types::Kind;

/// `None` unless it is sure what the server would store.
pub(super) fn scalar(text: &str, column: &Column, kind: &Kind) -> Option<Fill> {
    let plain = |value| Some(Fill::Plain(value));
    let integer = || fixed_point(if text == "-0" { "0" } else { text }, 0)?.parse::<i128>().ok();
    let mut out = Vec::new();
    match *kind {
        Kind::Int { bytes, unsigned: true } => return plain(Value::UInt(unsigned(integer()?, 8 * bytes)?)),
        Kind::Int { bytes, unsigned: false } => {
            let half = 1 << (8 * bytes - 1);
            return plain(Value::Int(integer().filter(|number| (-half..half).contains(number))? as i64));
        }
        Kind::Bit(bits) => return plain(Value::UInt(unsigned(text.parse().ok()?, bits)?)),
        Kind::Year => {
            return plain(Value::UInt(
                match text.parse().ok().filter(|_| !text.starts_with('0') || text == "0" || text == "0000")? {
                    year @ (0 | 1901..=2155) => year,
                    year @ 1..=69 => 2000 + year,
                    year @ 70..=99 => 1900 + year,
                    _ => return None,
                },
            ));
        }
        Kind::Float => {
            let number = real(text, column).filter(|&number| number == 0.0 || (number as f32).is_normal())?;
            return plain(Value::Float(number as f32));
        }
        Kind::Double => return plain(Value::Double(real(text, column)?)),
        Kind::Decimal { precision, scale } => {
            let text = fixed_point(text, scale.into())?;
            let whole_digits = text.trim_start_matches(['-', '0']).split('.').next()?.len();
            let is_signed_right = !(text.starts_with('-') && column.sql_type.contains("unsigned"));
            return (whole_digits <= precision.checked_sub(scale)?.into() && is_signed_right)
                .then_some(Fill::Text(text));
        }
        Kind::Date => date_time(text, 0).filter(|(_, time)| *time == Time::default())?.0.write(&mut out),
        Kind::DateTime(digits) | Kind::Timestamp(digits) => {
            let (date, time) = date_time(text, digits)?;
            date.write_with(time, digits, &mut out);
        }
        Kind::Time(digits) => {
            let time =
                clock(text.strip_prefix('-').unwrap_or(text), digits).filter(|time| time.hour < 838)?;
            Time { negative: text.starts_with('-') && time != Time::default(), ..time }
                .write(digits, &mut out);
        }
        Kind::Json if matches!(text, "[]" | "{}") => out.extend(text.bytes()),
        Kind::Uuid => address::write_uuid(
            text.parse::<uuid::fmt::Hyphenated>().ok()?.into_uuid().into_bytes(),
            &mut out,
        ),
        Kind::Inet4 => address::write_inet4(text.parse::<Ipv4Addr>().ok()?.octets(), &mut out),
        Kind::Inet6 => address::write_inet6(text.parse::<Ipv6Addr>().ok()?.octets(), &mut out),
        _ => return None,
    }
    String::from_utf8(out).ok().map(Fill::Text)
}

fn unsigned(number: i128, bits: u8) -> Option<u64> {
    (number >> bits == 0).then_some(number as u64)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The number with `scale` digits after the point, rounded half away from zero.
fn fixed_point(text: &str, scale: usize) -> Option<String> {
    if text.contains(['e', 'E']) {
        // The server reads it as a double, and only a whole one is surely not rounded otherwise.
        let number =
            text.parse::<f64>().ok().filter(|number| number.fract() == 0.0 && number.abs() < 1e15)?;
        return fixed_point(&number.to_string(), scale).filter(|_| text.len() <= 15);
    }
    let size = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
    if !is_digits(whole) || !is_digits(fraction) || !(1..=65).contains(&(whole.len() + fraction.len())) {
        return None;
    }
    let mut digits = format!("00{whole}{fraction:0<scale$.scale$}").into_bytes();
    if fraction.as_bytes().get(scale) >= Some(&b'5') {
        let last = digits.iter().rposition(|&digit| digit != b'9')?;
        digits[last] += 1;
        digits[last + 1..].fill(b'0');
    }
    let (whole, fraction) = str::from_utf8(&digits).ok()?.split_at(digits.len() - scale);
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let is_zero = digits.iter().all(|&digit| digit == b'0');
    let sign = if text.starts_with('-') { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    // Servers differ in whether they keep the sign of a zero.
    (!is_zero || sign.is_empty()).then(|| format!("{sign}{whole}{point}{fraction}"))
}

fn real(text: &str, column: &Column) -> Option<f64> {
    let is_plain =
        text.len() <= 40 && text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    let mut number = text.parse::<f64>().ok().filter(|number| is_plain && number.is_finite())?;
    let mut sizes = column.sql_type.split(['(', ',', ')']).filter_map(|size| size.parse::<i32>().ok());
    if let Some((precision, scale)) = sizes.next().zip(sizes.next()) {
        // This is how the server rounds to FLOAT(M,D), and it does not always give the nearest number.
        let unit = format!("1e{scale}").parse::<f64>().ok()?;
        number = number.floor() + ((number - number.floor()) * unit).round_ties_even() / unit;
        if number.abs() > 10f64.powi(precision - scale) - 1.0 / unit {
            return None;
        }
    }
    let is_sign_lost = text.starts_with('-') && (number == 0.0 || column.sql_type.contains("unsigned"));
    (!is_sign_lost).then_some(number)
}

/// The three numbers of `1-2-3` or `1:2:3`, of which the first has one of these widths.
fn triple(text: &str, separator: char, widths: std::ops::RangeInclusive<usize>) -> Option<[u32; 3]> {
    let [first, second, third] = text.splitn(4, separator).collect::<Vec<_>>()[..] else { return None };
    let is_sound = widths.contains(&first.len()) && second.len() <= 2 && third.len() <= 2;
    let number = |part: &str| part.parse().ok().filter(|_| is_sound && is_digits(part));
    Some([number(first)?, number(second)?, number(third)?])
}

/// A time with no more than `digits` fractional digits, since `sql_mode` decides what becomes of any more.
fn clock(text: &str, digits: u8) -> Option<Time> {
    if text == "0" {
        return Some(Time::default());
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let short = || triple(&format!("{text}:0"), ':', 1..=3);
    let [hour, minute, second] = triple(whole, ':', 1..=3).or_else(short)?;
    let fraction = fraction.trim_end_matches('0');
    let micros = format!("{fraction:0<6}").parse().ok().filter(|_| is_digits(fraction))?;
    let time = Time { negative: false, hour, minute, second, micros };
    (minute < 60 && second < 60 && fraction.len() <= digits.into()).then_some(time)
}

/// A real date with its time of day, or the zero one.
fn date_time(text: &str, digits: u8) -> Option<(Date, Time)> {
    if text == "0" {
        return Some(Default::default());
    }
    if matches!(text.len(), 8 | 14) && is_digits(text) && !text.starts_with('0') {
        let text = format!("{text:0<14}");
        let [month, day, hour, minute, second] = [4, 6, 8, 10, 12].map(|at| &text[at..at + 2]);
        return date_time(&format!("{}-{month}-{day} {hour}:{minute}:{second}", &text[..4]), digits);
    }
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "0"));
    let [year, month, day] = triple(date, '-', 4..=4)?;
    let time = clock(time, digits)?;
    let is_real = year > 0 && jiff::civil::Date::new(year as i16, month as i8, day as i8).is_ok();
    let found = (Date { year, month, day }, time);
    (is_real && time.hour < 24 || found == Default::default()).then_some(found)
}
