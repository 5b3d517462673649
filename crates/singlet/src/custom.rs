//! Users' own WGSL kernels.

use std::fmt;
use std::sync::Arc;

use singlet_gpu::{CustomShader, Gpu};
use singlet_plan::{Prepared, Unsupported};

use crate::function::Backward;
use crate::origin::Origin;
use crate::{DType, Device, Feature, Result, Tensor, autocast, no_grad};

type OnCpu = dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync;

/// An op that a compute shader of your own computes. Clones are the same kernel.
///
/// The shader has one entry point. Its inputs are the bindings from 0 on of group 0, and its result is the next. Each is
/// a row-major array that is bound whole, so `arrayLength` gives its size, though an odd number of f16 or bf16 is
/// followed by one that is undefined. The result starts as zeros.
///
/// ```
/// use singlet::{CustomKernel, Device, Tensor, Variable};
///
/// let source = "
///     @group(0) @binding(0) var<storage, read> x: array<f32>;
///     @group(0) @binding(1) var<storage, read_write> y: array<f32>;
///
///     @compute @workgroup_size(64)
///     fn main(@builtin(global_invocation_id) id: vec3u) {
///         if id.x < arrayLength(&y) { y[id.x] = x[id.x] * abs(x[id.x]); }
///     }";
/// let signed_square = CustomKernel::new("signed_square", source, &[])?
///     .backward(|gradient, inputs, _| Ok(vec![Some(gradient.mul(inputs[0].abs()?)?.mul(2.0)?)]))
///     .on_cpu(|inputs| inputs[0].mul(inputs[0].abs()?));
///
/// let x = Variable::new(Tensor::from_slice(&[-3.0_f32, 2.0], &[2], &Device::best()?)?);
/// let y = signed_square.apply(&[&x.value()], &[2], singlet::DType::F32, None)?;
/// assert_eq!(y.to_vec::<f32>()?, [-9.0, 4.0]);
/// # Ok::<(), singlet::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct CustomKernel {
    shader: Arc<CustomShader>,
    on_cpu: Option<Arc<OnCpu>>,
    backward: Option<Arc<Backward>>,
}

impl CustomKernel {
    /// Checks `wgsl` as for an adapter that has the features it `requires` and no others. An error points at its line.
    ///
    /// 64-bit integers are never allowed. f64 must be required, and then every call needs an f64 tensor.
    pub fn new(name: &'static str, wgsl: impl Into<String>, requires: &[Feature]) -> Result<Self> {
        let shader = CustomShader::new(name, wgsl.into(), requires).map_err(|why| Tensor::refuse(name, &[], why))?;
        Ok(Self { shader: Arc::new(shader), on_cpu: None, backward: None })
    }

    /// Gives the backward pass. `rule` gets the result's gradient, the inputs and the result, and returns a gradient of
    /// each input's shape, or `None` where it is zero. Without a rule, a backward pass through the kernel is an error.
    ///
    /// There is a second derivative if the rule is made of ops, and of kernels that have rules themselves.
    pub fn backward(
        self,
        rule: impl Fn(&Tensor, &[Tensor], &Tensor) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Self {
        Self { backward: Some(Arc::new(rule)), ..self }
    }

    /// Gives a version for the CPU, which gets the inputs there. It is also the counted [fallback](crate::Fallback) on a
    /// GPU that lacks a required feature, or whose limits a call exceeds. Without it, either is an error.
    pub fn on_cpu(self, compute: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static) -> Self {
        Self { on_cpu: Some(Arc::new(compute)), ..self }
    }

    /// Runs the kernel on one or more `inputs`, for a result of this shape and dtype. With no `workgroups`, as many are
    /// dispatched along x as give each element of the result an invocation; most adapters allow 65,535.
    ///
    /// The inputs are computed now, so the kernel fuses with nothing. The call does not wait for a GPU.
    pub fn apply(
        &self,
        inputs: &[&Tensor],
        shape: &[usize],
        dtype: DType,
        workgroups: Option<[u32; 3]>,
    ) -> Result<Tensor> {
        let name = self.shader.name();
        let _origin = Origin::forward(name);
        let refuse = |reason: String| Tensor::refuse(name, inputs, reason);
        let device =
            inputs.first().ok_or_else(|| refuse("it needs an input, whose device it runs on".into()))?.device();
        Tensor::require_same_device(name, inputs)?;
        let len = Tensor::checked_len(name, shape)?;
        let dtypes: Vec<DType> = inputs.iter().map(|input| input.dtype()).chain([dtype]).collect();
        self.shader.accepts(&dtypes).map_err(refuse)?;
        if len > 0 && inputs.iter().any(|input| input.is_empty()) {
            return Err(refuse("an empty input cannot be bound".into()));
        }

        let result = match device.gpu() {
            _ if len == 0 => Tensor::zeros(shape, dtype, device)?,
            None => self.compute_on(device, inputs, shape, dtype, "the device is the CPU")?,
            Some(gpu) => match self.prepare(gpu, inputs, (dtype, len), workgroups)? {
                Ok(kernel) => {
                    let nodes: Vec<_> = inputs.iter().map(|input| input.row_major_node()).collect();
                    Tensor::of_node(
                        device.executor().launch_custom(&kernel, &nodes, dtype, len)?,
                        shape,
                        device,
                        inputs,
                    )
                }
                Err(reason) => self.fall_back(inputs, shape, Unsupported { op: name, dtype, reason })?,
            },
        };
        device.nan_tracer().map_or(Ok(()), |nan_tracer| nan_tracer.inspect(Some(name), &result, inputs))?;
        Ok(self.tracked(result, inputs))
    }

    fn prepare(
        &self,
        gpu: &Gpu,
        inputs: &[&Tensor],
        result: (DType, usize),
        workgroups: Option<[u32; 3]>,
    ) -> Result<Result<Prepared, String>> {
        let arrays: Vec<_> = inputs.iter().map(|input| (input.dtype(), input.len())).chain([result]).collect();
        gpu.prepare_custom(&self.shader, &arrays, workgroups.unwrap_or_else(|| self.shader.workgroups_for(result.1)))
    }

    fn fall_back(&self, inputs: &[&Tensor], shape: &[usize], unsupported: Unsupported) -> Result<Tensor> {
        let device = inputs[0].device();
        if self.on_cpu.is_some() {
            device.executor().admit_fallback(&unsupported)?;
        }
        let result = self.compute_on(&Device::cpu(), inputs, shape, unsupported.dtype, &unsupported.reason)?;
        let bytes = inputs.iter().chain([&&result]).map(|tensor| tensor.len() * tensor.dtype().bytes()).sum();
        device.executor().count_fallback(&unsupported, bytes);
        result.to_device(device)
    }

    /// The result of the version for the CPU, which is needed for this `reason`.
    fn compute_on(
        &self,
        cpu: &Device,
        inputs: &[&Tensor],
        shape: &[usize],
        dtype: DType,
        reason: &str,
    ) -> Result<Tensor> {
        let refuse = |reason: String| Tensor::refuse(self.shader.name(), inputs, reason);
        let compute =
            self.on_cpu.as_ref().ok_or_else(|| refuse(format!("{reason}, and it has no `on_cpu` version")))?;
        let inputs = inputs.iter().map(|input| input.detach().to_device(cpu)).collect::<Result<Vec<_>>>()?;
        // The shader knows nothing of autocast.
        let result = no_grad(|| autocast(DType::F32, || compute(&inputs)))?;
        if (result.shape(), result.dtype()) != (shape, dtype) {
            let (given, wanted) = (format!("{}{:?}", result.dtype(), result.shape()), format!("{dtype}{shape:?}"));
            return Err(refuse(format!("its version for the CPU gave {given}, not {wanted}")));
        }
        result.detach().to_device(cpu)
    }

    fn tracked(&self, result: Tensor, inputs: &[&Tensor]) -> Tensor {
        let (name, rule) = (self.shader.name(), self.backward.clone());
        result.with_custom_gradient(name, inputs, move |gradient, inputs, result| match &rule {
            Some(rule) => rule(gradient, inputs, result),
            None => Err(Tensor::refuse(name, &Vec::from_iter(inputs), "it has no `backward`; give it one, or detach")),
        })
    }
}

impl fmt::Debug for CustomKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomKernel").field(&self.shader.name()).finish()
    }
}
