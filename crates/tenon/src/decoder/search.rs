//! Greedy and beam search.

use std::collections::BTreeMap;

use tenon_program::ops::{Gather, Primitive};
use tenon_tensor::{Context, Data, Result, Tensor, ensure};

use super::Decoder;
use crate::feeds::{Feeds, NamedFeeds};

/// How [`Decoder::generate`] looks for a sequence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Search {
    /// The token that the decoder is given first.
    pub start: i64,
    /// The token that ends a sequence, if any does.
    pub end: Option<i64>,
    /// The most tokens to write, the end included.
    pub max_length: usize,
    /// How many candidates are kept for each sample; 1 is greedy.
    pub beams: usize,
    /// Finished candidates are ranked by their log-probability over their length to this power.
    pub length_penalty: f64,
}

/// A sequence so far.
#[derive(Clone, Default)]
struct Candidate {
    tokens: Vec<i64>,
    log_probability: f64,
    /// Its row of the batch, while it is unfinished.
    row: Option<usize>,
}

impl Search {
    /// A greedy search.
    pub fn new(start: i64, end: Option<i64>, max_length: usize) -> Self {
        Self { start, end, max_length, beams: 1, length_penalty: 0.0 }
    }

    pub(super) fn run(&self, mut progress: Progress<'_>) -> Result<Vec<Vec<i64>>> {
        ensure!(self.beams > 0, Input, "a search needs at least one beam");
        let start = |row| vec![Candidate { row: Some(row), ..Candidate::default() }];
        let mut beams: Vec<_> = (0..progress.rows.len()).map(start).collect();
        for _ in 0..self.max_length {
            let (scores, mut next) = (progress.scores()?, Vec::new());
            for beam in &mut beams {
                *beam = self.advance(beam, &scores);
                for candidate in beam.iter_mut() {
                    if let Some((row, &token)) = candidate.row.zip(candidate.tokens.last()) {
                        candidate.row = Some(next.len());
                        next.push((row, token));
                    }
                }
            }
            if next.is_empty() {
                break;
            }
            // The batch keeps its size as sequences end, so that one program serves every step.
            next.resize(next.len().max(progress.rows.len()), next[0]);
            progress.extend(&next)?;
        }
        let rank = |candidate: &Candidate| {
            let len = candidate.tokens.len() + usize::from(candidate.row.is_none());
            candidate.log_probability / (len.max(1) as f64).powf(self.length_penalty)
        };
        let best = |beam: Vec<Candidate>| {
            beam.into_iter().rev().max_by(|a, b| rank(a).total_cmp(&rank(b))).unwrap_or_default().tokens
        };
        Ok(beams.into_iter().map(best).collect())
    }

    /// The likeliest of one sample's finished candidates and of its others with one more token.
    fn advance(&self, beam: &[Candidate], scores: &[Vec<f64>]) -> Vec<Candidate> {
        let mut options = Vec::new();
        for candidate in beam {
            match candidate.row {
                None => options.push((candidate.log_probability, candidate, None)),
                Some(row) => options.extend(
                    scores[row]
                        .iter()
                        .zip(0..)
                        .map(|(score, token)| (candidate.log_probability + score, candidate, Some(token))),
                ),
            }
        }
        let likelier =
            |a: &(f64, _, Option<i64>), b: &(f64, _, Option<i64>)| b.0.total_cmp(&a.0).then(a.2.cmp(&b.2));
        if options.len() > self.beams {
            options.select_nth_unstable_by(self.beams, likelier);
            options.truncate(self.beams);
        }
        options.sort_by(likelier);
        let extend = |(log_probability, candidate, token): (f64, &Candidate, Option<i64>)| {
            let token = token.filter(|&token| Some(token) != self.end);
            let tokens = candidate.tokens.iter().copied().chain(token).collect();
            Candidate { tokens, log_probability, row: candidate.row.filter(|_| token.is_some()) }
        };
        options.into_iter().map(extend).collect()
    }
}

/// A batch of sequences that a decoder is in the middle of.
pub(super) struct Progress<'a> {
    decoder: &'a Decoder,
    /// The tokens of each, from the start.
    rows: Vec<Vec<i64>>,
    /// The step's other inputs.
    inputs: BTreeMap<String, Tensor>,
}

impl<'a> Progress<'a> {
    /// Runs the encoder.
    pub(super) fn new(decoder: &'a Decoder, feeds: &NamedFeeds, start: i64) -> Result<Self> {
        let split = &decoder.split;
        let fed = feeds
            .iter()
            .map(|(name, data)| Ok((name.clone(), data.tensor().at(|| format!("input `{name}`"))?.clone())));
        let mut inputs = fed.collect::<Result<BTreeMap<_, _>>>()?;
        let batch = feeds.first().and_then(|(name, _)| inputs[name].shape().first().copied()).unwrap_or(1);
        ensure!(batch > 0, Input, "the batch is empty"; "give at least one sample");
        let rows = vec![vec![start]; batch];
        inputs.insert(split.tokens.clone(), decoder.token_tensor(&rows)?);
        if let Some((session, model)) = decoder.encoder.as_ref().zip(split.encoder.as_ref()) {
            let made = session.run(wanted_by(model, &inputs))?;
            for (output, data) in model.outputs().iter().zip(made) {
                inputs.insert(output.name.clone(), data.tensor()?.clone());
            }
        }
        for state in split.states.iter().filter(|state| !inputs.contains_key(&state.name)).collect::<Vec<_>>()
        {
            let mut shape = state.ty.shape.clone();
            split.batch_axes.get(&state.name).into_iter().for_each(|&axis| shape[axis] = batch);
            inputs.insert(state.name.clone(), Tensor::zeros(state.ty.dtype, &shape)?);
        }
        inputs.retain(|name, _| split.step.inputs().iter().any(|input| input.name == *name));
        Ok(Self { decoder, rows, inputs })
    }

    /// Takes a step, and gives the log-probability of each next token for each row.
    pub(super) fn scores(&mut self) -> Result<Vec<Vec<f64>>> {
        let Decoder { split, step, .. } = self.decoder;
        self.inputs.insert(split.tokens.clone(), self.decoder.token_tensor(&self.rows)?);
        let outputs = step.run(wanted_by(&split.step, &self.inputs))?;
        for (state, next) in split.states.iter().zip(&outputs[1..]) {
            self.inputs.insert(state.name.clone(), next.tensor()?.clone());
        }
        let scores = outputs[0].tensor()?;
        let fits = scores.shape().len() == 3 && scores.shape()[0] == self.rows.len() && !scores.is_empty();
        ensure!(fits, Shape, "the scores are {} for {} samples", scores.ty(), self.rows.len(); "give [batch, time, words]");
        let (words, values) = (scores.shape()[2], scores.to_vec::<f64>()?);
        let are_probabilities = split
            .step
            .closing_activation(&split.step.outputs()[0].name)
            .is_some_and(|closing| closing.kind == tenon_model::ClosingKind::Softmax);
        let last_step = |row: &[f64]| log_probabilities(&row[row.len() - words..], are_probabilities);
        values.chunks(values.len() / self.rows.len()).map(last_step).collect()
    }

    /// Makes the rows those that `next` lists: each an old row, with one more token.
    pub(super) fn extend(&mut self, next: &[(usize, i64)]) -> Result<()> {
        let sources: Vec<_> = next.iter().map(|&(row, _)| row).collect();
        if !sources.iter().copied().eq(0..self.rows.len()) {
            for (name, tensor) in
                self.inputs.iter_mut().filter(|(name, _)| **name != self.decoder.split.tokens)
            {
                if let Some(&axis) = self.decoder.split.batch_axes.get(name) {
                    *tensor = take(tensor, axis, &sources)?;
                }
            }
        }
        self.rows = next.iter().map(|&(row, token)| [&self.rows[row][..], &[token]].concat()).collect();
        Ok(())
    }
}

fn wanted_by(model: &tenon_model::Model, values: &BTreeMap<String, Tensor>) -> Feeds {
    let found = model.inputs().into_iter().filter_map(|input| values.get_key_value(&input.name));
    found.map(|(name, tensor)| (name.clone(), Data::from(tensor.clone()))).collect()
}

fn log_probabilities(scores: &[f64], are_probabilities: bool) -> Result<Vec<f64>> {
    ensure!(!scores.iter().any(|score| score.is_nan()), Input, "the decoder's scores are NaN"; "check its inputs and its weights");
    if are_probabilities {
        return Ok(scores.iter().map(|probability| probability.ln()).collect());
    }
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let log_sum = scores.iter().map(|score| (score - largest).exp()).sum::<f64>().ln();
    Ok(scores.iter().map(|score| score - largest - log_sum).collect())
}

fn take(tensor: &Tensor, axis: usize, rows: &[usize]) -> Result<Tensor> {
    let indices = Tensor::from_numbers(tenon_tensor::DType::I64, &[rows.len()], rows.iter().copied())?;
    let types = Gather { axis }.infer(&[tensor.ty(), indices.ty()])?;
    Ok(Gather { axis }.reference(&[tensor.clone(), indices], &types)?.swap_remove(0))
}
