//! Users' own kernels: their results and gradients, the gate, and what happens where they cannot run.

use singlet::{CustomKernel, DType, Error, Fallback, Feature, Result, Tensor, Variable};
use singlet_tests::{assert_near, device, options, sample, skips_cpu};

const PRODUCT: &str = "@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(32)
fn multiply(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] += a[id.x] * b[id.x]; }
}";

fn product(requires: &[Feature]) -> CustomKernel {
    CustomKernel::new("product", PRODUCT, requires).unwrap().on_cpu(|inputs| inputs[0].mul(&inputs[1]))
}

fn apply(kernel: &CustomKernel, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    kernel.apply(&[a, b], a.shape(), DType::F32, None)
}

fn refusal<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    outcome.unwrap_err().to_string()
}

#[test]
fn a_kernel_takes_views_and_passes_gradients_on_through_another() -> Result<()> {
    let device = options().fallback(Fallback::Deny).open()?;
    let inner = product(&[]);
    let kernel = product(&[])
        .backward(move |g, inputs, _| Ok(vec![Some(apply(&inner, g, &inputs[1])?), Some(g.mul(&inputs[0])?)]));
    let [a, b] = [(1, [7, 12]), (2, [9, 7])].map(|(seed, shape)| Variable::new(sample(&shape, seed, &device)));
    let outcomes = |multiply: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>| {
        let y = multiply(&a.value().narrow(1, 2, 9)?, &b.value().transpose(0, 1)?.mul(2.0)?)?;
        let gradients = y.square()?.sum(.., false)?.backward()?;
        Ok::<_, Error>([y, gradients.get(&a).unwrap(), gradients.get(&b).unwrap()])
    };
    // The second time, the result gets a buffer that has been used.
    for _ in 0..2 {
        for (own, plain) in outcomes(&|a, b| apply(&kernel, a, b))?.iter().zip(outcomes(&|a, b| a.mul(b))?) {
            assert_near(own, &plain, 1e-6, "a user's kernel");
        }
    }
    let x = sample(&[5], 3, &device);
    let (y, times) = device.time_kernels(|| apply(&kernel, &x, &x))?;
    assert_near(&y?, &x.square()?, 1e-6, "one tensor as both inputs");
    assert!(device.is_cpu() || times.iter().any(|time| (time.family, time.variant) == ("custom", "product")));
    Ok(())
}

#[test]
fn the_gate_refuses_wide_types_and_names_the_line() {
    let with = |statement: &str| PRODUCT.replace("y[id.x] +=", &format!("{statement}\n y[id.x] +="));
    let new = |text: String| refusal(CustomKernel::new("wrong", text, &[]));
    for statement in ["y[0] = f32(f64(a[0]) * 0.1);", "y[0] = f32(u64(a[0]));", "y[0] = nothing;", "y[0] = 1u;"] {
        let message = new(with(statement));
        assert!(message.starts_with("`wrong`") && message.contains(":6:") && message.contains(statement), "{message}");
    }
    assert!(new(format!("enable wgpu_f64; {}", with("y[0] = f32(f64(a[0]));"))).contains("64"));
    assert!(new(with("y[0] = subgroupAdd(a[0]);")).contains("SUBGROUP"));
    assert!(new(PRODUCT.replace("@group(0) @binding(1)", "@group(1) @binding(1)")).contains("line 2: a binding"));
    assert!(new(String::new()).contains("one entry point"));

    let x = sample(&[4], 1, &device());
    assert!(refusal(apply(&product(&[Feature::F64]), &x, &x)).contains("only a call with an f64 tensor"));
}

#[test]
fn a_call_that_does_not_fit_the_shader_is_refused() -> Result<()> {
    let (kernel, x) = (product(&[]), sample(&[4], 1, &device()));
    assert!(refusal(apply(&kernel, &x, &x.cast(DType::F16))).contains("line 2: binding 1 holds f16"));
    assert!(refusal(kernel.apply(&[&x], &[4], DType::F32, None)).contains("line 2: binding 1 is the result"));
    assert!(refusal(kernel.apply(&[&x, &x, &x], &[4], DType::F32, None)).contains("line 3: binding 2 is an input"));
    assert!(refusal(kernel.apply(&[], &[4], DType::F32, None)).contains("needs an input"));
    let empty = x.narrow(0, 0, 0)?;
    assert!(refusal(apply(&kernel, &x, &empty)).contains("empty input"));
    assert_eq!(apply(&kernel, &empty, &empty)?.shape(), [0]);

    let backward =
        |kernel: CustomKernel| apply(&kernel, &Variable::new(x.clone()).value(), &x)?.sum(.., false)?.backward();
    assert!(refusal(backward(kernel.clone())).contains("no `backward`"));
    assert!(refusal(backward(kernel.clone().backward(|_, _, _| Ok(vec![None])))).contains("gave 1 gradients"));
    let short = kernel.backward(|g, _, _| Ok(vec![Some(g.narrow(0, 0, 3)?), None]));
    assert!(refusal(backward(short)).contains("gave Tensor(f32[3]"));
    Ok(())
}

#[test]
fn a_kernel_that_the_device_cannot_run_falls_back_by_the_policy() -> Result<()> {
    if skips_cpu("the fallback of a user's kernel") {
        return Ok(());
    }
    let run = |kernel: &CustomKernel, policy: Fallback| {
        let device = options().disable(Feature::Subgroups).fallback(policy).open()?;
        let x = Tensor::from_slice(&[2.0_f32, -3.0], &[2], &device)?;
        Ok((apply(kernel, &x, &x)?.to_vec::<f32>()?, device.report().fallbacks))
    };
    let kernel = product(&[Feature::Subgroups]);
    let (values, fallbacks) = run(&kernel, Fallback::Allow)?;
    assert_eq!((&values[..], fallbacks[0].op, fallbacks[0].bytes), (&[4.0, 9.0][..], "product", 24));
    assert!(matches!(run(&kernel, Fallback::Deny), Err(Error::FallbackDenied { op: "product", .. })));
    let only_wgsl = CustomKernel::new("product", PRODUCT, &[Feature::Subgroups])?;
    assert!(refusal(run(&only_wgsl, Fallback::Allow)).contains("feature `subgroups`, and it has no `on_cpu`"));
    let wrong = kernel.on_cpu(|inputs| inputs[0].sum(.., false));
    assert!(refusal(run(&wrong, Fallback::Allow)).contains("gave f32[], not f32[2]"));

    let x = sample(&[4], 1, &device());
    let bare = CustomKernel::new("product", PRODUCT, &[])?;
    assert!(refusal(bare.apply(&[&x, &x], &[4], DType::F32, Some([u32::MAX, 1, 1]))).contains("workgroups along"));
    Ok(())
}
