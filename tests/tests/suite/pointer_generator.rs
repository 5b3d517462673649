//! The pointer-generator, on a made-up language and on Turkish.

use singlet::{Device, Fallback, Precision};
use singlet_models::data::Example;
use singlet_models::{Decoding, Destination, Model, OptimizerKind, PointerGeneratorSize, Span, Trainer};

/// A suffix for the plural and a prefix for the negative, on enough stems that copying is easier than remembering.
fn inflections() -> Vec<Example> {
    let letter = |at: usize| char::from(b"abcdefghijklmopqrtuvwxyz"[at % 24]);
    let forms = |index: usize| {
        let stem: String =
            [1, 5, 7][..=index % 3].iter().map(|step| letter((index + 1) * step + index / 24 * 5)).collect();
        [(format!("{stem}s"), "N;PL"), (format!("n{stem}"), "N;NEG")]
            .map(|(form, tags)| Example::new(&stem, form).with_features(tags))
    };
    (0..48).flat_map(forms).collect()
}

fn tiny(examples: &[Example], device: &Device) -> Model {
    let mut size = PointerGeneratorSize::default();
    (size.embedding_size, size.hidden_size) = (8, 16);
    singlet::manual_seed(49);
    Model::pointer_generator(examples, size, device).unwrap()
}

/// Each step's loss, under Adam with clipping.
fn train(model: &Model, examples: &[Example], length: Span, learning_rate: f64, dropout: f64) -> Vec<f64> {
    let mut recipe = model.recipe();
    (recipe.length, recipe.learning_rate, recipe.dropout) = (length, learning_rate, dropout);
    (recipe.optimizer, recipe.clip, recipe.seed) = (OptimizerKind::Adam, Some(3.0), 49);
    let mut trainer = Trainer::new(model, examples, None, recipe).unwrap();
    let losses = std::iter::from_fn(|| trainer.step().unwrap()).map(|step| step.loss).collect();
    assert_eq!(trainer.finish().unwrap().parameters_without_gradient, [""; 0]);
    losses
}

/// Asserts that the `losses` on the device under test are within 1% of the CPU's.
fn assert_agrees_with_the_cpu(losses: impl Fn(&Device) -> Vec<f64>) {
    let device = singlet_tests::options().fallback(Fallback::Deny).open().unwrap();
    let (found, expected) = (losses(&device), losses(&Device::cpu()));
    let worst = found.iter().zip(&expected).map(|(found, expected)| (found / expected - 1.0).abs()).fold(0.0, f64::max);
    println!("the losses differ by at most {worst:.1e}");
    assert!(worst <= 0.01 && found.last() < found.first(), "{found:?} against {expected:?}");
}

fn first_losses(precision: Precision, device: &Device) -> Vec<f64> {
    let mut model = tiny(&inflections(), device);
    model.set_precision(precision).unwrap();
    train(&model, &inflections()[..12], Span::Steps(4), 0.02, 0.3)
}

#[test]
fn it_trains_in_f16_on_the_cpu_much_as_in_f32() {
    let [half, full] = [Precision::F16, Precision::F32].map(|precision| first_losses(precision, &Device::cpu()));
    let are_near = half.iter().zip(&full).all(|(half, full)| (half / full - 1.0).abs() <= 0.01);
    assert!(are_near && half != full, "{half:?} against {full:?}");
}

#[test]
fn it_learns_to_inflect_and_copies_characters_that_it_never_saw() {
    if !crate::device().is_cpu() {
        return singlet_tests::skip("learning to inflect, which is done on the CPU");
    }
    let (examples, cpu, folder) = (inflections(), Device::cpu(), tempfile::tempdir().unwrap());
    let model = tiny(&examples, &cpu);
    train(&model, &examples, Span::Steps(120), 0.02, 0.1);
    model.save(&Destination::new(folder.path()).unwrap()).unwrap();
    let model = Model::load(folder.path(), &cpu).unwrap();

    let mut decoding = Decoding::default();
    for beams in [1, 3] {
        decoding.beams = beams;
        assert!(model.evaluate(&examples, &decoding).unwrap().accuracy > Some(0.95));
    }
    let stranger = Example::unlabelled("dж").with_features("N;PL");
    assert_eq!(model.predict(&[stranger], &decoding).unwrap()[0].text, "dжs");
    let error = model.predict(&[Example::unlabelled("ab")], &decoding).unwrap_err();
    assert!(error.to_string().contains("need features"), "{error}");
}

#[test]
fn padding_does_not_change_the_loss_with_or_without_features() {
    let plain = inflections().into_iter().map(|example| Example::new(example.text, example.target.unwrap()));
    let mut featured = inflections()[..6].to_vec();
    featured[0].features = Some("N".into());
    for examples in [featured, plain.take(6).collect()] {
        let model = tiny(&examples, &Device::cpu());
        let [together, alone] = [6, 1].map(|batch_size| {
            let mut decoding = Decoding::default();
            (decoding.batch_size, decoding.max_new_tokens) = (batch_size, Some(1));
            model.evaluate(&examples, &decoding).unwrap().loss
        });
        assert!((together - alone).abs() < 1e-5, "{together} against {alone}");
    }
}

mod long {
    use super::*;

    #[test]
    #[ignore = "compiles many shaders"]
    fn it_trains_in_f16_with_dropout_as_it_does_on_the_cpu() {
        if !singlet_tests::skips_cpu("the pointer-generator against the CPU") {
            assert_agrees_with_the_cpu(|device| first_losses(Precision::F16, device));
        }
    }
}

mod reference {
    use super::*;
    use crate::reference::examples;

    /// Trains by the recipe that yoyodyne's users follow, at 16 bits.
    fn turkish(length: Span, device: &Device) -> (Model, Vec<f64>) {
        let training = examples("turkish-train.tsv");
        singlet::manual_seed(49);
        let mut model = Model::pointer_generator(&training, PointerGeneratorSize::default(), device).unwrap();
        model.set_precision(Precision::F16).unwrap();
        let losses = train(&model, &training, length, 0.001, 0.3);
        (model, losses)
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn whole_twenty_steps_on_turkish_agree_with_the_cpu() {
        if !singlet_tests::skips_cpu("the pointer-generator against the CPU") {
            assert_agrees_with_the_cpu(|device| turkish(Span::Steps(20), device).1);
        }
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn whole_sixty_epochs_learn_turkish() {
        if !crate::device().is_cpu() {
            return singlet_tests::skip("sixty epochs of Turkish, which are run on the CPU");
        }
        let (model, _) = turkish(Span::Epochs(60), &crate::device());
        let accuracy = model.evaluate(&examples("turkish-dev.tsv"), &Decoding::default()).unwrap().accuracy.unwrap();
        println!("exact match: {accuracy}");
        assert!(accuracy >= 0.76);
    }
}
