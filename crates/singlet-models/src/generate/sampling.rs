//! Drawing the next token at random.

use super::{Choice, GenerationConfig, likeliest_of};
use crate::error::{Result, require};
use crate::seeds;

/// What `transformers` samples from unless the generation config says otherwise.
const USUAL_TOP_K: usize = 50;

#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    seed: u64,
}

impl Sampling {
    /// Sampling is on if a `temperature` above 0 or a `top_p` is given. The `config` supplies the rest.
    pub fn new(
        temperature: Option<f64>,
        top_p: Option<f64>,
        seed: u64,
        config: &GenerationConfig,
    ) -> Result<Option<Self>> {
        if temperature.or(top_p).is_none() {
            return Ok(None);
        }
        let temperature = temperature.or(config.temperature).unwrap_or(1.0);
        let top_p = top_p.or(config.top_p).unwrap_or(1.0);
        require(
            temperature.is_finite() && temperature >= 0.0,
            format!("the temperature must be finite and not negative, not {temperature}"),
        )?;
        require(top_p > 0.0 && top_p <= 1.0, format!("top-p must be above 0 and at most 1, not {top_p}"))?;
        let top_k = match config.top_k {
            Some(..=0) => usize::MAX,
            top_k => top_k.map_or(USUAL_TOP_K, |count| count as usize),
        };
        Ok((temperature > 0.0).then_some(Self { temperature, top_k, top_p, min_p: config.min_p.unwrap_or(0.0), seed }))
    }

    /// The token at `position` of the output for input number `input`. It does not depend on the rest of the batch.
    pub(super) fn draw(&self, log_probabilities: &[f32], input: usize, position: usize) -> Choice {
        let mut choices = likeliest_of(log_probabilities, self.top_k);
        choices.sort_by(|a, b| b.log_probability.total_cmp(&a.log_probability).then(a.token.cmp(&b.token)));
        let weight =
            |choice: &Choice| (f64::from(choice.log_probability - choices[0].log_probability) / self.temperature).exp();
        let total: f64 = choices.iter().map(weight).sum();

        // The running sums of the likeliest tokens, as far as top-p and min-p let them go.
        let (mut sums, mut sum) = (Vec::new(), 0.0);
        for choice in &choices {
            sum += weight(choice);
            sums.push(sum);
            if sum >= self.top_p * total || choices.get(sums.len()).is_some_and(|next| weight(next) < self.min_p) {
                break;
            }
        }
        let bits = seeds::derive(seeds::derive(self.seed, input as u64), position as u64);
        let point = (bits >> 11) as f64 / (1_u64 << 53) as f64 * sum;
        choices[sums.partition_point(|&sum| sum <= point).min(sums.len() - 1)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each of four tokens is drawn.
    fn shares(temperature: f64, top_p: f64) -> [f64; 4] {
        let sampling = Sampling::new(Some(temperature), Some(top_p), 7, &GenerationConfig::default()).unwrap().unwrap();
        let mut shares = [0.0; 4];
        for input in 0..10_000 {
            shares[sampling.draw(&[0.1, 0.4, 0.3, 0.2].map(f32::ln), input, 0).token as usize] += 1e-4;
        }
        shares
    }

    #[test]
    fn draws_follow_the_temperature_and_stay_in_the_nucleus() {
        let cases = [
            (shares(1.0, 1.0), [0.1, 0.4, 0.3, 0.2]),
            (shares(0.5, 1.0), [1.0, 16.0, 9.0, 4.0].map(|weight| weight / 30.0)),
            (shares(1.0, 0.6), [0.0, 4.0 / 7.0, 3.0 / 7.0, 0.0]),
        ];
        for (found, expected) in cases {
            assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 0.015), "{found:?}");
        }
    }
}
