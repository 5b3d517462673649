//! The Llama family (Touvron et al., 2023): decoders that continue a text.

mod config;
mod layer;
mod network;
mod rotary;

use serde_json::Value;
use singlet::Device;
use singlet::nn::{Module, Visitor};

use self::config::Config;
use self::network::Network;
use crate::architecture::{AdapterLayout, Architecture};
use crate::batch::Objective;
use crate::data::{Example, Message};
use crate::encoded::{Encoded, Target};
use crate::error::{Error, Result};
use crate::files::{Parts, Pretrained, Staging, Weights};
use crate::generate::{GenerationConfig, Search};
use crate::preprocessing::Preprocessing;
use crate::purpose::Purpose;
use crate::recipe::Recipe;
use crate::task::{Prediction, Task};
use crate::tokenizer::{Chat, Tokenizer};

pub(crate) const MODEL_TYPE: &str = "llama";

pub(crate) struct Llama {
    network: Network,
    parts: Parts,
    tokenizer: Tokenizer,
    /// A template that cannot be compiled stands in the way only of conversations.
    chat: Option<Result<Chat, String>>,
    generation: GenerationConfig,
    /// The token that closes each text and target in training.
    end: Option<i32>,
    /// The whole of `config.json`, with the keys that only other libraries read.
    config: Value,
}

impl Llama {
    pub fn load(files: &Pretrained, purpose: Option<&Purpose>, device: &Device) -> Result<Self> {
        let config = Config::load(files)?;
        let tokenizer = Tokenizer::load(files, config.vocab_size)?;
        let mut generation = GenerationConfig::load(files, config.ends(), config.vocab_size)?;
        let is_token = |&id: &i32| usize::try_from(id).is_ok_and(|id| id < config.vocab_size);
        let end = config.ends().iter().chain(generation.ends()).copied().chain(tokenizer.end_token()).find(is_token);

        // Generation must stop at the tokens that training teaches the model to end with.
        let chat = tokenizer.chat();
        if let Some(purpose) = purpose {
            let has_conversations = purpose.examples.iter().any(|example| !example.messages.is_empty());
            let end_of_turn = chat.iter().flatten().find_map(|chat| chat.end_of_turn).filter(|_| has_conversations);
            end.into_iter().chain(end_of_turn).for_each(|end| generation.add_end(end));
        }
        let mut weights = Weights::open(files, device)?;
        let network = Network::load(config, &mut weights, files.is_first_release, device)?;
        Ok(Self {
            network,
            parts: weights.into_parts()?,
            tokenizer,
            chat,
            generation,
            end,
            config: files.config.clone(),
        })
    }

    /// The model needs a token to go on from, even after an empty text.
    fn with_a_token(&self, mut encoded: Encoded) -> Encoded {
        if encoded.source.ids.is_empty() {
            encoded.source.ids.push(self.network.config.bos_token_id.or(self.end).unwrap_or(0));
        }
        encoded
    }
}

impl Module for Llama {
    fn visit(&self, visitor: &mut Visitor) {
        self.parts.visit(visitor);
    }
}

impl Architecture for Llama {
    fn task(&self) -> Task {
        Task::Causal
    }

    fn recipe(&self, has_adapters: bool) -> Recipe {
        let rate = match self.network.config.hidden_size {
            _ if has_adapters => 2e-4,
            ..=1024 => 5e-5,
            _ => 2e-5,
        };
        Recipe::new(3, 8, rate, self.network.config.dropout())
    }

    fn generation(&self) -> Option<&GenerationConfig> {
        Some(&self.generation)
    }

    fn generation_mut(&mut self) -> Option<&mut GenerationConfig> {
        Some(&mut self.generation)
    }

    fn tokenizer(&self) -> Option<&Tokenizer> {
        Some(&self.tokenizer)
    }

    fn longest_input(&self) -> usize {
        self.network.config.max_position_embeddings
    }

    fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        self.network.recomputes = recomputes;
        Ok(())
    }

    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded> {
        Ok(self.with_a_token(self.tokenizer.encode_prompt(&example.text, limit)?.into()))
    }

    fn encode_target(&self, target: &str, limit: usize) -> Result<Target> {
        self.tokenizer.encode_target(target, self.end, limit)
    }

    fn has_chat_template(&self) -> bool {
        self.chat.is_some()
    }

    fn encode_conversation(&self, messages: &[Message], is_answered: bool, limit: usize) -> Result<Encoded> {
        let chat = match &self.chat {
            Some(Ok(chat)) => chat,
            Some(Err(cause)) => {
                return Err(Error::Request(format!("the model's chat template cannot be used: {cause}")));
            }
            None => {
                let help = "help: use an instruction-tuned model, or put a chat_template.jinja in this one's folder";
                return Err(Error::Request(format!("the model has no chat template\n{help}")));
            }
        };
        Ok(self.with_a_token(match is_answered {
            true => self.tokenizer.encode_conversation(chat, messages, self.end, limit)?,
            false => self.tokenizer.encode_question(chat, messages, limit)?.into(),
        }))
    }

    fn objective<'a>(&'a self, batch: &'a [&Encoded], dropout: f64) -> Result<Objective<'a>> {
        self.network.objective(batch, dropout)
    }

    fn predict(&self, batch: &[&Encoded], search: Search) -> Result<Vec<Prediction>> {
        let prompts: Vec<&[i32]> = batch.iter().map(|row| &row.source.ids[..]).collect();
        let outputs = search.run(&mut self.network.continuation(&prompts, search.beams), &prompts)?;
        outputs.iter().map(|output| self.tokenizer.prediction(output, self.generation.ends())).collect()
    }

    fn adapter_layout(&self) -> Result<AdapterLayout> {
        Ok(AdapterLayout { task_type: Some("CAUSAL_LM"), ..AdapterLayout::default() })
    }

    fn write_config(&self, folder: &mut Staging) -> Result<()> {
        let mut config = self.config.clone();
        config["tie_word_embeddings"] = self.network.is_tied().into();
        folder.write_config(config)
    }

    fn write_text_files(&self, folder: &mut Staging, _: &Preprocessing) -> Result<()> {
        self.generation.save(folder, &[])?;
        self.tokenizer.save(folder, None)
    }
}
