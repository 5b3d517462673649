//! `DataLoader`: its order, its resumption and its failures.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use singlet::data::{DataLoader, LoaderOptions};
use singlet::nn::{Linear, Module};
use singlet::optim::Sgd;
use singlet::{Result, Tensor, checkpoint, manual_seed};
use singlet_tests::device;

fn row_numbers(rows: usize, options: LoaderOptions) -> Result<DataLoader<Vec<usize>>> {
    DataLoader::new(rows, options, |rows, _| Ok(rows.to_vec()))
}

fn epoch<B: Send + 'static>(loader: &mut DataLoader<B>) -> Result<Vec<B>> {
    loader.iter().collect()
}

#[test]
fn an_epoch_has_each_row_once() -> Result<()> {
    let options = LoaderOptions::new(2);
    assert_eq!(epoch(&mut row_numbers(5, options)?)?, [&[0, 1][..], &[2, 3], &[4]]);
    assert_eq!(epoch(&mut row_numbers(5, options.drop_last(true))?)?, [[0, 1], [2, 3]]);
    assert_eq!(epoch(&mut row_numbers(2, LoaderOptions::new(usize::MAX))?)?, [[0, 1]]);
    assert_eq!(row_numbers(usize::MAX, options.shuffle(true))?.next_batch()?.len(), 2);
    for rows in [1, 2, 255, 256, 257, 1025] {
        let mut loader = row_numbers(rows, LoaderOptions::new(100).shuffle(true))?;
        let mut seen = epoch(&mut loader)?.concat();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..rows));
        assert_eq!((loader.epoch(), loader.batches_per_epoch()), (1, rows.div_ceil(100)));
    }
    Ok(())
}

#[test]
fn every_order_is_about_as_likely() -> Result<()> {
    let mut loader = row_numbers(4, LoaderOptions::new(4).shuffle(true).workers(0))?;
    let mut counts = BTreeMap::new();
    for _ in 0..4800 {
        *counts.entry(loader.next_batch()?).or_insert(0) += 1;
    }
    // Each count is 200, with a standard deviation of 14.
    assert!(counts.len() == 24 && counts.values().all(|count| (150..250).contains(count)), "{counts:?}");
    Ok(())
}

/// A saved state must mean the same batches in every later version.
#[test]
fn a_recorded_state_gives_its_recorded_batch() -> Result<()> {
    let saved = r#"{"rows":10,"batch_size":4,"shuffle":true,"seed":7,"drop_last":false,"batches":4}"#;
    let options = LoaderOptions::new(4).shuffle(true);
    let mut loader = DataLoader::new(10, options.seed(7), |rows, seed| Result::<_>::Ok((rows.to_vec(), seed)))?;
    loader.load_state(&serde_json::from_str(saved).unwrap())?;
    assert_eq!(loader.next_batch()?, (vec![0, 6, 2, 4], 3_497_568_404_230_460_842));
    assert_ne!(epoch(&mut row_numbers(10, options.seed(7))?)?, epoch(&mut row_numbers(10, options)?)?);
    Ok(())
}

#[test]
fn a_checkpoint_resumes_to_the_same_batches_from_any_step() -> Result<()> {
    let open = |workers| {
        let options = LoaderOptions::new(3).shuffle(true).seed(u64::MAX).workers(workers);
        DataLoader::new(8, options, |rows, seed| -> Result<_> {
            Ok((rows.to_vec(), seed, Tensor::uniform(&[2], 0.0, 1.0, &device())?.to_vec::<f32>()?))
        })
    };
    let take = |loader: &mut DataLoader<_>, count| (0..count).map(|_| loader.next_batch()).collect::<Result<Vec<_>>>();
    let whole = take(&mut open(0)?, 8)?;
    assert!(whole[0].0 != whole[3].0 && whole[0].1 != whole[3].1 && whole[0].2 != whole[3].2);

    let folder = tempfile::tempdir().unwrap();
    let (path, model) = (folder.path().join("run.singlet"), Linear::new(1, 1, &device())?);
    for stop in 0..6 {
        let mut first = open(3)?;
        assert_eq!(take(&mut first, stop)?, whole[..stop]);
        checkpoint::Writer::new(&model, &Sgd::new(model.parameters()))?.value("data", &first.state())?.save(&path)?;

        // What the second loader has loaded ahead is of another position.
        let mut second = open(stop % 3)?;
        second.next_batch()?;
        second.load_state(&checkpoint::Reader::open(&path)?.value("data")?)?;
        assert_eq!(epoch(&mut second)?, whole[stop..(stop / 3 + 1) * 3]);
        assert_eq!(take(&mut second, 2)?, whole[(stop / 3 + 1) * 3..][..2]);
    }
    Ok(())
}

#[test]
fn loading_leaves_the_callers_random_numbers_alone() -> Result<()> {
    let draw = || Tensor::uniform(&[2], 0.0, 1.0, &device())?.to_vec::<f32>();
    manual_seed(3);
    let expected = draw()?;
    manual_seed(3);
    assert_ne!(DataLoader::new(1, LoaderOptions::new(1).workers(0), move |_, _| draw())?.next_batch()?, expected);
    assert_eq!(draw()?, expected);
    Ok(())
}

#[test]
fn workers_load_two_batches_ahead_and_end_with_the_loader() -> Result<()> {
    let (sender, loaded) = mpsc::channel();
    let mut loader = DataLoader::new(100, LoaderOptions::new(1), move |rows, _| -> Result<_> {
        sender.send(rows[0]).unwrap();
        Ok(())
    })?;
    loader.next_batch()?;
    assert_eq!([(); 3].map(|()| loaded.recv_timeout(Duration::from_secs(60))), [Ok(0), Ok(1), Ok(2)]);
    drop(loader);
    assert_eq!(loaded.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    Ok(())
}

#[test]
fn an_error_or_a_panic_reaches_the_caller_at_its_batch_and_loses_none() -> Result<()> {
    type Failure = Box<dyn std::error::Error + Send + Sync>;
    for workers in [0, 1, 3] {
        let tries = Arc::new(AtomicUsize::new(0));
        let mut loader = DataLoader::new(20, LoaderOptions::new(1).workers(workers), move |rows, _| {
            // The epoch is long, so that no worker gets to the same row of the next one.
            match (rows[0] == 1).then(|| tries.fetch_add(1, Ordering::Relaxed)) {
                Some(0) => Err(Failure::from("unreadable")),
                Some(1) => panic!("broken"),
                _ => Ok(rows[0]),
            }
        })?;
        let mut rest = || loader.iter().map(|batch| batch.map_err(|error| error.to_string())).collect::<Vec<_>>();
        assert_eq!(rest(), [Ok(0), Err("unreadable".into())]);
        let panic = catch_unwind(AssertUnwindSafe(&mut rest)).unwrap_err();
        assert_eq!(panic.downcast_ref::<&str>(), Some(&"broken"));
        assert_eq!(rest(), (1..20).map(Ok).collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn bad_settings_and_another_loaders_state_are_refused() -> Result<()> {
    let options = LoaderOptions::new(4);
    for (rows, options, cause) in [
        (8, LoaderOptions::new(0), "batch size must be 1 or more"),
        (0, options, "there is no batch"),
        (3, options.drop_last(true), "`drop_last` is on"),
        (8, options.workers(usize::MAX), "at most 1024 workers"),
    ] {
        assert!(row_numbers(rows, options).unwrap_err().to_string().contains(cause), "{cause}");
    }

    let mut loader = row_numbers(8, options)?;
    loader.next_batch()?;
    for (rows, options, cause) in [
        (9, options, "the number of rows was 9, and is 8 now"),
        (8, LoaderOptions::new(2), "the batch size was 2"),
        (8, options.shuffle(true), "`shuffle` was true"),
        (8, options.seed(1), "the seed was 1"),
        (8, options.drop_last(true), "`drop_last` was true"),
    ] {
        let error = loader.load_state(&row_numbers(rows, options)?.state()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(loader.next_batch()?, [4, 5, 6, 7]);
    Ok(())
}
