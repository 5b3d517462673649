//! A ResNet's `config.json`.

use std::collections::HashMap;

use serde::Deserialize;

use crate::error::Result;
use crate::files::{CONFIG, Source};

/// The fields have the names and the defaults that `transformers` gives them, which are those of ResNet-50.
#[derive(Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    model_type: String,
    pub num_channels: usize,
    pub embedding_size: usize,
    pub hidden_sizes: Vec<usize>,
    pub depths: Vec<usize>,
    pub layer_type: BlockKind,
    hidden_act: String,
    pub downsample_in_first_stage: bool,
    pub downsample_in_bottleneck: bool,
    id2label: HashMap<usize, String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum BlockKind {
    Basic,
    Bottleneck,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model_type: "resnet".into(),
            num_channels: 3,
            embedding_size: 64,
            hidden_sizes: vec![256, 512, 1024, 2048],
            depths: vec![3, 4, 6, 3],
            layer_type: BlockKind::Bottleneck,
            hidden_act: "relu".into(),
            downsample_in_first_stage: false,
            downsample_in_bottleneck: false,
            id2label: HashMap::new(),
        }
    }
}

impl Config {
    const MAX_WIDTH: usize = 1 << 14;
    const MAX_BLOCKS: usize = 1 << 10;

    pub fn load(source: &Source) -> Result<Self> {
        let config: Self = source.json(CONFIG)?;
        config.fault().map_or(Ok(config), |fault| Err(source.error(format!("in {CONFIG}, {fault}"))))
    }

    /// `transformers` leaves out the labels when they are its default two.
    pub fn classes(&self) -> usize {
        if self.id2label.is_empty() { 2 } else { self.id2label.len() }
    }

    fn fault(&self) -> Option<String> {
        let mut widths = self.hidden_sizes.iter().chain([&self.num_channels, &self.embedding_size]);
        let blocks = self.depths.iter().fold(0_usize, |sum, &depth| sum.saturating_add(depth));
        if self.model_type != "resnet" {
            Some(format!("the architecture is `{}`, not `resnet`", self.model_type))
        } else if self.hidden_act != "relu" {
            Some(format!("the activation is `{}`, and only `relu` is supported", self.hidden_act))
        } else if self.depths.len() != self.hidden_sizes.len() || self.depths.contains(&0) {
            Some("each stage needs a width and at least one block".into())
        } else if blocks > Self::MAX_BLOCKS || !widths.all(|width| (1..=Self::MAX_WIDTH).contains(width)) {
            Some(format!("there can be up to {} blocks, of 1 to {} channels", Self::MAX_BLOCKS, Self::MAX_WIDTH))
        } else {
            None
        }
    }
}
