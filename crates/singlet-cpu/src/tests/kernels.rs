//! Each family, over layouts and sizes that reach every way of cutting it up.

use singlet_ir::DType::{self, BF16, Bool, F16, F32, F64, I32};
use singlet_ir::Pointwise::{Add, Div, Exp, Lt, Mul, Neg, Random, Select, Sub, Tanh};
use singlet_ir::{Layout, Reduction, Strides};
use singlet_plan::{Backend, Family, Indexed, Instruction};

use super::reference::{Case, round};
use crate::Cpu;
use crate::tiling::{Direction, Tiling};

/// Dense strides with the axes in `order`, the slowest first. The other axes are broadcast.
fn laid_out(shape: &[usize], order: &[usize]) -> Strides {
    let dense = Layout::contiguous(&order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>());
    (0..shape.len()).map(|axis| order.iter().position(|&own| own == axis).map_or(0, |at| dense.strides[at])).collect()
}

fn scaled(strides: Strides, factor: isize) -> Strides {
    strides.iter().map(|stride| stride * factor).collect()
}

#[test]
fn maps_follow_any_strides() {
    for shape in [[1, 1, 1], [3, 5, 7], [9, 13, 11], [2, 1, 1500], [70, 37, 3], [2, 90, 130]] {
        for (dtype, order) in [
            (F32, [0, 1, 2]),
            (F32, [2, 0, 1]),
            (F16, [0, 1, 2]),
            (BF16, [1, 2, 0]),
            (F64, [0, 2, 1]),
            (I32, [0, 1, 2]),
        ] {
            let mut case = Case::new(Family::Map, &shape);
            let mut sum = case.scalar(dtype, 3.0);
            for (order, factor) in
                [(&[0, 1, 2][..], 1), (&[2, 1, 0], 1), (&[0, 2, 1], -2), (&[2], 1), (&[1], -1), (&[], 1)]
            {
                let term = case.input(dtype, &scaled(laid_out(&shape, order), factor));
                sum = case.map(Sub, &[term, sum]);
            }
            let overlapping = case.input(dtype, &[1, 2, 1]);
            let product = case.map(Mul, &[sum, overlapping]);
            case.output(&laid_out(&shape, &order), product);
            case.output(&scaled(laid_out(&shape, &[0, 1, 2]), -3), sum);
            case.check(0.0);
        }
    }
}

#[test]
fn a_dropout_mask_is_made_from_addresses_and_scalars() {
    let mut case = Case::new(Family::Map, &[50, 30]);
    let positions = case.view(None, &[1, 50], 7);
    let arguments = [case.load(positions), case.scalar(I32, -12345.0), case.scalar(I32, 678.0)];
    let bits = case.map(Random, &arguments);
    let (threshold, zero, x) = (case.scalar(I32, 1e9), case.scalar(F32, 0.0), case.input(F32, &[30, 1]));
    let keep = case.map(Lt, &[bits, threshold]);
    let kept = case.map(Select, &[keep, x, zero]);
    [keep, kept, zero].into_iter().for_each(|value| case.output(&[30, 1], value));
    case.check(0.0);
}

#[test]
fn stores_in_place_come_after_every_load() {
    let mut case = Case::new(Family::Map, &[3000]);
    let (first, second) = (case.operand(F32, &[1]), case.operand(F32, &[1]));
    let (a, b) = (case.load(first), case.load(second));
    case.store(first, b);
    case.store(second, a);
    case.check(0.0);
}

/// Shapes of two outer and two inner axes, each with the order of its axes in memory.
const ROWS: &[([usize; 4], [usize; 4])] = &[
    ([1, 1, 1, 1], [0, 1, 2, 3]),
    ([7, 41, 1, 9], [0, 1, 2, 3]),
    ([1, 70, 1, 30], [0, 1, 2, 3]),
    ([1, 40, 1, 64], [0, 1, 2, 3]),
    ([1, 3, 1, 2500], [0, 1, 2, 3]),
    ([1, 2, 1, 9001], [0, 1, 2, 3]),
    ([1, 5, 100, 49], [0, 2, 1, 3]),
    ([1, 50, 10, 49], [0, 2, 3, 1]),
    ([1, 24, 30, 49], [0, 2, 3, 1]),
    ([1, 70, 25, 49], [0, 2, 3, 1]),
    ([1, 600, 1, 21], [0, 2, 3, 1]),
    ([9, 100, 1, 3], [0, 2, 3, 1]),
    ([1, 2000, 1, 2], [0, 1, 2, 3]),
];

fn outer_order(order: [usize; 4]) -> Vec<usize> {
    order.into_iter().filter(|&axis| axis < 2).collect()
}

#[test]
fn rows_reduce_in_every_direction_and_dtype() {
    let mut tilings = Vec::new();
    for &(shape, order) in ROWS {
        for dtype in [F32, BF16, F64, I32, Bool] {
            let mut case = Case::new(Family::Rows { axes: 2 }, &shape);
            let operand = case.operand(dtype, &laid_out(&shape, &order));
            *case.elements(operand).last_mut().unwrap() = round(f64::NAN, dtype);
            let (x, constant) = (case.load(operand), case.input(dtype, &laid_out(&shape, &[1])));
            let one = case.scalar(dtype, 1.0);
            for (reduction, value) in [
                (Reduction::Sum, x),
                (Reduction::Max, x),
                (Reduction::Min, x),
                (Reduction::Sum, constant),
                (Reduction::Sum, one),
            ] {
                let reduced = case.reduce(reduction, value);
                case.output(&laid_out(&shape, &[0, 1]), reduced);
            }
            case.check(0.0);
            let tiling = Tiling::new(&case.kernel);
            tilings.push((tiling.direction, tiling.holds_whole_rows(), tiling.tiles_are_ranges()));
        }
    }
    for whole_rows in [false, true] {
        assert!(tilings.contains(&(Direction::Along, whole_rows, true)));
        assert!(tilings.contains(&(Direction::Across, whole_rows, false)));
    }
    assert!(tilings.contains(&(Direction::Across, false, true)));
}

/// A softmax of `x + bias` in place, which also stores each row's sum.
fn softmax(shape: [usize; 4], order: [usize; 4], dtype: DType) -> Case {
    let mut case = Case::new(Family::Rows { axes: 2 }, &shape);
    let operand = case.operand(dtype, &laid_out(&shape, &order));
    let (x, bias) = (case.load(operand), case.input(dtype, &laid_out(&shape, &[3])));
    let biased = case.map(Add, &[x, bias]);
    let peak = case.reduce(Reduction::Max, biased);
    let shifted = case.map(Sub, &[biased, peak]);
    let weights = case.map(Exp, &[shifted]);
    let total = case.reduce(Reduction::Sum, weights);
    let (shares, negated) = (case.map(Div, &[weights, total]), case.map(Neg, &[total]));
    case.store(operand, shares);
    case.output(&laid_out(&shape, &outer_order(order)), negated);
    case
}

#[test]
fn rows_take_several_passes_in_place() {
    for &(shape, order) in ROWS {
        softmax(shape, order, F32).check(1e-6);
        softmax(shape, order, F64).check(1e-13);
    }
}

#[test]
fn long_sums_stay_accurate() {
    for (rows, strides) in [(1, [0, 1]), (16, [1, 16])] {
        let mut case = Case::new(Family::Rows { axes: 1 }, &[rows, 65_536]);
        let operand = case.operand(F32, &strides);
        case.elements(operand).fill(0.1_f32.into());
        let x = case.load(operand);
        let sum = case.reduce(Reduction::Sum, x);
        case.output(&[1, 0], sum);
        // One running f32 total would be off by 6e-4.
        case.check(1e-6);
    }
}

/// The factors are operands 0 and 1, and the product is value 0.
fn product(shape: [usize; 4], dtype: DType, lhs: &[isize], rhs: &[isize]) -> Case {
    let mut case = Case::new(Family::Matmul { lhs: 0, rhs: 1, axes: singlet_ir::MatrixAxes::PLAIN }, &shape);
    case.operand(dtype, lhs);
    case.operand(dtype, rhs);
    case.value(dtype, Instruction::Product(1));
    case
}

#[test]
fn products_follow_any_strides() {
    for shape in [
        [1, 1, 1, 1],
        [3, 5, 7, 2],
        [70, 3, 3, 3],
        [300, 2, 3, 4],
        [2, 1, 33, 19],
        [2, 33, 1, 19],
        [1, 1, 1, 70],
        [2, 9, 8, 1],
        [2, 19, 70, 13],
        [2, 3, 20, 17],
        [2, 20, 3, 17],
    ] {
        let laid_out = |order: &[usize]| laid_out(&shape, order);
        let layouts = [
            [laid_out(&[0, 1, 3]), laid_out(&[0, 3, 2]), laid_out(&[0, 1, 2])],
            [laid_out(&[0, 1, 3]), laid_out(&[2, 3]), laid_out(&[1, 0, 2])],
            [laid_out(&[0, 3, 1]), laid_out(&[3, 0, 2]), laid_out(&[0, 2, 1])],
            [scaled(laid_out(&[0, 1, 3]), -1), scaled(laid_out(&[0, 3, 2]), -2), scaled(laid_out(&[0, 1, 2]), -3)],
            [laid_out(&[3]), laid_out(&[2]), laid_out(&[0, 1, 2])],
            [laid_out(&[]), laid_out(&[0, 3]), laid_out(&[0, 1, 2])],
            [[2, 1, 0, 1][..].into(), [0, 0, 1, -1][..].into(), laid_out(&[2, 1, 0])],
        ];
        for [lhs, rhs, out] in &layouts {
            for dtype in [F32, F16, BF16, F64, I32] {
                let mut case = product(shape, dtype, lhs, rhs);
                case.output(out, 0);
                case.check(0.0);
            }
        }
    }
}

/// A convolution of two samples by 3 x 3 filters, whose windows are `stride` apart in planes of `2 * side + 1` squared.
fn convolution([filters, side, channels]: [usize; 3], stride: isize, result_order: &[usize]) -> Case {
    let (shape, row) = ([2, filters, side, side, channels, 3, 3], 2 * side as isize + 1);
    let axes = singlet_ir::MatrixAxes { rows: 1, columns: 2, depth: 3 };
    let mut case = Case::new(Family::Matmul { lhs: 0, rhs: 1, axes }, &shape);
    case.operand(F32, &laid_out(&shape, &[1, 4, 5, 6]));
    case.operand(F32, &[channels as isize * row * row, 0, stride * row, stride, row * row, row, 1]);
    case.value(F32, Instruction::Product(1));
    case.output(&laid_out(&shape, result_order), 0);
    case
}

#[test]
fn windows_are_packed_from_their_strides_across_every_edge_of_a_block() {
    for sizes in [[2, 2, 3], [7, 23, 2], [200, 5, 3], [70, 9, 30]] {
        for stride in [1, 2, -1] {
            convolution(sizes, stride, &[0, 1, 2, 3]).check(0.0);
            convolution(sizes, stride, &[0, 2, 3, 1]).check(0.0);
        }
    }
}

#[test]
fn an_epilogue_reads_the_product_and_what_it_overwrites() {
    let (shape, dense) = ([2, 30, 40, 9], [1200, 40, 1, 0]);
    for dtype in [F32, BF16] {
        for (in_place, keeps_product) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut case = product(shape, dtype, &[270, 9, 0, 1], &[0, 0, 9, 1]);
            let residual = case.operand(dtype, &dense);
            let (old, bias) = (case.load(residual), case.input(dtype, &[0, 0, 1, 0]));
            let biased = case.map(Add, &[0, bias]);
            let sum = case.map(Add, &[old, biased]);
            let out = if in_place { residual } else { case.operand(dtype, &dense) };
            case.store(out, sum);
            if keeps_product {
                case.output(&dense, 0);
            }
            case.check(0.0);
        }
    }
}

/// Indices run from -4 to 3 and the choices start at -2, so some are skipped at each end.
fn indexed(family: fn(Indexed) -> Family, shape: &[usize], dtype: DType, [table, index, out]: [&[usize]; 3]) {
    let mut case = Case::new(family(Indexed { table: 0, index: 1, out: 2, first: 3 }), shape);
    case.operand(dtype, &laid_out(shape, table));
    case.operand(I32, &laid_out(shape, index));
    case.operand(dtype, &laid_out(shape, out));
    case.view(None, &laid_out(shape, &[]), -2);
    case.make_writable(2);
    case.elements(1)[..2].copy_from_slice(&[i32::MIN, i32::MAX].map(f64::from));
    case.check(0.0);
}

#[test]
fn gathers_skip_indices_outside_the_choices() {
    for dtype in [F32, F16, F64] {
        indexed(Family::Gather, &[3, 11, 70, 4], dtype, [&[3, 2], &[0, 1], &[0, 1, 2]]);
        indexed(Family::Gather, &[3, 11, 70, 4], dtype, [&[2, 3], &[1], &[0, 1, 2]]);
        indexed(Family::Gather, &[5, 9, 4], dtype, [&[0, 2], &[1, 0], &[0, 1]]);
    }
}

#[test]
fn scatters_add_every_entry() {
    for dtype in [F32, F64, I32] {
        indexed(Family::ScatterAdd, &[70, 33, 4], dtype, [&[1, 0], &[1], &[2, 0]]);
        indexed(Family::ScatterAdd, &[3, 5, 9, 4], dtype, [&[0, 1, 2], &[0, 2], &[0, 1, 3]]);
        indexed(Family::ScatterAdd, &[6, 9, 4], dtype, [&[0, 1], &[0, 1], &[0, 2]]);
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let mut cases = vec![
        softmax([1, 40, 1, 9001], [0, 1, 2, 3], F32),
        softmax([1, 9001, 1, 27], [0, 1, 2, 3], F32),
        softmax([1, 200, 1, 1500], [0, 2, 3, 1], F32),
    ];
    for shape in [
        [1, 150, 130, 700],
        [5, 100, 90, 600],
        [200, 20, 24, 16],
        [1, 1, 3000, 600],
        [1, 4, 3000, 600],
        [1, 270, 400, 1100],
        [1, 200, 40, 1100],
        [1, 66, 200, 1100],
        [1, 3, 700, 1100],
        [1, 300, 2, 2100],
        [1, 1, 300, 4100],
    ] {
        let mut case = product(shape, F32, &laid_out(&shape, &[0, 1, 3]), &laid_out(&shape, &[0, 2, 3]));
        // Thirds, so that the order of a sum shows.
        case.elements(0).iter_mut().for_each(|x| *x = round(*x / 3.0, F32));
        case.output(&laid_out(&shape, &[0, 1, 2]), 0);
        cases.push(case);
    }
    let mut windows = convolution([20, 21, 60], 1, &[0, 1, 2, 3]);
    windows.elements(0).iter_mut().for_each(|x| *x = round(*x / 3.0, F32));
    cases.push(windows);
    let pools = [1, 2, 5].map(|threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
    for case in &cases {
        let [one, two, five] = pools.each_ref().map(|pool| pool.install(|| case.run().unwrap()));
        assert!(one == two && one == five, "{:?}", case.kernel);
    }
}

#[test]
fn a_launch_that_would_leave_its_buffers_is_refused() {
    for offset in [-1, 100, isize::MAX, isize::MIN] {
        let mut case = Case::new(Family::Map, &[10]);
        let x = case.input(F32, &[1]);
        case.output(&[1], x);
        case.offsets[1] = offset;
        assert!(case.run().unwrap_err().to_string().contains("of a buffer of 64 bytes"));
    }
}

#[test]
fn an_op_outside_its_types_is_unsupported() {
    let mut case = Case::new(Family::Map, &[10]);
    let x = case.input(I32, &[1]);
    let y = case.map(Tanh, &[x]);
    case.output(&[1], y);
    let refusal = Cpu::new().prepare(&case.kernel).unwrap().unwrap_err();
    assert_eq!((refusal.op, refusal.dtype), ("tanh", I32));
}

#[test]
fn buffers_are_aligned_or_absent() {
    let cpu = Cpu::new();
    assert!(cpu.allocate(1 << 60).unwrap().is_none() && cpu.allocate(usize::MAX - 7).unwrap().is_none());
    for bytes in [0, 8, 1 << 20] {
        let buffer = cpu.allocate(bytes).unwrap().unwrap();
        let mut memory = buffer.downcast_ref::<parking_lot::Mutex<crate::memory::Memory>>().unwrap().lock();
        assert_eq!((memory.bytes().as_ptr().addr() % 64, memory.len()), (0, bytes));
        drop(memory);
        assert!(cpu.read(&buffer, 0..bytes + 1).is_err());
    }
}

#[test]
fn threads_that_use_one_buffer_at_once_see_whole_writes() {
    const BYTES: usize = 1 << 16;
    let cpu = Cpu::new();
    let [one, other] = [(); 2].map(|()| cpu.allocate(BYTES).unwrap().unwrap());
    std::thread::scope(|scope| {
        for (byte, own, theirs) in [(1, &one, &other), (2, &other, &one)] {
            let cpu = &cpu;
            scope.spawn(move || {
                for _ in 0..500 {
                    cpu.write(own, &[byte; BYTES]).unwrap();
                    cpu.copy(own, theirs, BYTES).unwrap();
                    let read = cpu.read(own, 0..BYTES).unwrap();
                    assert!(read.iter().all(|&found| found == read[0]));
                }
            });
        }
    });
}
