//! Einstein summation, as views, sums and matrix products, whose gradients it has.

mod equation;

use singlet_ir::Dims;

use self::equation::Equation;
use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// Multiplies the operands, and sums over every axis whose letter is not after `->`, as `torch.einsum` does.
    ///
    /// A letter that repeats within an operand takes its diagonal. `...` stands for any other axes, and axes of size 1
    /// broadcast. Without `->`, the result has the axes of `...` and then the letters that occur once, in alphabetical
    /// order with capitals first. Under [`autocast`](crate::autocast()) it runs in the half type, as `matmul` does.
    ///
    /// Operands are multiplied two at a time, and the pair with the smallest result goes first.
    ///
    /// ```
    /// use singlet::{Device, Tensor};
    ///
    /// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2], &Device::cpu())?;
    /// assert_eq!(Tensor::einsum("ij,kj->ik", &[&x, &x])?.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
    /// assert_eq!(Tensor::einsum("ii", &[&x])?.item::<f32>()?, 5.0);
    /// # Ok::<(), singlet::Error>(())
    /// ```
    pub fn einsum(equation: &str, operands: &[impl AsRef<Tensor>]) -> Result<Tensor> {
        einsum(equation, &operands.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }
}

fn einsum(text: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let _origin = Origin::forward("einsum");
    let refuse = |reason: String| Tensor::refuse("einsum", operands, format!("in {text:?}, {reason}"));
    let shapes: Vec<&[usize]> = operands.iter().map(|operand| operand.shape()).collect();
    let equation = Equation::parse(text, &shapes).map_err(refuse)?;
    Tensor::require_same_device("einsum", operands)?;
    let shape = equation.shape(&equation.output);
    Tensor::checked_len("einsum", &shape)?;
    let dtype = Policy::Half.apply(operands.iter().map(|operand| operand.dtype()).fold(DType::Bool, DType::promote));
    if dtype == DType::Bool && equation.inputs.iter().flatten().any(|label| !equation.output.contains(label)) {
        return Err(refuse("a sum needs numbers, not truth values".into()));
    }

    let mut terms = Vec::new();
    for (operand, labels) in operands.iter().zip(&equation.inputs) {
        terms.push(Term::new(&operand.cast(dtype), labels)?);
    }
    for at in 0..terms.len() {
        let kept = Uses::count(&terms, &equation).kept_from(&[&terms[at]]);
        terms[at] = terms[at].summed_to(&kept, dtype);
    }
    while let Some((first, second, kept)) = cheapest_pair(&terms, &equation) {
        Tensor::checked_len("einsum", &equation.shape(&kept))?;
        let other = terms.remove(second);
        terms[first] = terms[first].contract(&other, &kept, &equation)?;
    }
    Ok(terms[0].aligned_to(&equation.output))
}

/// The two terms to multiply next, and the labels of their product. `None` if only one term is left.
///
/// The search is greedy. An outer product comes last, since it sums nothing away and makes every later product larger.
fn cheapest_pair(terms: &[Term], equation: &Equation) -> Option<(usize, usize, Dims)> {
    let uses = Uses::count(terms, equation);
    let len = |labels: &[usize]| equation.shape(labels).into_iter().fold(1, usize::saturating_mul);
    let pairs = (0..terms.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    let choices = pairs.map(|(first, second)| (first, second, uses.kept_from(&[&terms[first], &terms[second]])));
    choices.min_by_key(|(first, second, kept)| {
        let (left, right) = (&terms[*first].labels, &terms[*second].labels);
        let is_outer = !left.iter().any(|label| right.contains(label));
        let multiplications = len(kept).saturating_mul(len(&select(left, |label| !kept.contains(label))));
        (is_outer, len(kept), multiplications)
    })
}

/// By label, how many terms have it. The output counts as one.
struct Uses(Vec<usize>);

impl Uses {
    fn count(terms: &[Term], equation: &Equation) -> Self {
        let mut uses = vec![0; equation.sizes.len()];
        for &label in terms.iter().flat_map(|term| &term.labels).chain(&equation.output) {
            uses[label] += 1;
        }
        Self(uses)
    }

    /// The labels of `terms` that another term or the output has too, so that they cannot be summed over yet.
    fn kept_from(&self, terms: &[&Term]) -> Dims {
        let mut kept = Dims::new();
        for label in terms.iter().flat_map(|term| &term.labels) {
            let own_uses = terms.iter().filter(|term| term.labels.contains(label)).count();
            if self.0[*label] > own_uses && !kept.contains(label) {
                kept.push(*label);
            }
        }
        kept
    }
}

/// An operand or a partial product. Each axis has a label of its own, and none has size 1.
struct Term {
    tensor: Tensor,
    labels: Dims,
}

impl Term {
    /// Drops the axes of size 1, which is all that broadcasting takes, and takes the diagonal where a label repeats.
    fn new(operand: &Tensor, labels: &[usize]) -> Result<Self> {
        let mut tensor = operand.squeeze(..)?;
        let sized = labels.iter().zip(operand.shape());
        let mut labels: Dims = sized.filter(|&(_, &size)| size != 1).map(|(&label, _)| label).collect();
        while let Some((first, second)) = first_repeat(&labels) {
            // Side by side and merged, two axes of size n have their diagonal at every (n + 1)th element.
            let mut order: Dims = (0..labels.len()).filter(|&axis| axis != second).collect();
            order.insert(first, second);
            let (axis, size) = (first as isize, tensor.shape()[first]);
            tensor = tensor.permuted(order).flatten(axis, axis + 1)?.slice(axis, None, None, size + 1)?;
            labels.remove(second);
        }
        Ok(Self { tensor, labels })
    }

    /// Sums over the labels that are not `kept`, and rounds to `dtype`.
    fn summed_to(&self, kept: &[usize], dtype: DType) -> Self {
        let axes: Dims = (0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis])).collect();
        let tensor = if axes.is_empty() { self.tensor.clone() } else { self.tensor.total(&axes).without_axes(&axes) };
        Self { tensor: tensor.cast(dtype), labels: select(&self.labels, |label| kept.contains(label)) }
    }

    /// The tensor with an axis for each of `labels`, which include its own. The others have size 1.
    fn aligned_to(&self, labels: &[usize]) -> Tensor {
        let axis_of = |label: &usize| self.labels.iter().position(|own| own == label);
        let shape: Dims =
            labels.iter().map(|label| axis_of(label).map_or(1, |axis| self.tensor.shape()[axis])).collect();
        self.tensor.permuted(labels.iter().filter_map(axis_of).collect()).reshaped(&shape)
    }

    /// The product of the two, summed over the labels that are not `kept`. Both terms have those.
    fn contract(&self, other: &Self, kept: &[usize], equation: &Equation) -> Result<Self> {
        let batch = select(&self.labels, |label| other.labels.contains(label) && kept.contains(label));
        let rows = select(&self.labels, |label| !other.labels.contains(label));
        let columns = select(&other.labels, |label| !self.labels.contains(label));
        let inner = select(&self.labels, |label| !kept.contains(label));

        if inner.is_empty() {
            let tensor = self.aligned_to(kept).mul(other.aligned_to(kept))?;
            return Ok(Self { tensor, labels: kept.into() });
        }
        if rows.is_empty() && columns.is_empty() {
            // As 1 x 1 matrices, dot products would leave a tile of the matmul kernel all but empty.
            let tensor = self.tensor.widened().mul(other.aligned_to(&self.labels).widened())?;
            return Ok(Self { tensor, labels: self.labels.clone() }.summed_to(kept, self.tensor.dtype()));
        }
        let matrices = |term: &Self, rows: &[usize], columns: &[usize]| {
            let mut shape = equation.shape(&batch);
            shape.extend([rows, columns].map(|labels| equation.shape(labels).iter().product::<usize>()));
            term.aligned_to(&[&batch, rows, columns].concat()).reshaped(&shape)
        };
        let product = matrices(self, &rows, &inner).matmul(&matrices(other, &inner, &columns))?;
        let labels: Dims = [batch, rows, columns].into_iter().flatten().collect();
        Ok(Self { tensor: product.reshaped(&equation.shape(&labels)), labels })
    }
}

/// The first two axes that have the same label.
fn first_repeat(labels: &[usize]) -> Option<(usize, usize)> {
    (0..labels.len()).find_map(|second| Some((labels[..second].iter().position(|&one| one == labels[second])?, second)))
}

fn select(labels: &[usize], keeps: impl Fn(&usize) -> bool) -> Dims {
    labels.iter().copied().filter(keeps).collect()
}
