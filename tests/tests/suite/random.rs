//! Random draws: their range, their streams, and the bits that saved runs rely on.

use singlet::{Result, Tensor, manual_seed};
use singlet_tests::{device, is_in_own_process};

fn draw() -> Vec<f32> {
    Tensor::uniform(&[4], 0.0, 1.0, &device()).unwrap().to_vec().unwrap()
}

#[test]
fn a_seed_gives_the_draws_of_the_first_release() -> Result<()> {
    manual_seed(42);
    assert_eq!(draw(), [0.7377426, 0.017332673, 0.9749944, 0.9009477]);
    assert_eq!(
        Tensor::uniform(&[3], -0.25, 0.25, &device())?.to_vec::<f32>()?,
        [-0.056445777, -0.20714074, -0.1132997]
    );
    assert_eq!(Tensor::randint(&[4], 0, 1000, &device())?.to_vec::<i32>()?, [22, 124, 916, 343]);
    Ok(())
}

#[test]
fn each_thread_has_a_stream_of_its_own_that_follows_from_the_seed() {
    // Other tests would set the seed meanwhile.
    if !is_in_own_process(&[]) {
        return;
    }
    let streams = |seed| {
        manual_seed(seed);
        let spawned = [(); 3].map(|()| std::thread::spawn(draw).join().unwrap());
        [&spawned[..], &[draw()]].concat()
    };
    let all = [streams(42), streams(43)].concat();
    assert!((0..all.len()).all(|at| !all[..at].contains(&all[at])), "{all:?}");
    assert_eq!(streams(42), all[..4]);
    let seeded_itself = std::thread::spawn(|| {
        manual_seed(42);
        draw()
    });
    assert_eq!(seeded_itself.join().unwrap(), all[3]);
}

#[test]
fn uniform_stays_below_its_upper_bound_and_finite() -> Result<()> {
    manual_seed(1);
    let widest = f64::from(f32::MAX);
    for (low, high) in [(1000.0, 1001.0), (-1001.0, -1000.0), (1e7, 1e7 + 4.0), (-3e38, 3e38), (-widest, widest)] {
        let values = Tensor::uniform(&[1 << 20], low, high, &device())?.to_vec::<f64>()?;
        assert_eq!(values.iter().find(|value| !(low..high).contains(value)), None, "from {low} to {high}");
        let mean = values.iter().map(|value| (value - low) / (high - low)).sum::<f64>() / values.len() as f64;
        assert!((mean - 0.5).abs() < 0.04, "from {low} to {high} the mean is at {mean}");
    }
    assert_eq!(Tensor::uniform(&[2], 3.0, 3.0, &device())?.to_vec::<f32>()?, [3.0; 2]);
    assert!(Tensor::uniform(&[2], 0.0, 1e39, &device()).unwrap_err().to_string().contains("range of f32"));
    Ok(())
}
