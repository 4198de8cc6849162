//! Exact numbers, read from a row's text.

/// A DECIMAL has at most 65 digits. This many fit in 256 bits with a sign.
const DIGITS_MAX: usize = 76;

/// An exact number, as an integer and the number of its digits that follow the point.
///
/// ```
/// # use plimsoll_engine::Value;
/// let price = Value::Text("-1.29").as_decimal().expect("it is a number");
/// assert_eq!((price.unscaled(), price.scale()), (&(-129_i16).to_be_bytes()[..], 2));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    /// The integer in two's complement, the highest byte first.
    bytes: [[u8; 8]; 4],
    /// How many of the first bytes only repeat the sign.
    spare_bytes: usize,
    scale: usize,
}

impl Decimal {
    /// Reads `[-]digits[.digits]`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let is_negative = text.starts_with(b"-");
        let text = &text[usize::from(is_negative)..];
        let (whole, fraction) = match text.iter().position(|byte| *byte == b'.') {
            Some(point) => (&text[..point], &text[point + 1..]),
            None => (text, &[][..]),
        };
        if whole.is_empty() || whole.len() + fraction.len() > DIGITS_MAX {
            return None;
        }
        // The lowest limb is first. Eighteen digits at a time fit in one.
        let mut limbs = [0_u64; 4];
        for digits in whole.chunks(18).chain(fraction.chunks(18)) {
            let group = digits.iter().try_fold(0, |group: u64, byte| {
                byte.is_ascii_digit().then(|| 10 * group + u64::from(byte - b'0'))
            })?;
            let factor = u128::from(10_u64.pow(digits.len() as u32));
            limbs.iter_mut().fold(u128::from(group), |carry, limb| {
                let sum = u128::from(*limb) * factor + carry;
                *limb = sum as u64;
                sum >> 64
            });
        }
        let mut carry = true;
        for limb in limbs.iter_mut().filter(|_| is_negative) {
            (*limb, carry) = (!*limb).overflowing_add(carry.into());
        }
        // What is needed runs from the lowest bit to one above the highest that differs from the sign.
        let sign = 0_u64.wrapping_sub(limbs[3] >> 63);
        let top = limbs.iter().rposition(|limb| *limb != sign).unwrap_or(0);
        let bits = 64 * (top + 1) - (limbs[top] ^ sign).leading_zeros() as usize;
        limbs.reverse();
        Some(Self { bytes: limbs.map(u64::to_be_bytes), spare_bytes: 31 - bits / 8, scale: fraction.len() })
    }

    /// The reverse of [`unscaled`](Self::unscaled) and [`scale`](Self::scale). `None` unless there are 1 to 32 bytes.
    pub fn from_unscaled(unscaled: &[u8], scale: usize) -> Option<Self> {
        let sign = if *unscaled.first()? >= 0x80 { 0xff } else { 0 };
        let mut bytes = [[sign; 8]; 4];
        let flat = bytes.as_flattened_mut();
        flat[32_usize.checked_sub(unscaled.len())?..].copy_from_slice(unscaled);
        let repeats_sign = |pair: &&[u8]| pair[0] == sign && (pair[1] ^ sign) < 0x80;
        let spare_bytes = flat.windows(2).take_while(repeats_sign).count();
        Some(Self { bytes, spare_bytes, scale })
    }

    /// Its digits as an integer, in the fewest bytes of two's complement, the highest first. Avro, Parquet and Kafka
    /// Connect store a decimal so.
    #[inline]
    pub fn unscaled(&self) -> &[u8] {
        &self.bytes.as_flattened()[self.spare_bytes..]
    }

    /// How many digits follow the point.
    pub fn scale(&self) -> usize {
        self.scale
    }
}

impl std::fmt::Display for Decimal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut size = self.unscaled().to_vec();
        let is_negative = size[0] >= 0x80;
        let mut carry = true;
        for byte in size.iter_mut().rev().filter(|_| is_negative) {
            (*byte, carry) = (!*byte).overflowing_add(carry.into());
        }
        // The lowest digit comes first.
        let mut digits = Vec::new();
        while digits.len() <= self.scale || size.iter().any(|byte| *byte != 0) {
            let digit = size.iter_mut().fold(0, |rest, byte| {
                let part = rest << 8 | u32::from(*byte);
                *byte = (part / 10) as u8;
                part % 10
            });
            digits.push(char::from(b'0' + digit as u8));
        }
        if self.scale > 0 {
            digits.insert(self.scale, '.');
        }
        digits.extend(is_negative.then_some('-'));
        f.write_str(&String::from_iter(digits.iter().rev()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_reads_back() {
        let longest = format!("-{}.{}", "9".repeat(35), "9".repeat(30));
        for text in ["0", "0.00", "-0.0500", "-1.28", "128", "-1", &longest] {
            let decimal = Decimal::parse(text.as_bytes()).unwrap();
            assert_eq!(Decimal::from_unscaled(decimal.unscaled(), decimal.scale()), Some(decimal));
            assert_eq!(decimal.to_string(), text);
        }
    }

    #[test]
    fn other_text_is_no_decimal() {
        for text in ["", "-", "1.2.3", "1e3", &"9".repeat(77)] {
            assert_eq!(Decimal::parse(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn a_decimal_takes_the_fewest_bytes() {
        let bytes = |text: &str| Decimal::parse(text.as_bytes()).unwrap().unscaled().to_vec();
        assert_eq!(
            ["0.00", "1.27", "1.28", "-1.28", "-1.29"].map(bytes),
            [&[0][..], &[127], &[0, 128], &[128], &[255, 127]]
        );
        assert_eq!(["-0.00", "-1"].map(bytes), [[0], [255]]);
        for number in (1..126).flat_map(|bit| [(1_i128 << bit) - 1, 1 << bit, -(1 << bit), -(1 << bit) - 1]) {
            let fits = |length: &usize| [0, -1].contains(&(number >> (8 * length - 1)));
            let length = (1..=16).find(fits).unwrap();
            assert_eq!(bytes(&number.to_string()), number.to_be_bytes()[16 - length..], "{number}");
        }
        assert_eq!(bytes(&i128::MIN.to_string()), i128::MIN.to_be_bytes());
        assert_eq!(bytes(&u128::MAX.to_string()), [&[0][..], &[255; 16]].concat());
    }
}
