use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::test_runner::TestRunner;
use singlet::Device;

use super::{Event, Run, Summary};
use crate::data::Example;
use crate::testing::{damaged, seeded};
use crate::{ClassifierSize, Destination, Model, Result};
use crate::{Metric, Span};

fn train(destination: &Destination, stop_after: usize) -> Result<Summary> {
    let examples = [Example::new("it purrs", "cat"), Example::new("it barks", "dog")];
    let stop = AtomicBool::new(false);
    let run =
        Run { held_out: Some(&examples), destination: Some(destination), stop: Some(&stop), ..Run::new(&examples) };
    let prepare = || {
        singlet::manual_seed(0);
        let size = ClassifierSize { embedding_size: 4, hidden_size: 1, layers: 1 };
        let model = Model::classifier(&examples, size, &Device::cpu())?;
        let mut recipe = model.recipe();
        (recipe.length, recipe.keep_best) = (Span::Steps(2), Some(Metric::Loss));
        Ok((recipe, model))
    };
    let observe = |event: Event| {
        if matches!(event, Event::Stepped(step) if step.number == stop_after) {
            stop.store(true, Ordering::Relaxed);
        }
        Ok(())
    };
    run.train(prepare, observe).map(|(_, summary)| summary)
}

#[test]
fn a_damaged_checkpoint_is_refused_and_one_with_a_forged_checksum_causes_no_panic() {
    let folder = tempfile::tempdir().unwrap();
    let destination = Destination::resuming(folder.path(), false).unwrap();
    assert!(train(&destination, 1).unwrap().interrupted);
    let whole = fs::read(destination.checkpoint()).unwrap();
    let resume = |bytes: &[u8]| {
        fs::write(destination.checkpoint(), bytes).unwrap();
        train(&destination, 2)
    };
    assert_eq!(resume(&whole).unwrap().steps, 2);

    let outcome = TestRunner::new(seeded(300)).run(&damaged(whole.clone()), |mut bytes| {
        if bytes != whole {
            let error = resume(&bytes).unwrap_err();
            assert!(error.is_bad_input() && error.to_string().contains("checkpoint.singlet"), "{error}");
        }
        // With the right length and checksum, the damage reaches the code behind them.
        bytes.resize(whole.len() - 4, 0);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        assert!(resume(&bytes).ok().is_none_or(|summary| summary.steps == 2));
        Ok(())
    });
    outcome.unwrap();
}
