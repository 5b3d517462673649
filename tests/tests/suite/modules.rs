//! Copying a module, and loading a part of its state.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use singlet::nn::{BatchNorm, Dropout, Embedding, Linear, Lora, Module, Visitor};
use singlet::optim::{Optimizer, Sgd};
use singlet::{Replay, Result, Tensor, Variable, no_grad};
use singlet_tests::{device, sample};

#[derive(Clone, Module)]
struct Network {
    embedding: Embedding,
    hidden: Linear,
    norm: BatchNorm,
    dropout: Dropout,
    /// Tied to the embedding.
    head: Linear,
}

impl Network {
    fn new() -> Result<Self> {
        let embedding = Embedding::new(3, 4, &device())?;
        let head = Linear::from_weights(embedding.weight.clone(), None);
        let (hidden, norm) = (Linear::new(4, 4, &device())?, BatchNorm::new(4, &device())?);
        Ok(Self { embedding, hidden, norm, dropout: Dropout::new(0.5)?, head })
    }

    fn train(&self) -> Result<()> {
        let x = self.norm.forward(&self.hidden.forward(&self.embedding.weight.value())?)?;
        let loss = self.head.forward(&x)?.square()?.mean(.., false)?;
        Sgd::new(self.parameters()).learning_rate(0.1).step(&loss.backward()?)
    }
}

fn values(module: &impl Module) -> Result<BTreeMap<String, Vec<f64>>> {
    module.state().into_iter().map(|(name, value)| Ok((name, value.to_vec()?))).collect()
}

#[test]
fn a_deep_copy_starts_alike_and_goes_its_own_way() -> Result<()> {
    let model = Network::new()?;
    model.train()?;
    model.norm.bias.set_trainable(false);
    let (copy, start) = (model.deep_copy()?, values(&model)?);
    assert_eq!(values(&copy)?, start);
    assert!(copy.head.weight == copy.embedding.weight && copy.head.weight != model.head.weight);
    assert!(copy.norm.weight.is_trainable() && !copy.norm.bias.is_trainable());
    assert!(!copy.norm.running_mean.is_trainable());

    model.train()?;
    assert_eq!(values(&copy)?, start);
    let trained = values(&model)?;
    assert!(["hidden.weight", "norm.running_mean"].iter().all(|&name| trained[name] != start[name]));
    copy.train()?;
    assert_eq!(values(&model)?, trained);
    for (copied, original) in copy.state().values().zip(model.state().values()) {
        singlet::testing::assert_close(copied, original, 1e-5, 1e-6);
    }

    copy.set_training(false);
    assert_eq!((model.dropout.probability(), copy.dropout.probability()), (0.5, 0.0));
    assert_eq!(copy.deep_copy()?.dropout.probability(), 0.0);
    assert!(model.clone().parameters() == model.parameters());
    Ok(())
}

#[test]
fn a_deep_copy_has_adapters_of_its_own() -> Result<()> {
    let model = Network::new()?;
    let before = model.deep_copy()?;
    let lora = Lora::attach(&model, 2, 2.0, |name| name == "hidden")?;
    let (after, adapted) = (model.deep_copy()?, values(&model)?);
    assert!(after.parameters().iter().all(|parameter| !model.parameters().contains(parameter)));
    lora.merge()?;
    assert!(before.state().keys().eq(model.state().keys()));
    assert!(adapted.contains_key("hidden.lora_A.weight"));
    assert_eq!(values(&after)?, adapted);
    Ok(())
}

#[test]
fn a_replayed_step_tells_a_target_network_from_the_model() -> Result<()> {
    let x = sample(&[2, 4], 1, &device());
    let mut ends = Vec::new();
    for replays in [false, true] {
        singlet::manual_seed(1);
        let model = Linear::new(4, 4, &device())?;
        let (target, mut replay) = (model.deep_copy()?, Replay::new());
        let mut optimizer = Sgd::new(model.parameters()).learning_rate(0.1);
        for done in 0..6 {
            let step = || -> Result<_> {
                let wanted = no_grad(|| target.forward(&x)?.add(1.0))?;
                let loss = model.forward(&x)?.sub(wanted)?.square()?.mean(.., false)?;
                Ok((loss.detach(), loss.backward()?))
            };
            let (_, gradients) = if replays { replay.run(&[&x], 0, step) } else { step() }?;
            optimizer.step(&gradients)?;
            if done == 2 {
                target.load_state(&model.state())?;
            }
        }
        ends.push(model.weight.value());
    }
    singlet::testing::assert_close(&ends[0], &ends[1], 1e-5, 1e-6);
    Ok(())
}

#[test]
fn what_cannot_be_copied_is_an_error() -> Result<()> {
    #[derive(Clone, Debug)]
    struct Shared<M>(Rc<M>);

    impl<M: Module> Module for Shared<M> {
        fn visit(&self, visitor: &mut Visitor) {
            visitor.module("inner", &*self.0);
        }
    }

    let error = Shared(Rc::new(Linear::new(1, 1, &device())?)).deep_copy().unwrap_err();
    assert!(error.to_string().contains("would share `inner.weight`"), "{error}");
    let error = Shared(Rc::new(Dropout::new(0.5)?)).deep_copy().unwrap_err();
    assert!(error.to_string().contains("training mode"), "{error}");
    Ok(())
}

#[test]
fn clones_share_again_after_a_panic_in_a_deep_copy() {
    #[derive(Module)]
    struct Unclonable(Variable);

    impl Clone for Unclonable {
        fn clone(&self) -> Self {
            panic!("it cannot be cloned")
        }
    }

    let module = Unclonable(Variable::new(sample(&[1], 1, &device())));
    assert!(catch_unwind(AssertUnwindSafe(|| module.deep_copy().is_ok())).is_err());
    let clone = module.0.clone();
    assert!(clone == module.0);
}

#[test]
fn a_partial_load_takes_what_fits_and_reports_the_rest() -> Result<()> {
    let (model, source) = (Network::new()?, Network::new()?);
    let mut expected = values(&source)?;
    expected.insert("hidden.bias".into(), model.hidden.bias.as_ref().unwrap().value().to_vec()?);
    let mut state = source.state();
    for (old, new) in [("embedding.weight", "head.weight"), ("hidden.bias", "pooler.bias")] {
        let value = state.remove(old).unwrap();
        state.insert(new.into(), value);
    }
    assert!(model.load_state(&state).is_err());
    let keys = model.load_state_partial(&state)?;
    assert_eq!((keys.missing, keys.unexpected), (vec!["hidden.bias".into()], vec!["pooler.bias".into()]));
    assert_eq!(values(&model)?, expected);

    // It also works through a trait object.
    let module: &dyn Module = &model;
    assert_eq!(module.load_state_partial(&BTreeMap::new())?.missing.len(), expected.len());
    assert_eq!(module.load_state_partial(&model.state())?, Default::default());

    let mut state = Network::new()?.state();
    state.insert("norm.bias".into(), Tensor::arange(5, &device())?);
    assert!(model.load_state_partial(&state).unwrap_err().to_string().contains("`norm.bias` has the shape [5]"));
    assert_eq!(values(&model)?, expected);
    Ok(())
}
