//! Sorts, running sums and large scatters, against plain loops, under the device's own plan and a card's.

use singlet::{Card, DType, Device, Fallback, Result, Tensor};
use singlet_tests::{assert_near, device, has_every_feature, options, sample};

/// The device under test and, on the CPU and on one driver, the same with the kernels that hardware gets.
fn devices() -> Result<Vec<Device>> {
    let cards = [None, Some(Card::H100)].into_iter();
    let cards = cards.filter(|card| card.is_none() || device().is_cpu() || has_every_feature());
    cards
        .map(|card| card.into_iter().fold(options(), |it, card| it.plan_for(card)).fallback(Fallback::Deny).open())
        .collect()
}

/// Numbers with many ties, both zeros, the infinities and NaN.
fn awkward(len: usize) -> Vec<f32> {
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0, 0.0, -f32::NAN];
    (0..len).map(|at| special.get(at * 31 % 997).copied().unwrap_or((at * 7919 % 1009) as f32 / 4.0 - 100.0)).collect()
}

#[test]
fn a_sort_is_stable_at_any_length_and_top_k_is_its_start() -> Result<()> {
    let sizes =
        [(3, 1, 1), (40, 7, 7), (2, 257, 257), (2, 5000, 5000), (2, 9001, 50), (1, 70_000, 1000), (1, 9001, 1500)];
    for device in devices()? {
        for ((lines, length, count), descending) in sizes.into_iter().zip([false, true].into_iter().cycle()) {
            let values = awkward(lines * length);
            let mut expected: Vec<i32> = Vec::new();
            for line in values.chunks(length) {
                let key = |at: i32| if line[at as usize].is_nan() { f32::NAN } else { line[at as usize] + 0.0 };
                let mut positions: Vec<i32> = (0..length as i32).collect();
                positions
                    .sort_by(|&a, &b| if descending { key(b).total_cmp(&key(a)) } else { key(a).total_cmp(&key(b)) });
                expected.extend(&positions[..count]);
            }
            let x = Tensor::from_slice(&values, &[lines, length], &device)?;
            let found: Vec<i32> = x.topk(count, -1, descending)?.1.to_vec()?;
            assert!(found == expected, "{count} of {length} on {}", device.name());
        }
        let integers = Tensor::from_slice(&[i32::MAX, 3, i32::MIN, -1, i32::MAX, -2], &[3, 2], &device)?;
        assert_eq!(integers.sort(0, true)?.1.to_vec::<i32>()?, [0, 0, 2, 1, 1, 2]);
    }
    Ok(())
}

#[test]
fn running_sums_carry_from_group_to_group_along_any_axis() -> Result<()> {
    for device in devices()? {
        for [outer, length, inner] in [[1, 70_001, 1], [5, 100, 1], [2, 4100, 3], [7, 3, 1]] {
            let terms: Vec<i32> = (0..outer * length * inner).map(|at| (at * 37 % 11) as i32 - 5).collect();
            let mut expected = terms.clone();
            for at in (0..terms.len()).filter(|at| at / inner % length > 0) {
                expected[at] += expected[at - inner];
            }
            let x = Tensor::from_slice(&terms, &[outer, length, inner], &device)?;
            assert!(x.cast(DType::F32).cumsum(1)?.cast(DType::I32).to_vec::<i32>()? == expected, "{length} floats");
            assert!(inner > 1 || x.cumsum(1)?.to_vec::<i32>()? == expected, "{length} integers");
        }
        // The gradient is the same sum from the other end.
        let x = singlet::Variable::new(sample(&[5000], 1, &device));
        let gradient = x.value().cumsum(0)?.sum(.., false)?.backward()?.get(&x).unwrap();
        assert!(gradient.to_vec::<f32>()? == Vec::from_iter((1..=5000_i16).rev().map(f32::from)));
    }
    Ok(())
}

#[test]
fn a_scatter_of_many_entries_adds_them_all_however_they_crowd() -> Result<()> {
    let scatter = |device: &Device| {
        // Half of the entries name one row, and some rows are named by none.
        let positions = Tensor::arange(20_000, device)?;
        let index = positions.remainder(2)?.eq(0)?.select(77, positions.mul(7)?.remainder(300)?)?;
        sample(&[301, 3], 1, device).index_add(0, &index, &sample(&[20_000, 3], 2, device), 1.0)
    };
    for device in devices()? {
        let found = scatter(&device)?;
        assert_near(&found, &scatter(&Device::cpu())?, 1e-4, "the sums");
        assert_eq!(found.to_vec::<f32>()?, scatter(&device)?.to_vec::<f32>()?);
    }
    Ok(())
}
