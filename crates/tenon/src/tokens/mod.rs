//! Models that take texts, as tokens: their tokenizer, their longest text, and their head.

mod inputs;
pub(crate) mod origin;
mod pool;

use std::path::Path;
use std::sync::Arc;

use tenon_data::{Dataset, Loader, LoaderOptions, TextFormat};
use tenon_lower::Lowerer;
use tenon_tensor::{Context, ErrorKind, Result, Tensor, bail, ensure};

use self::inputs::TokenInputs;
pub(crate) use self::pool::with_pooled_head;
use crate::event::{Event, Watch};
use crate::feeds::NamedFeeds;
use crate::intake::feeds_of;
use crate::{Feeds, Model, Session};

/// The key of a `tokenizer.json` whose truncation and padding are the ones to use.
const TOKENIZER: &str = "tenon.text.tokenizer";

/// For a tokenizer that names no limit. Attention's cost grows with the square of it.
const USUAL_LIMIT: usize = 256;

/// Some tokenizers name a huge limit to say that they have none.
const MAX_LIMIT: usize = 8192;

/// Tables are often rounded up to a convenient size, but not by more than this.
const SPARE_ROWS: usize = 512;

impl Model {
    /// Whether its inputs are those of a text encoder: tokens, and perhaps their mask, segments and positions.
    #[doc(hidden)]
    pub fn takes_text(&self) -> bool {
        TokenInputs::of(&self.0).is_ok()
    }

    /// The model with a tokenizer in its metadata, which cuts texts to `max_tokens`.
    ///
    /// `source` is a `tokenizer.json`, its folder or `hf:OWNER/REPO`. Without one, it is the tokenizer that the
    /// model stores, or else the one by the file that it was loaded from; training finds that by itself.
    pub fn with_tokenizer(&self, source: Option<&Path>, max_tokens: Option<usize>) -> Result<Self> {
        let text = TextModel::with(&self.0, source, max_tokens, &mut |_| Ok(()))?;
        Ok(Self(text.model))
    }
}

/// Turns texts into a model's feeds, as training does.
#[derive(Clone, Debug)]
pub struct Tokenizer {
    model: tenon_model::Model,
    format: Arc<TextFormat>,
}

impl Tokenizer {
    /// The one that `model` stores, or else the one by the file that it was loaded from.
    pub fn of(model: &Model) -> Result<Self> {
        let TextModel { model, format, .. } = TextModel::of(&model.0, &mut |_| Ok(()))?;
        Ok(Self { model, format: format.into() })
    }

    /// Feeds for a [`Session`], with a row for each of `texts`.
    pub fn feeds(&self, texts: &[impl AsRef<str>]) -> Result<Vec<(String, Tensor)>> {
        ensure!(!texts.is_empty(), Input, "there are no texts"; "give at least one");
        let feeds = feeds_of(&self.model, self.format.batch(texts)?)?;
        feeds.into_iter().map(|(name, feed)| Ok((name, feed.tensor()?.clone()))).collect()
    }

    /// The batches of a dataset of texts. Shuffled ones bring texts of like lengths together.
    pub fn loader(&self, dataset: Dataset, options: LoaderOptions) -> Result<Loader> {
        Loader::for_texts(dataset, options, self.format.clone(), false)
    }
}

/// A model, and how texts become its inputs.
pub(crate) struct TextModel {
    /// It stores the tokenizer.
    pub(crate) model: tenon_model::Model,
    pub(crate) format: TextFormat,
    /// Feeds of the longest text.
    pub(crate) example: NamedFeeds,
}

impl TextModel {
    pub(crate) fn of(model: &tenon_model::Model, watch: Watch) -> Result<Self> {
        Self::with(model, None, None, watch)
    }

    fn with(
        model: &tenon_model::Model,
        source: Option<&Path>,
        max_tokens: Option<usize>,
        watch: Watch,
    ) -> Result<Self> {
        let inputs = TokenInputs::of(model)?;
        Lowerer::new(model.clone()).check_supported()?;
        let stored = model.metadata(TOKENIZER).filter(|_| source.is_none());
        let tokenizer = match (source, stored) {
            (Some(source), _) => origin::named(source)?,
            (_, Some(json)) => {
                tenon_data::Tokenizer::from_json(json).at(|| format!("the metadata `{TOKENIZER}`"))?
            }
            (None, None) => {
                let (tokenizer, found) = origin::beside(model)?;
                watch(Event::Note(&format!("using the tokenizer {}", found.display())))?;
                tokenizer
            }
        };
        check_vocabulary(&tokenizer, inputs.table_rows(model), watch)?;

        let own = tokenizer.limit().filter(|&limit| limit <= MAX_LIMIT);
        let limit = match (inputs.fixed_length, max_tokens) {
            (Some(fixed), Some(asked)) if asked != fixed => {
                bail!(Input, "the model takes exactly {fixed} tokens, not {asked}"; "leave the limit out, or free the length with `tenon edit --input-shape`")
            }
            (Some(fixed), _) => fixed,
            (None, None) => match own.filter(|_| stored.is_some()) {
                Some(settled) => settled,
                None => longest_text(model, &inputs, own.unwrap_or(USUAL_LIMIT))?,
            },
            (None, Some(asked)) => {
                ensure!((1..=MAX_LIMIT).contains(&asked), Input, "a text can't be cut to {asked} tokens"; "give a limit from 1 to {MAX_LIMIT}");
                let most = longest_text(model, &inputs, asked)?;
                ensure!(most == asked, Input, "the model takes at most {most} tokens, not {asked}"; "give a limit up to {most}");
                asked
            }
        };
        let (example, is_fixed) = (inputs.example(model, limit)?, inputs.fixed_length.is_some());
        let format = TextFormat::new(tokenizer, inputs.roles, limit, is_fixed)?;
        let model = match stored.is_some() && own == Some(limit) {
            true => model.clone(),
            false => model.with_metadata([(TOKENIZER, format.to_json()?)]),
        };
        Ok(Self { model, format, example })
    }
}

/// Another model's tokenizer gives numbers that mean other words, and nothing else would show it.
fn check_vocabulary(tokenizer: &tenon_data::Tokenizer, rows: Option<usize>, watch: Watch) -> Result<()> {
    let (Some(rows), [plain, all]) = (rows, tokenizer.sizes()) else { return Ok(()) };
    let sizes = format!("the tokenizer has {all} tokens, but the model has embeddings for {rows}");
    ensure!(plain <= rows, Input, "{sizes}"; "name the model's own tokenizer with `--tokenizer`");
    if rows > all + SPARE_ROWS {
        watch(Event::Warning(&format!("{sizes}; check that it is this model's")))?;
    }
    Ok(())
}

/// The most tokens, up to `wanted`, that the model has positions for. Only running it tells for certain.
fn longest_text(model: &tenon_model::Model, inputs: &TokenInputs, wanted: usize) -> Result<usize> {
    let session = Session::new(&Model(model.clone()))?;
    let attempt = |length| session.run(inputs.example(model, length)?.into_iter().collect::<Feeds>());
    let Err(refusal) = attempt(wanted) else { return Ok(wanted) };
    let (mut works, mut fails) = (0, wanted);
    while works + 1 < fails && refusal.kind() != ErrorKind::Interrupted {
        let middle = works.midpoint(fails);
        match attempt(middle) {
            Ok(_) => works = middle,
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(_) => fails = middle,
        }
    }
    if works == 0 { Err(refusal.at(format!("with a text of {wanted} tokens"))) } else { Ok(works) }
}
