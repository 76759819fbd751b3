//! Decimal text to integers, with no float in between: one holds a time since 1970 only to 256 ns.

/// `text` times ten to the power of `shift`, rounded, and whether no digit was lost by that.
pub fn scaled(text: &str, shift: i32) -> Option<(i128, bool)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (sign, mantissa) =
        mantissa.strip_prefix('-').map_or((1, mantissa.trim_start_matches('+')), |rest| (-1, rest));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let fraction = fraction.get(..fraction.len().min(18))?;
    let digit = |sum: i128, c: char| sum.checked_mul(10)?.checked_add(c.to_digit(10)?.into());
    let digits =
        whole.chars().chain(fraction.chars()).try_fold(0, digit).filter(|_| !matches!(mantissa, "" | "."))?;
    let power = exponent.parse::<i32>().ok()?.checked_add(shift)?.checked_sub(fraction.len() as i32)?;
    let factor = 10i128.checked_pow(power.unsigned_abs())?;
    Some(match power {
        0.. => (sign * digits.checked_mul(factor)?, true),
        _ => (sign * (digits.checked_add(factor / 2)? / factor), digits % factor == 0),
    })
}

/// Microseconds as nanoseconds.
pub fn microseconds(text: &str) -> Option<i64> {
    scaled(text.trim_matches('"'), 3)?.0.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_exact_however_it_is_written() {
        for text in ["1712195495505583.001", "1.712195495505583001e15", "\"1712195495505583.00100\""] {
            assert_eq!(microseconds(text), Some(1_712_195_495_505_583_001), "{text}");
        }
        assert_eq!(["6.2389999999", "-1", "2.", ".5"].map(microseconds), [6239, -1000, 2000, 500].map(Some));
        assert_eq!(["", ".", "1e99", "null", "1.2.3", "1é", "1e-99"].map(microseconds), [None; 7]);
    }
}
