//! Each function of one element, on its own.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use pulp::Arch;
use singlet_ir::{Arithmetic, DType, Pointwise};
use singlet_plan::Family;

use super::reference::{Case, round};
use crate::{halves, math, pointwise};

const INFINITY: f64 = f64::INFINITY;
const EDGES: [f64; 19] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.3,
    -2.5,
    2.0,
    3.0,
    7.0,
    1e-6,
    -1e-20,
    200.0,
    -200.0,
    65520.0,
    1e30,
    -1e30,
    INFINITY,
    -INFINITY,
    f64::NAN,
];

/// Four ulps of the arithmetic type, which in a half type can tip the rounding by one of its own.
fn tolerance(op: Pointwise, dtype: DType) -> f64 {
    match dtype {
        _ if !op.is_transcendental() && op != Pointwise::Rsqrt => 0.0,
        DType::F16 => f16::EPSILON.into(),
        DType::BF16 => bf16::EPSILON.into(),
        DType::F32 => 4.0 * f64::from(f32::EPSILON),
        _ => 4.0 * f64::EPSILON,
    }
}

#[test]
fn every_op_is_right_on_every_pair_of_edge_values() {
    for &dtype in DType::ALL {
        let is_defined = |op: &&Pointwise| if dtype.is_float() { **op != Pointwise::Random } else { !op.needs_float() };
        for &op in Pointwise::ALL.iter().filter(is_defined) {
            let mut case = Case::new(Family::Map, &[2, EDGES.len(), EDGES.len()]);
            let mut arguments = Vec::new();
            for strides in [[1, 0, 0], [0, 1, 0], [0, 0, 1]][3 - op.arity()..].iter() {
                let dtype = if op == Pointwise::Select && arguments.is_empty() { DType::Bool } else { dtype };
                let operand = case.operand(dtype, strides);
                let values = EDGES.iter().skip(usize::from(strides[0] == 1));
                case.elements(operand)
                    .iter_mut()
                    .zip(values)
                    .for_each(|(element, &edge)| *element = round(edge, dtype));
                arguments.push(case.load(operand));
            }
            let result = case.map(op, &arguments);
            case.output(&[361, 19, 1], result);
            case.check(tolerance(op, dtype));
        }
    }
}

#[test]
fn every_cast_is_right_on_edge_values() {
    for &from in DType::ALL {
        let mut case = Case::new(Family::Map, &[EDGES.len()]);
        let operand = case.operand(from, &[1]);
        case.elements(operand).copy_from_slice(&EDGES.map(|edge| round(edge, from)));
        let value = case.load(operand);
        for &to in DType::ALL {
            // Widened again, so that the rounding is seen in the register and not only in the store.
            let cast = case.cast(value, to);
            let widened = case.cast(cast, DType::F64);
            case.output(&[1], cast);
            case.output(&[1], widened);
        }
        case.check(0.0);
    }
}

#[test]
fn f32_functions_are_within_three_ulps_on_every_instruction_set() {
    type Exact = fn(f64) -> f64;
    let functions: [(Pointwise, Exact); 7] = [
        (Pointwise::Exp, f64::exp),
        (Pointwise::Expm1, f64::exp_m1),
        (Pointwise::Log, f64::ln),
        (Pointwise::Log1p, f64::ln_1p),
        (Pointwise::Tanh, f64::tanh),
        (Pointwise::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Pointwise::Erf, libm::erf),
    ];
    let around = |x: f32| x.to_bits() - 64..x.to_bits() + 64;
    let seams =
        [-87.336_54, 88.722_83, 0.875, 1.0, -1.0, 20.0, f32::MIN_POSITIVE, f32::MAX].into_iter().flat_map(around);
    let inputs: Vec<f32> = (0..=u32::MAX).step_by(8191).chain(seams).map(f32::from_bits).collect();
    let mut results = inputs.clone();
    for (arch, (op, exact)) in [Arch::Scalar, Arch::new()].into_iter().flat_map(|arch| functions.map(|f| (arch, f))) {
        pointwise::of(op, Arithmetic::F32).unwrap()(
            arch,
            cast_slice_mut(&mut results),
            &[cast_slice(&inputs), &[], &[]],
        );
        for (&x, &got) in inputs.iter().zip(&results) {
            let want = exact(x.into());
            let nearest = want as f32;
            let ulp = f64::from(nearest.abs().next_up() - nearest.abs());
            let is_flushed = matches!(op, Pointwise::Exp | Pointwise::Sigmoid) && nearest.is_subnormal() && got == 0.0;
            let is_close = got == nearest || (f64::from(got) - want).abs() <= 3.0 * ulp;
            assert!(
                is_close || is_flushed || (got.is_nan() && want.is_nan()),
                "{op:?}({x:e}) is {got:e}, not {want:e}"
            );
        }
    }
}

#[test]
fn halves_convert_as_ieee_says() {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    for bits in 0..=u16::MAX {
        let (narrow, brain) = (f16::from_bits(bits).to_f32(), bf16::from_bits(bits).to_f32());
        assert!(same(halves::f16_to_f32(bits), narrow) && same(halves::bf16_to_f32(bits), brain), "{bits:#x}");

        // Each value, the ties above it, and their neighbours.
        let tie = narrow.midpoint(f16::from_bits(bits.wrapping_add(1)).to_f32());
        let centres = [narrow, brain, tie, f32::from_bits(brain.to_bits() | 0x8000), 65520.0];
        for x in
            centres.iter().flat_map(|x| [-1, 0, 1].map(|step| f32::from_bits(x.to_bits().wrapping_add_signed(step))))
        {
            assert!(same(f16::from_bits(halves::f32_to_f16(x)).to_f32(), f16::from_f32(x).to_f32()), "{x:e}");
            assert!(same(bf16::from_bits(halves::f32_to_bf16(x)).to_f32(), bf16::from_f32(x).to_f32()), "{x:e}");
        }
    }
}

#[test]
fn threefry_gives_the_known_answers_of_random123() {
    assert_eq!(math::threefry([0; 2], [0; 2]), 0x9d1c_5ec6);
    assert_eq!(math::threefry([u32::MAX; 2], [u32::MAX; 2]), 0xfd36_d048);
    assert_eq!(math::threefry([0x243f_6a88, 0x85a3_08d3], [0x1319_8a2e, 0x0370_7344]), 0xba3e_4725);
}
