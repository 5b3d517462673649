use std::f64::consts::PI;

use serde::Serialize;

/// How the learning rate changes after a warm-up, as in `transformers`' schedules of these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Schedule {
    /// It stays.
    Constant,
    /// It falls to zero in a line.
    Linear,
    /// It falls to zero along half a cosine wave.
    Cosine,
}

impl Schedule {
    /// The share of the peak learning rate for the step that follows `done` others, in a run of `total`. Over the first
    /// `warmup` steps it rises from zero.
    pub fn factor(self, done: usize, warmup: usize, total: usize) -> f64 {
        if done < warmup {
            return done as f64 / warmup as f64;
        }
        let progress = ((done - warmup) as f64 / total.saturating_sub(warmup).max(1) as f64).min(1.0);
        match self {
            Self::Constant => 1.0,
            Self::Linear => 1.0 - progress,
            Self::Cosine => 0.5 * (1.0 + (PI * progress).cos()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_rise_from_zero_and_then_fall() {
        let cases = [
            (Schedule::Constant, [0.0, 0.5, 1.0, 1.0, 1.0, 1.0, 1.0]),
            (Schedule::Linear, [0.0, 0.5, 1.0, 2.0 / 3.0, 1.0 / 3.0, 0.0, 0.0]),
            (Schedule::Cosine, [0.0, 0.5, 1.0, 0.75, 0.25, 0.0, 0.0]),
        ];
        for (schedule, expected) in cases {
            for (done, expected) in expected.into_iter().enumerate() {
                assert!((schedule.factor(done, 2, 5) - expected).abs() < 1e-12, "{schedule:?}, {done}");
            }
        }
    }
}
