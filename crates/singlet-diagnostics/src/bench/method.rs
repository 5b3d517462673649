//! How steps are timed.

use std::time::Instant;

use crate::Result;

/// The seconds that `work` takes.
pub(super) fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// Runs at least two steps and for `seconds`, and on until a step is no more than 20% faster than the one before.
pub(super) fn warm_up(seconds: f64, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let mut previous = time(&mut step)?;
    let start = Instant::now();
    loop {
        let current = time(&mut step)?;
        if current >= 0.8 * previous && start.elapsed().as_secs_f64() >= seconds {
            return Ok(());
        }
        previous = current;
    }
}

/// The times of single steps, taken for `seconds` and at least three times.
pub(super) fn sample(seconds: f64, mut step: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < 3 || start.elapsed().as_secs_f64() < seconds {
        times.push(time(&mut step)?);
    }
    Ok(times)
}

pub(super) fn median(times: &[f64]) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_no_time_gives_three_samples() {
        assert_eq!(sample(0.0, || Ok(())).unwrap().len(), 3);
    }

    #[test]
    fn the_median_of_an_even_count_lies_between() {
        assert_eq!((median(&[9.0, 1.0, 2.0]), median(&[9.0, 1.0, 2.0, 4.0])), (2.0, 3.0));
    }
}
