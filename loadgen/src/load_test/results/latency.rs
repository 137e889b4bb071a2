//! Latency histograms, and the two forms they are saved in.

use std::fmt::Write;

use super::run_result::{Latency, Percentile};

/// What the two latencies of a run at a fixed rate mean, in the words that the summary and the report use.
pub const ABOUT_LATENCY: &str = "from when each message was due to be published until its delivery";
pub const ABOUT_UNCORRECTED: &str = "from the actual send, which leaves out the time that a publisher ran late";

pub type Histogram = hdrhistogram::Histogram<u64>;

/// Nanoseconds up to an hour, to three digits.
pub fn histogram() -> Histogram {
    Histogram::new_with_max(3_600_000_000_000, 3).expect("the bounds are valid")
}

/// The time that deliveries took, counted from two starting points.
pub struct Latencies {
    /// From when each message was due. A stall shows in every message that it delays.
    pub from_due: Histogram,
    /// From when the publisher handed each message over. This leaves out the time that a publisher ran late, which is
    /// the error known as coordinated omission. It stays empty flat out.
    pub from_sent: Histogram,
}

impl Default for Latencies {
    fn default() -> Self {
        Self { from_due: histogram(), from_sent: histogram() }
    }
}

impl Latencies {
    pub fn add(&mut self, other: &Self) {
        self.from_due += &other.from_due;
        self.from_sent += &other.from_sent;
    }
}

pub fn summarise(histogram: &Histogram, sampled_one_in: u64, saturated: bool) -> Latency {
    let at = |quantile| if histogram.is_empty() { 0 } else { histogram.value_at_quantile(quantile) };
    let curve = histogram
        .iter_quantiles(4)
        .map(|step| Percentile { percentile: step.quantile_iterated_to() * 100.0, ns: step.value_iterated_to() });
    Latency {
        p50: at(0.5),
        p90: at(0.9),
        p99: at(0.99),
        p999: at(0.999),
        max: histogram.max(),
        mean: histogram.mean(),
        samples: histogram.len(),
        sampled_one_in,
        saturated,
        curve: curve.collect(),
    }
}

/// HdrHistogram's percentile distribution, in milliseconds as its plotters expect.
pub fn hgrm(histogram: &Histogram) -> String {
    let ms = |ns: f64| ns / 1e6;
    let mut text = format!("{:>12} {:>14} {:>10} {:>14}\n\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)");
    let mut total = 0;
    for step in histogram.iter_quantiles(5) {
        total += step.count_since_last_iteration();
        let (value, quantile) = (ms(step.value_iterated_to() as f64), step.quantile_iterated_to());
        let odds = if quantile < 1.0 { format!(" {:14.2}", 1.0 / (1.0 - quantile)) } else { String::new() };
        let _ = writeln!(text, "{value:12.6} {quantile:2.12} {total:10}{odds}");
    }
    let (mean, deviation, max) = (ms(histogram.mean()), ms(histogram.stdev()), ms(histogram.max() as f64));
    let buckets = usize::from(histogram.buckets());
    let sub_buckets = 2 * histogram.distinct_values() / (buckets + 1);
    text + &format!(
        "#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]\n\
         #[Max     = {max:12.6}, Total count    = {total:12}]\n\
         #[Buckets = {buckets:12}, SubBuckets     = {sub_buckets:12}]\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_percentiles() {
        let mut latencies = histogram();
        (1..=1000).for_each(|ns| latencies.saturating_record(ns));

        let summary = summarise(&latencies, 1, false);
        assert_eq!((summary.p50, summary.p99, summary.max, summary.samples), (500, 990, 1000, 1000));
        assert_eq!(summary.curve.last(), Some(&Percentile { percentile: 100.0, ns: 1000 }));

        let text = hgrm(&latencies);
        assert!(text.contains("    0.000500 0.500000000000        500           2.00\n"), "{text}");
        assert!(text.contains("    0.001000 1.000000000000       1000\n#[Mean"), "{text}");
        assert!(text.ends_with("SubBuckets     =         2048]\n"), "{text}");
    }

    #[test]
    fn an_empty_histogram_gives_zeros() {
        assert_eq!(summarise(&histogram(), 1, false), Latency { sampled_one_in: 1, ..Latency::default() });
    }
}
