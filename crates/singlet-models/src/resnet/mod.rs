//! ResNet (He et al., 2016), with the stride on each bottleneck's 3x3 convolution: version 1.5.

mod config;

use std::path::Path;

use singlet::nn::{BatchNorm, Conv2d, Linear, Module, Visitor};
use singlet::{ConvOptions, DType, Device, PoolOptions, Tensor, Variable};

use self::config::{BlockKind, Config};
use crate::error::Result;
use crate::files::{Pretrained, Weights};

/// A residual network that classifies images. Its variables have the names that `transformers` gives them.
///
/// It works in the layout of its input: pass [`channels_last`](Tensor::channels_last) images for NHWC. Like any module
/// it starts in training, so call [`set_training(false)`](Module::set_training) to use the running statistics.
#[derive(Clone, Debug)]
pub struct ResNet {
    stem: Unit,
    stages: Vec<Vec<ResidualBlock>>,
    head: Linear,
}

/// A convolution and its batch norm.
#[derive(Clone, Debug, Module)]
struct Unit {
    convolution: Conv2d,
    normalization: BatchNorm,
}

#[derive(Clone, Debug, Module)]
struct ResidualBlock {
    /// Absent where the block keeps its input's shape.
    shortcut: Option<Unit>,
    #[module(name = "layer")]
    units: Vec<Unit>,
}

/// Makes a unit from its input and output channels, its kernel's size and its stride.
type MakeUnit<'a> = &'a dyn Fn(usize, usize, usize, usize) -> Result<Unit>;

impl ResNet {
    /// An untrained ResNet-50, initialised as torchvision's is.
    pub fn resnet50(classes: usize, device: &Device) -> Result<Self> {
        let he_normal = |shape @ [outputs, _, height, width]: [usize; 4]| {
            Tensor::normal(&shape, 0.0, (2.0 / (outputs * height * width) as f64).sqrt(), device)
        };
        Self::build(&Config::default(), device, he_normal, |width| Ok(Linear::new(width, classes, device)?))
    }

    /// Loads the network in the folder `name` or, if there is none, the one of that name on the Hugging Face Hub, such
    /// as `microsoft/resnet-50`.
    pub fn load(name: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let files = Pretrained::open(name.as_ref())?;
        let (config, weights) = (Config::load(&files.source)?, Weights::open(&files, device)?);
        // Zeros take no memory, so nothing large is reserved before the file has confirmed its shape.
        let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, device);
        let head = |width| {
            let [weight, bias] = [zeros(&[config.classes(), width])?, zeros(&[config.classes()])?].map(Variable::new);
            Ok(Linear::from_weights(weight, Some(bias)))
        };
        let network = Self::build(&config, device, |shape| zeros(&shape), head)?;
        weights.fill(&network)?;
        Ok(network)
    }

    fn build(
        config: &Config,
        device: &Device,
        filters: impl Fn([usize; 4]) -> singlet::Result<Tensor>,
        head: impl FnOnce(usize) -> Result<Linear>,
    ) -> Result<Self> {
        let unit: MakeUnit = &|inputs, outputs, size, stride| {
            let weight = Variable::new(filters([outputs, inputs, size, size])?);
            let options = ConvOptions::new().stride([stride; 2]).padding([size / 2; 2]);
            let convolution = Conv2d::from_weights(weight, None, options);
            Ok(Unit { convolution, normalization: BatchNorm::new(outputs, device)? })
        };
        let stem = unit(config.num_channels, config.embedding_size, 7, 2)?;
        let (mut stages, mut width) = (Vec::new(), config.embedding_size);
        for (&outputs, &depth) in config.hidden_sizes.iter().zip(&config.depths) {
            let stride = if stages.is_empty() && !config.downsample_in_first_stage { 1 } else { 2 };
            let shapes = std::iter::once((width, stride)).chain(std::iter::repeat((outputs, 1))).take(depth);
            let blocks = shapes.map(|(inputs, stride)| ResidualBlock::new(config, inputs, outputs, stride, unit));
            stages.push(blocks.collect::<Result<_>>()?);
            width = outputs;
        }
        Ok(Self { stem, stages, head: head(width)? })
    }

    /// The logits of `[batch, channels, height, width]` images, as `[batch, classes]`.
    pub fn forward(&self, images: &Tensor) -> singlet::Result<Tensor> {
        let windows = PoolOptions::new([3, 3]).stride([2, 2]).padding([1, 1]);
        let x = self.stem.forward(images)?.relu()?.max_pool2d(windows)?;
        let x = self.stages.iter().flatten().try_fold(x, |x, block| block.forward(&x))?;
        self.head.forward(&x.adaptive_avg_pool2d([1, 1])?.flatten(1, -1)?)
    }
}

impl Unit {
    fn forward(&self, x: &Tensor) -> singlet::Result<Tensor> {
        self.normalization.forward(&self.convolution.forward(x)?)
    }
}

impl ResidualBlock {
    fn new(config: &Config, inputs: usize, outputs: usize, stride: usize, unit: MakeUnit) -> Result<Self> {
        let shortcut = (inputs != outputs || stride != 1).then(|| unit(inputs, outputs, 1, stride)).transpose()?;
        let units = match config.layer_type {
            BlockKind::Basic => vec![unit(inputs, outputs, 3, stride)?, unit(outputs, outputs, 3, 1)?],
            BlockKind::Bottleneck => {
                let (first, second) = if config.downsample_in_bottleneck { (stride, 1) } else { (1, stride) };
                let neck = outputs / 4;
                vec![unit(inputs, neck, 1, first)?, unit(neck, neck, 3, second)?, unit(neck, outputs, 1, 1)?]
            }
        };
        Ok(Self { shortcut, units })
    }

    fn forward(&self, x: &Tensor) -> singlet::Result<Tensor> {
        let shortcut = self.shortcut.as_ref().map_or(Ok(x.clone()), |unit| unit.forward(x))?;
        let first = self.units[0].forward(x)?;
        self.units[1..].iter().try_fold(first, |y, unit| unit.forward(&y.relu()?))?.add(shortcut)?.relu()
    }
}

impl Module for ResNet {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.module("resnet.embedder.embedder", &self.stem);
        for (index, blocks) in self.stages.iter().enumerate() {
            visitor.module(&format!("resnet.encoder.stages.{index}.layers"), blocks);
        }
        visitor.module("classifier.1", &self.head);
    }
}
