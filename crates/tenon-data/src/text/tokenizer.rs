//! Hugging Face's `tokenizer.json`, for one text at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon_tensor::{Context, Result, ensure, error};
use tokenizers::{PaddingDirection, PaddingParams, PaddingStrategy, PostProcessor, TruncationParams};

/// Where the file doesn't say what to pad with, the first of these that it has.
const USUAL_PADS: &[&str] = &["[PAD]", "<pad>", "<|padding|>", "<|endoftext|>", "</s>"];

/// Turns a text into the numbers of its tokens.
#[derive(Clone)]
pub struct Tokenizer {
    /// It cuts but doesn't pad: that is for a batch to do.
    inner: tokenizers::Tokenizer,
    padding: PaddingParams,
}

/// A text's tokens, with the special ones around them. There is at least one.
pub(crate) struct Tokens {
    pub ids: Vec<u32>,
    pub segments: Vec<u32>,
    /// Whether the text had more.
    pub is_cut: bool,
}

impl Tokenizer {
    /// Reads the contents of a `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Self> {
        let parsed = guarded(|| json.trim_start_matches('\u{feff}').parse::<tokenizers::Tokenizer>());
        let mut inner = parsed.map_err(|error| {
            error.at("it is no tokenizer").help("give the `tokenizer.json` that `save_pretrained` writes")
        })?;
        let usual = USUAL_PADS.iter().find_map(|&token| {
            let pad_id = inner.token_to_id(token)?;
            Some(PaddingParams { pad_id, pad_token: token.into(), ..PaddingParams::default() })
        });
        let padding = inner.get_padding().cloned().or(usual).unwrap_or_default();
        inner.with_padding(None);
        Ok(Self { inner, padding })
    }

    /// A `tokenizer.json` that cuts as this does, and pads each batch to its longest text or to the limit.
    pub fn to_json(&self, pads_to_limit: bool) -> Result<String> {
        let fixed = self.limit().filter(|_| pads_to_limit);
        let strategy = fixed.map_or(PaddingStrategy::BatchLongest, PaddingStrategy::Fixed);
        let mut inner = self.inner.clone();
        inner.with_padding(Some(PaddingParams {
            strategy,
            pad_to_multiple_of: None,
            ..self.padding.clone()
        }));
        guarded(|| inner.to_string(false))
    }

    /// The most tokens that it gives for a text.
    pub fn limit(&self) -> Option<usize> {
        self.inner.get_truncation().map(|truncation| truncation.max_length)
    }

    /// Makes it cut each text to so many tokens, the special ones among them.
    pub(crate) fn set_limit(&mut self, max_length: usize) -> Result<()> {
        let special = self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(false));
        ensure!(max_length > special, Input, "a limit of {max_length} tokens leaves no room for a text";
            "allow more than the {special} that the tokenizer adds");
        let direction = self.inner.get_truncation().map(|own| own.direction).unwrap_or_default();
        let truncation = TruncationParams { max_length, direction, ..TruncationParams::default() };
        guarded(|| self.inner.with_truncation(Some(truncation)).map(drop))
    }

    /// The size of its vocabulary, without the tokens that were added to it and with them.
    pub fn sizes(&self) -> [usize; 2] {
        [false, true].map(|with_added| self.inner.get_vocab_size(with_added))
    }

    pub(crate) fn pad_id(&self) -> u32 {
        self.padding.pad_id
    }

    pub(crate) fn pads_left(&self) -> bool {
        matches!(self.padding.direction, PaddingDirection::Left)
    }

    pub(crate) fn encode(&self, text: &str) -> Result<Tokens> {
        let start = || text.chars().take(40).collect::<String>();
        let encoding = guarded(|| self.inner.encode_fast(text, true))
            .at(|| format!("the tokenizer fails on the text that begins `{}`", start()))?;
        // A model would have nothing to average over.
        if encoding.is_empty() {
            return Ok(Tokens { ids: vec![self.pad_id()], segments: vec![0], is_cut: false });
        }
        let (ids, segments) = (encoding.get_ids().into(), encoding.get_type_ids().into());
        Ok(Tokens { ids, segments, is_cut: !encoding.get_overflowing().is_empty() })
    }
}

/// The library panics on some files that it should refuse.
fn guarded<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("its parts don't fit".into()));
    outcome.map_err(|cause| error!(Input, "{cause}"))
}
