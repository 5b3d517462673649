use singlet::data::{DataLoader, LoaderOptions};
use singlet::{Device, Result, Tensor};

fn main() -> Result<()> {
    let (points, device) = (vec![[0.5_f32, 1.5]; 100], Device::best()?);
    let options = LoaderOptions::new(32).shuffle(true).seed(7);
    let mut loader = DataLoader::new(points.len(), options, move |rows, _seed| {
        let values: Vec<f32> = rows.iter().flat_map(|&row| points[row]).collect();
        Tensor::from_slice(&values, &[rows.len(), 2], &device)
    })?;
    while loader.epoch() < 3 {
        for batch in loader.iter() {
            assert_eq!(batch?.size(1)?, 2);
        }
    }
    Ok(())
}
