//! Decodes one value of a row event.

use plimsoll_engine::Value;
use plimsoll_engine::source::RowWriter;

use super::inflate;
use super::table_map::{Encoding, old_temporal_bytes};
use crate::format::time::{self, Date, Time};
use crate::format::{decimal, json};
use crate::reader::{DecodeError, Reader};
use crate::types::{Field, Kind};

#[inline(always)]
pub(super) fn push(
    encoding: Encoding,
    field: &Field,
    reader: &mut Reader<'_>,
    row: &mut RowWriter<'_>,
) -> Result<(), DecodeError> {
    match (encoding, &field.kind) {
        (Encoding::Int(bytes), Kind::Int { unsigned: true, .. }) => {
            row.push(Value::UInt(reader.le(bytes.into())?))
        }
        (Encoding::Int(bytes), _) => {
            let spare_bits = 64 - 8 * u32::from(bytes);
            row.push(Value::Int((reader.le(bytes.into())? << spare_bits) as i64 >> spare_bits));
        }
        (Encoding::Year, _) => {
            row.push(Value::UInt(Some(reader.le(1)?).filter(|&year| year > 0).map_or(0, |year| 1900 + year)))
        }
        (Encoding::Bit(bits), _) => row.push(Value::UInt(reader.be(bits.div_ceil(8).into())?)),
        (Encoding::Float, _) => row.push(Value::Float(field.real(f32::from_bits(reader.le(4)? as u32)))),
        (Encoding::Double, _) => row.push(Value::Double(field.real(f64::from_bits(reader.le(8)?)))),
        (Encoding::Decimal { precision, scale }, _) => {
            row.text_with(|out| decimal::write_binary(reader, precision, scale, out))?
        }
        (Encoding::Date, _) => {
            let packed = reader.le(3)? as u32;
            row.text_with(|out| {
                Date { year: packed >> 9, month: packed >> 5 & 15, day: packed & 31 }.write(out)
            });
        }
        (Encoding::Time(digits), _) => {
            // Whole and fraction are one offset number, so a negative fraction borrows from the whole.
            let fraction_bits = 8 * u32::from(digits.div_ceil(2));
            let signed =
                reader.be(3 + usize::from(digits.div_ceil(2)))? as i64 - (0x80_0000 << fraction_bits);
            let (whole, fraction) =
                (signed.abs() >> fraction_bits, signed.abs() & ((1 << fraction_bits) - 1));
            let time = Time {
                negative: signed < 0,
                micros: micros(fraction as u64, digits),
                ..Time::unpack(whole << 24)
            };
            row.text_with(|out| time.write(digits, out));
        }
        (Encoding::DateTime(digits), _) => {
            let (date, time) = time::unpack_datetime((reader.be(5)? & ((1 << 39) - 1)) << 24);
            let time = Time { micros: micros(reader.be(digits.div_ceil(2).into())?, digits), ..time };
            row.text_with(|out| date.write_with(time, digits, out));
        }
        (Encoding::Timestamp(digits), _) => {
            let seconds = reader.be(4)? as u32;
            let fraction = reader.be(digits.div_ceil(2).into())?;
            let (date, time) = time::from_unix(seconds, micros(fraction, digits))?;
            row.text_with(|out| date.write_with(time, digits, out));
        }
        (Encoding::Enum(bytes), Kind::Enum(labels)) => {
            labels.push_one(reader.le(bytes.into())?, field.in_key, row)?
        }
        (Encoding::Set(bytes), Kind::Set(labels)) => {
            labels.push_many(reader.le(bytes.into())?, field.in_key, row)?
        }
        (Encoding::Json(_), _) => {
            row.text_with(|out| json::write(string(encoding, reader)?, field.bare_doubles, out))?
        }
        (Encoding::DeflatedVarying(_) | Encoding::DeflatedBlob(_), _) => field
            .push_string(&inflate::value(string(encoding, reader)?).ok_or(DecodeError::Malformed)?, row)?,
        _ => field.push_string(string(encoding, reader)?, row)?,
    }
    Ok(())
}

/// Takes a value without decoding it. A hidden column has no `field`.
pub(super) fn skip<'a>(
    encoding: Encoding,
    field: Option<&Field>,
    reader: &mut Reader<'a>,
) -> Result<&'a [u8], DecodeError> {
    let decimal_bytes =
        |digits: u8| usize::from(digits / 9) * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][usize::from(digits % 9)];
    reader.take(match encoding {
        Encoding::Int(bytes) | Encoding::Enum(bytes) | Encoding::Set(bytes) => bytes.into(),
        Encoding::Year => 1,
        Encoding::Bit(bits) => bits.div_ceil(8).into(),
        Encoding::Float => 4,
        Encoding::Double => 8,
        Encoding::Decimal { precision, scale } => {
            decimal_bytes(precision.checked_sub(scale).ok_or(DecodeError::Malformed)?) + decimal_bytes(scale)
        }
        Encoding::Date => 3,
        Encoding::Time(digits) => 3 + usize::from(digits.div_ceil(2)),
        Encoding::DateTime(digits) => 5 + usize::from(digits.div_ceil(2)),
        Encoding::Timestamp(digits) => 4 + usize::from(digits.div_ceil(2)),
        Encoding::OldTemporal => {
            field.and_then(|field| old_temporal_bytes(&field.kind)).ok_or(DecodeError::Malformed)?
        }
        _ => return string(encoding, reader),
    })
}

/// A fraction is stored with an even number of digits.
#[inline]
fn micros(fraction: u64, digits: u8) -> u32 {
    (fraction * [0, 10_000, 100, 1][usize::from(digits.div_ceil(2))]) as u32
}

#[inline]
pub(super) fn string<'a>(encoding: Encoding, reader: &mut Reader<'a>) -> Result<&'a [u8], DecodeError> {
    reader.counted(match encoding {
        Encoding::Fixed(max_bytes) | Encoding::Varying(max_bytes) | Encoding::DeflatedVarying(max_bytes) => {
            1 + usize::from(max_bytes > 255)
        }
        Encoding::Blob(size)
        | Encoding::DeflatedBlob(size)
        | Encoding::Json(size)
        | Encoding::Geometry(size)
        | Encoding::Vector(size) => size.into(),
        _ => return Err(DecodeError::Malformed),
    })
}
