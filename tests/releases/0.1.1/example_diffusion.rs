//! A diffusion model that learns to draw faces. In the picture that it writes, the top row is from the training data,
//! and the other rows are drawn from noise.
//!
//! `cargo run -p singlet --example diffusion -- faces.png [EPOCHS]`

use std::error::Error;
use std::f32::consts::PI;
use std::f64::consts::FRAC_PI_2;
use std::fs::File;
use std::io::Write;

use singlet::data::{DataLoader, LoaderOptions};
use singlet::nn::{LayerNorm, Linear, Module};
use singlet::optim::{AdamW, Optimizer, Schedule};
use singlet::{DType, Device, Reduction, Result, Tensor, no_grad};

const SIDE: usize = 16;
/// An image is a row of `[SIDE, SIDE, 3]` values from -1 to 1.
const VALUES: usize = SIDE * SIDE * 3;
const WIDTH: usize = 256;
const FREQUENCIES: usize = 16;
const FACES: usize = 8192;
const SAMPLING_STEPS: usize = 50;
/// The picture has this many faces along each side, each enlarged by `ZOOM`.
const GRID: usize = 8;
const ZOOM: usize = 5;

/// A face whose colour, position, gaze and mood are set by five numbers from -1 to 1.
fn draw_face([hue, left, top, gaze, mood]: [f32; 5]) -> Vec<f32> {
    let mut image = Vec::new();
    for pixel in 0..SIDE * SIDE {
        let (x, y) = ((pixel % SIDE) as f32 - 7.5 - left, (pixel / SIDE) as f32 - 7.5 - top);
        // Each shape is a distance from its edge, which is blurred over one pixel.
        let head = x.hypot(y) - 6.7;
        let eyes = ((x - gaze).abs() - 2.5).hypot(y + 2.0) - 1.2;
        let mouth = ((y - 3.0 + mood * (0.2 * x * x - 0.8)).abs() - 0.7).max(x.abs() - 3.3);
        let skin = (0.5 - head.max(-eyes).max(-mouth)).clamp(0.0, 1.0);
        let colour = [0.0, 2.1, 4.2].map(|phase| 0.65 + 0.35 * (PI * hue + phase).cos());
        image.extend(colour.map(|channel| 2.0 * skin * channel - 1.0));
    }
    image
}

/// Guesses the clean image from `cos(angle) * image + sin(angle) * noise`.
#[derive(Clone, Module)]
struct Denoiser {
    input: Linear,
    time: Linear,
    blocks: Vec<Block>,
    output: Linear,
}

#[derive(Clone, Module)]
struct Block(LayerNorm, Linear, Linear);

impl Denoiser {
    fn new(device: &Device) -> Result<Self> {
        let linear = |inputs, outputs| Linear::new(inputs, outputs, device);
        let block = |_| Ok(Block(LayerNorm::new(WIDTH, 1e-5, device)?, linear(WIDTH, WIDTH)?, linear(WIDTH, WIDTH)?));
        Ok(Self {
            input: linear(VALUES, WIDTH)?,
            time: linear(FREQUENCIES, WIDTH)?,
            blocks: (0..2).map(block).collect::<Result<_>>()?,
            output: linear(WIDTH, VALUES)?,
        })
    }

    /// Takes images of `[batch, VALUES]` and angles of `[batch, 1]`.
    fn forward(&self, noisy: &Tensor, angle: &Tensor) -> Result<Tensor> {
        let waves = angle.mul(Tensor::arange(FREQUENCIES, angle.device())?)?.cos()?;
        // The input counts for less as it holds less of the image.
        let mut x = self.input.forward(&noisy.mul(angle.cos()?)?)?.add(self.time.forward(&waves)?)?;
        for Block(norm, first, second) in &self.blocks {
            x = x.add(second.forward(&first.forward(&norm.forward(&x)?)?.silu()?)?)?;
        }
        self.output.forward(&x)
    }
}

fn mix(images: &Tensor, noise: &Tensor, angle: &Tensor) -> Result<Tensor> {
    images.mul(angle.cos()?)?.add(noise.mul(angle.sin()?)?)
}

/// Returns a running average of the model's weights, which draws better than the last step's.
fn train(loader: &mut DataLoader<Tensor>, epochs: usize, device: &Device) -> Result<Denoiser> {
    let model = Denoiser::new(device)?;
    let average = model.deep_copy()?;
    let mut optimizer = AdamW::new(model.parameters());
    let steps = epochs.saturating_mul(loader.batches_per_epoch());
    for step in 0..steps {
        let images = loader.next_batch()?;
        let angle = Tensor::uniform(&[images.size(0)?, 1], 0.0, FRAC_PI_2, device)?;
        let noisy = mix(&images, &Tensor::normal(images.shape(), 0.0, 1.0, device)?, &angle)?;
        let loss = model.forward(&noisy, &angle)?.mse_loss(&images, Reduction::Mean)?;
        optimizer.set_learning_rate(2e-3 * Schedule::Linear.factor(step, 50, steps));
        optimizer.step(&loss.backward()?)?;

        let share = (10.0 / (10 + step) as f64).max(0.01);
        for (averaged, weight) in average.parameters().iter().zip(model.parameters()) {
            averaged.assign(&no_grad(|| averaged.value().mul(1.0 - share)?.add(weight.value().mul(share)?))?)?;
        }
        if step % 500 == 0 || step + 1 == steps {
            println!("step {step} of {steps}: loss {:.4}", loss.item::<f32>()?);
        }
    }
    Ok(average)
}

/// DDIM: guesses the image, and mixes it again with the noise that the guess implies, a little less each time.
fn sample(model: &Denoiser, count: usize, device: &Device) -> Result<Tensor> {
    let angle = |step| Tensor::full(&[count, 1], FRAC_PI_2 * step as f64 / SAMPLING_STEPS as f64, DType::F32, device);
    let mut noisy = Tensor::normal(&[count, VALUES], 0.0, 1.0, device)?;
    for step in (1..=SAMPLING_STEPS).rev() {
        let now = angle(step)?;
        let images = model.forward(&noisy, &now)?.clamp(-1.0, 1.0)?;
        let noise = noisy.sub(images.mul(now.cos()?)?)?.div(now.sin()?)?;
        noisy = mix(&images, &noise, &angle(step - 1)?)?;
    }
    Ok(noisy)
}

fn write_png(file: impl Write, images: &Tensor) -> Result<(), Box<dyn Error>> {
    let grid = images.reshape([GRID, GRID, SIDE, 1, SIDE, 1, 3])?.permute([0, 2, 3, 1, 4, 5, 6])?;
    let enlarged = grid.expand((-1, -1, ZOOM, -1, -1, ZOOM, -1))?.add(1.0)?.mul(127.5)?;
    let bytes: Vec<u8> = enlarged.to_vec::<f32>()?.into_iter().map(|value| value.round() as u8).collect();
    let side = (GRID * SIDE * ZOOM) as u32;
    let mut encoder = png::Encoder::new(file, side, side);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&bytes)?;
    Ok(writer.finish()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).unwrap_or_else(|| "faces.png".into());
    let epochs = std::env::args_os().nth(2).map_or(Ok(30), |epochs| epochs.to_string_lossy().parse());
    let epochs = epochs.map_err(|_| "the number of epochs must be a whole number")?;
    let device = Device::best()?;
    let file = File::create(&path).map_err(|error| format!("{}: {error}", path.display()))?;

    let traits = Tensor::uniform(&[FACES, 5], -1.0, 1.0, &device)?.to_vec::<f32>()?;
    let (options, target) = (LoaderOptions::new(64).shuffle(true), device.clone());
    let mut loader = DataLoader::new(FACES, options, move |rows, _seed| {
        let images: Vec<f32> = rows.iter().flat_map(|&row| draw_face(traits.as_chunks().0[row])).collect();
        Tensor::from_slice(&images, &[rows.len(), VALUES], &target)
    })?;

    let model = train(&mut loader, epochs, &device)?;
    let drawn = no_grad(|| sample(&model, GRID * (GRID - 1), &device))?;
    write_png(file, &Tensor::cat(&[loader.next_batch()?.narrow(0, 0, GRID)?, drawn], 0)?)?;
    println!("wrote {}", path.display());
    Ok(())
}
