//! How texts become a model's inputs: as tokens, in batches of a few lengths.

mod tokenizer;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_tensor::{DType, Result, Rng, Tensor};

pub use self::tokenizer::Tokenizer;
use self::tokenizer::Tokens;
use crate::parallel;

const SHORTEST_BATCH: usize = 8;

/// Training sorts so many batches' texts at a time: enough to save most padding, and still mix them.
const POOLED_BATCHES: usize = 50;

/// What one of a model's inputs holds for each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenInput {
    /// Its number in the vocabulary.
    Ids,
    /// 1, or 0 for padding.
    Mask,
    /// Which text of a pair it is from.
    Segments,
    /// Its place in the text, from 0.
    Positions,
}

/// Everything that turns texts into a model's inputs.
pub struct TextFormat {
    tokenizer: Tokenizer,
    inputs: Vec<(String, TokenInput)>,
    limit: usize,
    pads_to_limit: bool,
    /// A dataset's texts, which every epoch meets again.
    known: Mutex<HashMap<Arc<str>, Arc<Tokens>>>,
}

impl TextFormat {
    /// Texts are cut to `limit` tokens. With `is_fixed`, the model takes no other length.
    pub fn new(
        mut tokenizer: Tokenizer,
        inputs: Vec<(String, TokenInput)>,
        limit: usize,
        is_fixed: bool,
    ) -> Result<Self> {
        tokenizer.set_limit(limit)?;
        // Without a mask the padding counts, and a text's result mustn't depend on its batch.
        let pads_to_limit = is_fixed || inputs.iter().all(|(_, input)| *input != TokenInput::Mask);
        Ok(Self { tokenizer, inputs, limit, pads_to_limit, known: Mutex::default() })
    }

    /// A `tokenizer.json` with which any program prepares texts as this does.
    pub fn to_json(&self) -> Result<String> {
        self.tokenizer.to_json(self.pads_to_limit)
    }

    /// The most tokens that a text has.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Tokenises `texts` for the batches to come, and counts those that are cut.
    ///
    /// `progress` gets the number done, on the calling thread; an error from it stops the work.
    pub fn prepare(
        &self,
        texts: &[&Arc<str>],
        mut progress: impl FnMut(usize) -> Result<()>,
    ) -> Result<usize> {
        let (mut done, mut cut) = (0, 0);
        parallel::for_each(
            texts.len(),
            |index| self.remembered(texts[index]),
            |_, tokens| {
                (done, cut) = (done + 1, cut + usize::from(tokens?.is_cut));
                progress(done)
            },
        )?;
        Ok(cut)
    }

    /// Arranges `order`, a list of places in `texts`, so that each batch has texts of like lengths.
    ///
    /// Without `rng`, that is from the longest to the shortest.
    pub(crate) fn arrange(
        &self,
        order: &mut [usize],
        texts: &[&Arc<str>],
        batch_size: usize,
        rng: Option<Rng>,
    ) -> Result<()> {
        let lengths =
            texts.iter().map(|text| Ok(self.remembered(text)?.ids.len())).collect::<Result<Vec<_>>>()?;
        match rng {
            _ if self.pads_to_limit => {}
            Some(rng) => group_by_length(order, &lengths, batch_size, rng),
            None => order.sort_by_key(|&index| Reverse(lengths[index])),
        }
        Ok(())
    }

    /// Each input, as int64 of `[texts, length]`.
    pub fn batch(&self, texts: &[impl AsRef<str>]) -> Result<Vec<(Option<String>, Tensor)>> {
        let rows = texts.iter().map(|text| self.tokens(text.as_ref())).collect::<Result<Vec<_>>>()?;
        let longest = rows.iter().map(|row| row.ids.len()).max().unwrap_or(0);
        let length = if self.pads_to_limit { self.limit } else { padded_length(longest).min(self.limit) };
        let array = |(name, input): &(String, TokenInput)| {
            let values =
                rows.iter().flat_map(|row| (0..length).map(|at| self.value(*input, row, at, length)));
            Ok((Some(name.clone()), Tensor::from_numbers(DType::I64, &[rows.len(), length], values)?))
        };
        self.inputs.iter().map(array).collect()
    }

    fn value(&self, input: TokenInput, row: &Tokens, at: usize, length: usize) -> i64 {
        let first = if self.tokenizer.pads_left() { length.saturating_sub(row.ids.len()) } else { 0 };
        match (input, at.checked_sub(first).filter(|&token| token < row.ids.len())) {
            (TokenInput::Ids, Some(token)) => row.ids[token].into(),
            (TokenInput::Ids, None) => self.tokenizer.pad_id().into(),
            (TokenInput::Mask, Some(_)) => 1,
            (TokenInput::Segments, Some(token)) => row.segments[token].into(),
            (TokenInput::Positions, Some(token)) => token as i64,
            (_, None) => 0,
        }
    }

    fn tokens(&self, text: &str) -> Result<Arc<Tokens>> {
        let known = self.known().get(text).cloned();
        known.map_or_else(|| self.tokenizer.encode(text).map(Arc::new), Ok)
    }

    fn remembered(&self, text: &Arc<str>) -> Result<Arc<Tokens>> {
        let tokens = self.tokens(text)?;
        self.known().insert(text.clone(), tokens.clone());
        Ok(tokens)
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Arc<str>, Arc<Tokens>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for TextFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TextFormat({self})")
    }
}

/// One line for a plan.
impl fmt::Display for TextFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([_, size], limit) = (self.tokenizer.sizes(), self.limit);
        let padding = if self.pads_to_limit { "padded to that" } else { "batched by length" };
        write!(f, "at most {limit} tokens of a vocabulary of {size}, {padding}")
    }
}

/// 8, 16, 24, 32, 48, 64, 96 and so on. Each length costs a program, and each padded token its arithmetic.
fn padded_length(tokens: usize) -> usize {
    tokens.max(1).next_multiple_of((tokens.next_power_of_two() / 4).max(SHORTEST_BATCH))
}

/// Brings texts of like `lengths` together in the batches of a shuffled `order`, and shuffles those.
///
/// What doesn't fill a batch stays last, and so is as random as it was. The longest batch goes first, where it
/// is the one that memory is planned for.
fn group_by_length(order: &mut [usize], lengths: &[usize], batch_size: usize, mut rng: Rng) {
    let whole = order.len() / batch_size * batch_size;
    let mut sorted = order[..whole].to_vec();
    for pool in sorted.chunks_mut(batch_size.saturating_mul(POOLED_BATCHES)) {
        pool.sort_by_key(|&index| lengths[index]);
    }
    let mut batches: Vec<_> = sorted.chunks(batch_size).collect();
    rng.shuffle(&mut batches);
    if let Some(longest) = (0..batches.len()).max_by_key(|&at| lengths[batches[at][batch_size - 1]]) {
        batches.swap(0, longest);
    }
    order[..whole].copy_from_slice(&batches.concat());
}

#[cfg(test)]
mod tests {
    #[test]
    fn there_are_two_lengths_for_each_doubling() {
        let mut lengths: Vec<_> = (0..=256).map(super::padded_length).collect();
        assert!(lengths.iter().enumerate().all(|(tokens, &length)| length >= tokens));
        lengths.dedup();
        assert_eq!(lengths, [8, 16, 24, 32, 48, 64, 96, 128, 192, 256]);
    }
}
