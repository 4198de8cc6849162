//! Turns a DECIMAL's text into the bytes that Kafka Connect has for it, and back.

/// The digits as an integer in two's complement, and how many of its first bytes are not needed.
pub(super) fn unscaled(value: &[u8]) -> Option<([u8; 32], usize)> {
    // A DECIMAL has at most 65 digits, which take 216 bits. The lowest limb is first.
    let (mut limbs, is_negative) = ([0_u64; 4], value.starts_with(b"-"));
    let (mut group, mut scale) = (0, 1);
    let mut add = |group: u64, scale: u64| {
        limbs.iter_mut().fold(u128::from(group), |carry, limb| {
            let sum = u128::from(*limb) * u128::from(scale) + carry;
            *limb = sum as u64;
            sum >> 64
        });
    };
    for byte in value[usize::from(is_negative)..].iter().filter(|byte| **byte != b'.') {
        let digit = char::from(*byte).to_digit(10)?;
        (group, scale) = (10 * group + u64::from(digit), 10 * scale);
        if scale == 10_u64.pow(18) {
            add(std::mem::take(&mut group), std::mem::replace(&mut scale, 1));
        }
    }
    add(group, scale);
    let (mut bytes, mut carry) = ([[0; 8]; 4], true);
    for (bytes, limb) in bytes.iter_mut().rev().zip(&mut limbs) {
        if is_negative {
            (*limb, carry) = (!*limb).overflowing_add(carry.into());
        }
        *bytes = limb.to_be_bytes();
    }
    // What is needed runs from the lowest bit to one above the highest that differs from the sign.
    let sign = 0_u64.wrapping_sub(limbs[3] >> 63);
    let top = limbs.iter().rposition(|limb| *limb != sign).unwrap_or(0);
    let bits = 64 * (top + 1) - (limbs[top] ^ sign).leading_zeros() as usize;
    Some((bytes.as_flattened().try_into().ok()?, 31 - bits / 8))
}

/// The text of the DECIMAL whose digits are this integer in two's complement, with `scale` of them after the point.
pub(super) fn scaled(bytes: &[u8], scale: usize) -> Option<String> {
    let (mut size, is_negative) = (bytes.to_vec(), *bytes.first()? >= 0x80);
    let mut carry = true;
    for byte in size.iter_mut().rev().filter(|_| is_negative) {
        (*byte, carry) = (!*byte).overflowing_add(carry.into());
    }
    // The lowest digit comes first.
    let mut digits = Vec::new();
    while digits.len() <= scale || size.iter().any(|byte| *byte != 0) {
        let digit = size.iter_mut().fold(0, |rest, byte| {
            let part = rest << 8 | u32::from(*byte);
            *byte = (part / 10) as u8;
            part % 10
        });
        digits.push(char::from_digit(digit, 10)?);
    }
    if scale > 0 {
        digits.insert(scale, '.');
    }
    digits.extend(is_negative.then_some('-'));
    Some(digits.iter().rev().collect())
}

/// The text with exactly `scale` digits after the point. More are cut off.
pub(super) fn rescaled(text: &str, scale: usize) -> String {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{whole}.{fraction:0<scale$.scale$}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_decimal_reads_back() {
        let longest = format!("-{}.{}", "9".repeat(35), "9".repeat(30));
        for (text, scale) in [("0", 0), ("0.00", 2), ("-0.0500", 4), ("-1.28", 2), ("128", 0), (&longest, 30)]
        {
            let (bytes, spare) = super::unscaled(text.as_bytes()).unwrap();
            assert_eq!(super::scaled(&bytes[spare..], scale).unwrap(), text);
        }
        assert_eq!([super::rescaled("1.25", 3), super::rescaled("-1.25", 1)], ["1.250", "-1.2"]);
    }

    #[test]
    fn a_decimal_takes_the_fewest_bytes() {
        let bytes = |text: &str| {
            let (bytes, spare) = super::unscaled(text.as_bytes()).unwrap();
            bytes[spare..].to_vec()
        };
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
