//! Numbers as people read them.

use crate::metric::Unit;

/// Three significant digits of a number below 1,000.
fn three_digits(value: f64) -> String {
    let decimals = [99.95, 9.995]
        .iter()
        .filter(|&&limit| value < limit)
        .count();
    format!("{value:.decimals$}")
}

/// Divides by 1,000 until the number is short, and tells how often.
fn scaled(mut value: f64, steps: usize) -> (f64, usize) {
    let mut step = 0;
    while value >= 999.5 && step < steps {
        (value, step) = (value / 1000.0, step + 1);
    }
    (value, step)
}

/// `412 ns`, `31.2 µs`, `1.50 s`.
pub fn time(nanoseconds: f64) -> String {
    match scaled(nanoseconds, 3) {
        (value, 0) => format!("{value:.0} ns"),
        (value, step) => format!("{} {}", three_digits(value), ["µs", "ms", "s"][step - 1]),
    }
}

/// `7`, `0.0312`, `12.3k`.
pub fn amount(value: f64) -> String {
    match scaled(value, 4) {
        (value, 0) if value.fract() == 0.0 => format!("{value}"),
        (value, 0) if value < 0.0001 => format!("{value:.0e}"),
        (value, 0) if value < 0.1 => format!("{value:.4}"),
        (value, 0) => three_digits(value),
        (value, step) => format!("{}{}", three_digits(value), ["k", "M", "G", "T"][step - 1]),
    }
}

/// A value of a metric.
pub fn value(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Nanoseconds => time(value),
        Unit::Count => amount(value),
    }
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// `3 calls`, `1 call`.
pub fn counted(number: u64, thing: &str) -> String {
    format!(
        "{} {thing}{}",
        count(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `12%`, `1.2%`, `0.012%`.
pub fn percent(share: f64) -> String {
    let percent = share * 100.0;
    let decimals = [9.95, 0.995, 0.0995]
        .iter()
        .filter(|&&limit| percent < limit && percent > 0.0)
        .count();
    if percent > 0.0 && percent < 0.001 {
        "<0.001%".into()
    } else {
        format!("{percent:.decimals$}%")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_across_each_boundary() {
        let times = [0.0, 999.4, 999.5, 9_996.0, 31_249.0, 1.5e9, 7.2e12].map(time);
        assert_eq!(
            times,
            [
                "0 ns", "999 ns", "1.00 µs", "10.0 µs", "31.2 µs", "1.50 s", "7200 s"
            ]
        );
        assert_eq!(
            [7.0, 0.03125, 2.5, 12_345.0, 2e-6].map(amount),
            ["7", "0.0312", "2.50", "12.3k", "2e-6"]
        );
        assert_eq!(
            [999, 1_000, 1_002_003].map(count),
            ["999", "1,000", "1,002,003"]
        );
        assert_eq!(
            [0.0, 0.5, 0.012, 0.00012, 1e-7].map(percent),
            ["0%", "50%", "1.2%", "0.012%", "<0.001%"]
        );
    }
}
