//! Building programs: shapes are checked, repeats are merged and small constants fold as they are added.

use std::cell::RefCell;
use std::collections::HashMap;

use tenon_tensor::shape::checked_len;
use tenon_tensor::{DType, Number, Result, Tensor, TensorType, admit, ensure};

use crate::known::Knowledge;
use crate::ops::Elementwise;
use crate::{Instruction, Leaf, Op, Oracle, Origin, Program, Source, Value, ValueId, ValueInfo};

/// Constants up to this many elements fold at once. Larger ones are weights, and wait for a back end.
pub(crate) const SMALL: usize = 1024;

/// Bounds the memory that a loop, which is unrolled, can take.
const MAX_INSTRUCTIONS: usize = 4_000_000;

/// About what an instruction takes while it is built, with its values and its recipe.
const BYTES_PER_INSTRUCTION: usize = 2048;

/// A program under construction.
#[derive(Default)]
pub struct Builder<'g> {
    pub(crate) state: RefCell<State>,
    pub(crate) knowledge: RefCell<Knowledge>,
    pub(crate) oracle: Option<&'g dyn Oracle>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) program: Program,
    /// Further outputs of instructions that a fusion replaced, and those that stand for them now.
    pub(crate) successors: HashMap<ValueId, ValueId>,
    origin: Origin,
    made: HashMap<Recipe, Vec<ValueId>>,
}

/// How a value was made. Two values with one recipe are the same value.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Recipe {
    Leaf(Leaf),
    Constant(Tensor),
    /// A larger constant, by the address of its memory. A loop's body names its weights in each iteration.
    Stored(usize, TensorType),
    Instruction(Op, Vec<ValueId>),
}

impl<'g> Builder<'g> {
    /// An empty program, where only what follows from constants can be [known](Value::known).
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty program, where `oracle` tells values that depend on the feeds.
    pub fn with_oracle(oracle: &'g dyn Oracle) -> Self {
        Self { oracle: Some(oracle), ..Self::default() }
    }

    /// Whether it has no data to look at, so that the program must hold for every input.
    pub fn is_blind(&self) -> bool {
        self.oracle.is_none()
    }

    /// Goes on with a finished program. Its ids stay valid.
    pub fn resume(program: Program) -> Self {
        let leaves = program.values.iter().enumerate();
        let made =
            leaves.filter_map(|(id, info)| Some((Recipe::Leaf(Leaf::of(&info.source)?), vec![id]))).collect();
        Self { state: RefCell::new(State { program, made, ..State::default() }), ..Self::default() }
    }

    /// The program that makes `outputs` and applies every update, and nothing else.
    pub fn finish(&self, outputs: &[Value<'_>]) -> Program {
        let program = &mut self.state.borrow_mut().program;
        program.outputs = outputs.iter().map(|value| value.id()).collect();
        program.pruned()
    }

    /// The program so far, with what nothing needs still in it.
    pub fn with_program<T>(&self, read: impl FnOnce(&Program) -> T) -> T {
        read(&self.state.borrow().program)
    }

    /// The origin that new instructions get.
    pub fn origin(&self) -> Origin {
        self.state.borrow().origin.clone()
    }

    /// Sets the origin that new instructions get.
    pub fn set_origin(&self, origin: Origin) {
        self.state.borrow_mut().origin = origin;
    }

    /// The value with this id.
    pub fn value(&self, id: ValueId) -> Value<'_> {
        Value { builder: self, id }
    }

    /// The feed at `position`.
    pub fn input(&self, position: usize, ty: TensorType) -> Value<'_> {
        self.leaf(Some(Recipe::Leaf(Leaf::Input(position))), ty, Source::Input(position))
    }

    /// The variable in `slot`.
    pub fn variable(&self, slot: usize, ty: TensorType) -> Value<'_> {
        self.leaf(Some(Recipe::Leaf(Leaf::Variable(slot))), ty, Source::Variable(slot))
    }

    /// A constant.
    pub fn constant(&self, tensor: Tensor) -> Value<'_> {
        let recipe = match tensor.dtype() {
            _ if tensor.len() <= 64 => Some(Recipe::Constant(tensor.clone())),
            DType::String => None,
            _ => Some(Recipe::Stored(tensor.bytes().as_ptr().addr(), tensor.ty().clone())),
        };
        self.leaf(recipe, tensor.ty().clone(), Source::Constant(tensor))
    }

    /// A constant from plain numbers.
    pub fn numbers<N: Number>(
        &self,
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = N>,
    ) -> Result<Value<'_>> {
        Ok(self.constant(Tensor::from_numbers(dtype, shape, values)?))
    }

    /// A tensor with one value everywhere.
    pub fn full(&self, dtype: DType, shape: &[usize], value: f64) -> Result<Value<'_>> {
        let mut scalar = self.numbers(dtype, &[], [value])?;
        if dtype.is_half() && scalar.as_number() != Some(value) {
            scalar = self.apply(Elementwise::Literal(dtype), &[self.numbers(DType::F32, &[], [value])?])?;
        }
        scalar.broadcast(shape)
    }

    /// Applies a primitive that has one output.
    pub fn apply(&self, op: impl Into<Op>, inputs: &[Value<'_>]) -> Result<Value<'_>> {
        Ok(self.emit(op, inputs)?[0])
    }

    /// Applies a primitive.
    pub fn emit(&self, op: impl Into<Op>, inputs: &[Value<'_>]) -> Result<Vec<Value<'_>>> {
        let (op, ids) = (op.into(), inputs.iter().map(|value| value.id()).collect::<Vec<_>>());
        let recipe = Recipe::Instruction(op.clone(), ids.clone());
        if let Some(outputs) = self.state.borrow().made.get(&recipe) {
            return Ok(outputs.iter().map(|&id| self.value(id)).collect());
        }
        let types = op.primitive().infer(&self.state.borrow().program.types(&ids))?;
        types.iter().try_for_each(|ty| checked_len(&ty.shape).map(drop))?;
        let outputs = match self.fold(&op, inputs, &types)? {
            Some(tensors) => tensors.into_iter().map(|tensor| self.constant(tensor).id()).collect(),
            None => self.push(op, ids, types)?,
        };
        let values = outputs.iter().map(|&id| self.value(id)).collect();
        self.state.borrow_mut().made.insert(recipe, outputs);
        Ok(values)
    }

    /// The results of an instruction that need not wait for the run.
    fn fold(&self, op: &Op, inputs: &[Value<'_>], types: &[TensorType]) -> Result<Option<Vec<Tensor>>> {
        let constants = match inputs.iter().map(|input| input.as_constant()).collect::<Option<Vec<_>>>() {
            _ if types.iter().all(TensorType::is_empty) => {
                return types.iter().map(|ty| Tensor::zeros(ty.dtype, &ty.shape).map(Some)).collect();
            }
            // Strings never reach a back end.
            _ if self.touches_strings(inputs, types) => self.evaluate(inputs, Vec::new)?,
            // Passes look for these too, around the operators that can run on integers.
            _ if matches!(op, Op::Quantize(_) | Op::Dequantize(_)) => return Ok(None),
            // Arithmetic on a half type waits until it is widened, or it would round and overflow at each step.
            _ if types[0].dtype.is_half()
                && matches!(
                    op,
                    Op::Elementwise(_) | Op::Reduce(_) | Op::Pool(_) | Op::MatMul(_) | Op::Conv(_)
                )
                && !matches!(op, Op::Elementwise(Elementwise::Cast(_))) =>
            {
                return Ok(None);
            }
            // A float's broadcast stays visible, as patterns and fused kernels look for it.
            _ if matches!(op, Op::Broadcast(_)) && types[0].dtype.is_float() => return Ok(None),
            Some(constants) if matches!(op, Op::Reshape(_)) => constants,
            Some(constants) if constants.iter().map(Tensor::ty).chain(types).all(|ty| ty.len() <= SMALL) => {
                constants
            }
            _ => return Ok(None),
        };
        op.primitive().reference(&constants, types).map(Some)
    }

    fn touches_strings(&self, inputs: &[Value<'_>], outputs: &[TensorType]) -> bool {
        let dtypes = inputs.iter().map(|input| input.dtype());
        dtypes.chain(outputs.iter().map(|ty| ty.dtype)).any(|dtype| dtype == DType::String)
    }

    fn push(&self, op: Op, inputs: Vec<ValueId>, types: Vec<TensorType>) -> Result<Vec<ValueId>> {
        let State { program, origin, .. } = &mut *self.state.borrow_mut();
        ensure!(
            program.instructions.len() < MAX_INSTRUCTIONS,
            Unsupported, "the model needs more than {MAX_INSTRUCTIONS} steps for one run";
            "give it a shorter input, or check that its loops end"
        );
        if program.instructions.len().is_power_of_two() {
            admit(program.instructions.len() * BYTES_PER_INSTRUCTION)?;
        }
        let fixed = inputs.iter().all(|&id| program.values[id].fixed);
        let (source, first) = (Source::Result(program.instructions.len()), program.values.len());
        program.values.extend(types.into_iter().map(|ty| ValueInfo { ty, source: source.clone(), fixed }));
        let outputs: Vec<_> = (first..program.values.len()).collect();
        program.instructions.push(Instruction {
            op,
            inputs,
            outputs: outputs.clone(),
            origin: origin.clone(),
        });
        Ok(outputs)
    }

    pub(crate) fn leaf(&self, recipe: Option<Recipe>, ty: TensorType, source: Source) -> Value<'_> {
        let State { program, made, .. } = &mut *self.state.borrow_mut();
        let add = || {
            program.values.push(ValueInfo { ty, fixed: matches!(source, Source::Constant(_)), source });
            vec![program.values.len() - 1]
        };
        self.value(match recipe {
            Some(recipe) => made.entry(recipe).or_insert_with(add)[0],
            None => add()[0],
        })
    }
}
