//! Tests that need nothing from outside, but take minutes.

use std::process::Command;

use singlet_models::{Error, Event, Run};

use crate::checkpoints::{rows, small_run};

/// The bytes of this process that are in memory, a driver's included. Only Linux tells.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

#[test]
#[ignore = "takes 2,000 steps"]
fn memory_and_pipelines_stay_flat_over_batches_of_varying_length() -> Result<(), Error> {
    // Other tests take memory too, so this one runs in a process of its own.
    if !std::env::args().any(|argument| argument == "--exact") {
        let name = std::thread::current().name().unwrap().to_owned();
        let mut alone = Command::new(std::env::current_exe().unwrap());
        assert!(alone.args([&name, "--exact", "--ignored", "--nocapture"]).status().unwrap().success());
        return Ok(());
    }
    let (examples, device) = (rows((0..200).map(|row| 1 + row / 2 * 37 % 50)), singlet_tests::options().open()?);
    let prepare = || {
        let (mut recipe, model) = small_run(&examples, 2000, &device)?;
        recipe.shuffle = false;
        Ok((recipe, model))
    };
    let mut samples = Vec::new();
    Run::new(&examples).train::<Error>(prepare, |event| {
        if matches!(event, Event::Stepped(step) if [300, 2000].contains(&step.number)) {
            let report = device.report();
            samples.push(((report.peak_bytes, report.pipelines, report.plans), resident_bytes()));
        }
        Ok(())
    })?;
    println!("(device bytes, pipelines, plans) and host bytes, at steps 300 and 2,000: {samples:?}");
    assert_eq!(samples[0].0, samples[1].0);
    match samples[0].1.zip(samples[1].1) {
        // A leak of 2.5 KB a step would show.
        Some((early, late)) => assert!(late < early + (4 << 20)),
        None => singlet_tests::skip_part("the host's memory, which this system does not tell"),
    }
    Ok(())
}
