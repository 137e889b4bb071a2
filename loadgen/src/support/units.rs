//! Quantities as people type them and read them.

use std::time::Duration;

/// Longer than any run, and short enough that nanoseconds fit 64 bits with room to add.
pub const LONGEST: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Reads `500us`, `1.5s` or `2m`. A bare number is refused, since its unit is anyone's guess.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the limit is one year".into()),
        Err(_) => Err("expected a number and a unit, such as 500us, 20ms, 1.5s or 2m".into()),
    }
}

/// As [`parse_duration`], for how long to wait for a broker.
pub fn parse_wait(text: &str) -> Result<Duration, String> {
    let wait = parse_duration(text)?;
    if wait < Duration::from_secs(1) { Err("the least is 1s".into()) } else { Ok(wait) }
}

/// Reads `2500`, `2_500`, `2.5k`, `1M` or `1e6`.
pub fn parse_quantity(text: &str) -> Result<f64, String> {
    let text = text.trim().replace('_', "");
    let (digits, exponent) = [("k", "e3"), ("K", "e3"), ("M", "e6"), ("G", "e9")]
        .into_iter()
        .find_map(|(suffix, exponent)| Some((text.strip_suffix(suffix)?, exponent)))
        .unwrap_or((&text, ""));
    match format!("{digits}{exponent}").parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => Err("expected a number that is not negative, such as 2500, 50k or 1.5M".into()),
    }
}

/// As [`parse_quantity`], for whole numbers.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let number = parse_quantity(text)?;
    if number.fract() == 0.0 { Ok(number as u64) } else { Err("expected a whole number".into()) }
}

/// `12_345_678.0` as `12.3M`.
pub fn short(number: f64) -> String {
    scaled(number, &["", "k", "M", "G"])
}

/// `1_234_567.0` nanoseconds as `1.23 ms`.
pub fn nanoseconds(ns: f64) -> String {
    scaled(ns, &[" ns", " µs", " ms", " s"])
}

/// `0.25` seconds as `250 ms`, and `754.0` as `12m 34s`.
pub fn seconds(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let ((large, large_unit), (small, small_unit)) = match whole {
        _ if seconds == 0.0 => return "0".into(),
        ..120 => return nanoseconds(seconds * 1e9),
        120..3600 => ((whole / 60, "m"), (whole % 60, "s")),
        3600..172_800 => ((whole / 3600, "h"), (whole / 60 % 60, "m")),
        _ => ((whole / 86_400, "d"), (whole / 3600 % 24, "h")),
    };
    if small == 0 { format!("{large}{large_unit}") } else { format!("{large}{large_unit} {small}{small_unit}") }
}

/// Three significant digits, in the largest of `units` (each a thousand of the last) that keeps the number above one.
fn scaled(mut number: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < units.len() {
        number /= 1000.0;
        unit += 1;
    }
    let decimals = match number {
        _ if unit == 0 && number.fract() == 0.0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{number:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_as_typed() {
        for (text, number) in [("2500", 2500), ("2_500", 2500), ("1.1k", 1100), (" 1M", 1_000_000), ("1e3", 1000)] {
            assert_eq!(parse_count(text), Ok(number), "{text}");
        }
        for text in ["", "k", "-1", "1.5", "NaN", "inf", "1,5", "1m"] {
            assert!(parse_count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("250µs"), Ok(Duration::from_micros(250)));
        assert!(["10", "-1s", "9999years"].iter().all(|text| parse_duration(text).is_err()));
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!([0.0, 2.5, 999.0, 999.6, 12_345_678.0].map(short), ["0", "2.50", "999", "1.00k", "12.3M"]);
        assert_eq!([87.0, 1_234_567.0, 5e12].map(nanoseconds), ["87 ns", "1.23 ms", "5000 s"]);
        assert_eq!([0.0, 0.25, 754.0, 3600.0, 2e5].map(seconds), ["0", "250 ms", "12m 34s", "1h", "2d 7h"]);
    }
}
