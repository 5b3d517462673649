//! What a generation config does to the scores of the next token: the logits processors of `transformers`, in its order.

use std::collections::BTreeSet;

use super::GenerationConfig;

impl GenerationConfig {
    /// Whether [`penalise`](Self::penalise) can change a score.
    pub(super) fn has_penalties(&self) -> bool {
        let counts = [self.min_length, self.min_new_tokens, self.no_repeat_ngram_size];
        let lists =
            [&self.suppress_tokens, &self.begin_suppress_tokens, &self.forced_bos_token_id, &self.forced_eos_token_id];
        self.repetition_penalty.is_some_and(|penalty| penalty != 1.0)
            || self.bad_words_ids.is_some()
            || counts.iter().any(|&count| count > Some(0))
            || lists.iter().any(|list| !list.0.is_empty())
    }

    /// Changes the `scores` of the token that is to follow `prompt` and what has been `generated`.
    pub(super) fn penalise(&self, scores: &mut [f32], prompt: &[i32], generated: &[i32], is_last: bool) {
        let history = [prompt, generated].concat();
        if let Some(penalty) = self.repetition_penalty {
            for &token in BTreeSet::from_iter(&history) {
                let score = &mut scores[token as usize];
                *score = if *score < 0.0 { *score * penalty } else { *score / penalty };
            }
        }
        let ngrams =
            self.no_repeat_ngram_size.filter(|&size| size > 0).into_iter().flat_map(|size| history.windows(size));
        let bad_words = self.bad_words_ids.iter().flatten().map(Vec::as_slice);
        let bad_words = bad_words.filter(|word| !matches!(word, [only] if self.ends().contains(only)));
        for (last, start) in ngrams.chain(bad_words).filter_map(<[i32]>::split_last) {
            if history.ends_with(start) {
                set(scores, &[*last], f32::NEG_INFINITY);
            }
        }
        let shortest = self.min_new_tokens.map(|count| count.saturating_add(prompt.len())).or(self.min_length);
        if shortest > Some(history.len()) {
            set(scores, self.ends(), f32::NEG_INFINITY);
        }
        for (is_due, forced) in [(history.len() == 1, &self.forced_bos_token_id), (is_last, &self.forced_eos_token_id)]
        {
            if is_due && !forced.0.is_empty() {
                scores.fill(f32::NEG_INFINITY);
                set(scores, &forced.0, 0.0);
            }
        }
        set(scores, &self.suppress_tokens.0, f32::NEG_INFINITY);
        let starts_forced = prompt.len() == 1 && !self.forced_bos_token_id.0.is_empty();
        if generated.len() == usize::from(starts_forced) {
            set(scores, &self.begin_suppress_tokens.0, f32::NEG_INFINITY);
        }
    }
}

/// Tokens outside the vocabulary can never be chosen, so they are passed over.
fn set(scores: &mut [f32], tokens: &[i32], value: f32) {
    for &token in tokens {
        if let Some(score) = scores.get_mut(token as usize) {
            *score = value;
        }
    }
}
