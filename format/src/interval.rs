//! How often GPUs are polled.

use std::time::Duration;

/// Most sensors are refreshed no faster.
pub const DEFAULT: Duration = Duration::from_secs(1);
const FIX: &str = "give a time from 10ms to 1h, such as 500ms or 2s";

/// Reads a time with a unit. A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_ms = match unit {
        "ms" => 1.0,
        "" | "s" => 1e3,
        "m" | "min" => 60e3,
        "h" => 3600e3,
        _ => return Err(FIX.into()),
    };
    let ms = number.trim().parse().map(|number: f64| number * unit_ms).ok();
    let ms = ms.filter(|ms| (10.0..=3600e3).contains(ms)).ok_or(FIX)?;
    Ok(Duration::from_millis(ms.round() as u64))
}

/// As [`parse`], with `None` for `off`.
pub fn or_off(text: &str) -> Result<Option<Duration>, String> {
    if text == "off" { Ok(None) } else { parse(text).map(Some).map_err(|fix| fix + ", or off") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_reads_the_same_however_it_is_typed() {
        for text in ["90", "90s", " 90 S", "1.5m", "1.5 min", "90000ms", "0.025h"] {
            assert_eq!(parse(text), Ok(Duration::from_secs(90)), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_or_out_of_range_is_refused() {
        for text in ["", "0", "-1", "9ms", "2h", "1,5", "nan", "inf", "1e3", "5us", "s", "1é"] {
            assert_eq!(parse(text), Err(FIX.into()), "{text}");
        }
    }
}
