//! Gives the shaders to Tint, Chromium's WGSL compiler. It is stricter than naga, and has the uniformity analysis.

mod chromium;
mod server;

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use self::chromium::Chromium;
use super::emit::{Emitter, Shader};
use super::selection::Selection;
use super::table::first_few;
use super::{Unavailable, Vendors};

/// wgpu's own extensions of WGSL. A shader that enables one is not meant for a browser.
const NATIVE_ONLY: [&str; 2] = ["enable wgpu_f64;", "enable wgpu_cooperative_matrix;"];

/// Tint wants it and naga refuses it. It joins the first line, so that errors keep the file's line numbers.
const ENABLE_SUBGROUPS: &str = "enable subgroups; ";

/// The first error in one shader.
struct Rejection {
    place: String,
    /// All that Tint says. For uniformity, that traces the value at fault.
    explanation: String,
}

pub fn check(vendors: &Vendors, emitter: &Emitter, selection: &Selection) -> Result<String> {
    let chromium = Chromium::get(&vendors.store).context(Unavailable("Chromium"))?;
    let mut by_name = BTreeMap::new();
    for &card in &selection.cards {
        for workload in selection.workloads() {
            let emitted = emitter.for_card(card, &workload)?;
            by_name.extend(emitted.shaders.iter().map(|shader| (shader.name().to_owned(), shader.clone())));
        }
    }
    let total = by_name.len();
    let mut portable = Vec::new();
    for shader in by_name.into_values() {
        let text = fs::read_to_string(shader.file("wgsl"))?;
        if !NATIVE_ONLY.iter().any(|directive| text.contains(directive)) {
            portable.push((shader, text));
        }
    }

    let texts: Value = portable.iter().map(|(_, text)| format!("{ENABLE_SUBGROUPS}{text}")).collect();
    let (address, answers) = server::serve(texts.to_string()).context("serving the page")?;
    let limit = Duration::from_secs(120 + portable.len() as u64);
    let answer = chromium.visit(&address, &answers, &vendors.folder.join("tint"), limit)?;
    let rejections = rejections_in(&answer, &portable)?;

    let rejected: usize = rejections.values().map(Vec::len).sum();
    let (accepted, native) = (portable.len() - rejected, total - portable.len());
    let counts = format!(
        "{} accepts {accepted} of {total} shaders; {native} are in f64 or on cooperative matrices",
        chromium.version
    );
    let mut causes = Vec::new();
    for (cause, alike) in rejections {
        let Rejection { place, explanation } = &alike[0];
        println!("\n{place}, and {} more like it:\n{explanation}", alike.len() - 1);
        causes.push(format!("{} for {cause}", alike.len()));
    }
    ensure!(rejected == 0, "{counts}; it rejects {rejected}{}", first_few(&causes));
    Ok(counts)
}

/// The rejections by their cause: the error, and the text of the line that it is about.
fn rejections_in(answer: &[u8], shaders: &[(Shader, String)]) -> Result<BTreeMap<String, Vec<Rejection>>> {
    let errors = match serde_json::from_slice(answer).context("reading the page's answer")? {
        Value::Array(errors) => errors,
        other => bail!("the page failed: {}", other["failure"]),
    };
    ensure!(errors.len() == shaders.len(), "the page answered for {} shaders of {}", errors.len(), shaders.len());
    let mut rejections = BTreeMap::<_, Vec<_>>::new();
    for (error, (shader, text)) in errors.iter().zip(shaders).filter(|(error, _)| !error.is_null()) {
        let number = error["line"].as_u64().unwrap_or(0) as usize;
        let line = number.checked_sub(1).and_then(|index| text.lines().nth(index)).unwrap_or_default();
        let message = error["message"].as_str().and_then(|message| message.lines().next()).unwrap_or_default();
        let explanation = error["explanation"].as_str().unwrap_or_default().trim().to_owned();
        let rejection = Rejection { place: format!("{}:{number}", shader.file("wgsl").display()), explanation };
        rejections.entry(format!("{message}, in `{}`", line.trim())).or_default().push(rejection);
    }
    Ok(rejections)
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    fn shaders() -> [(Shader, String); 3] {
        [("map-1", "a >> b * c"), ("map-2", "fine"), ("rows-3", "fine\n  a >> b * c")]
            .map(|(name, text)| (PathBuf::from(format!("{name}.wgsl")).into(), text.into()))
    }

    #[test]
    fn rejections_are_grouped_by_their_cause() {
        let answer = br#"[{"message": "mixing", "line": 1}, null, {"message": "mixing", "line": 2}]"#;
        let rejections = rejections_in(answer, &shaders()).unwrap();
        assert_eq!(rejections.len(), 1);
        let places: Vec<_> = rejections["mixing, in `a >> b * c`"].iter().map(|it| it.place.as_str()).collect();
        assert_eq!(places, ["map-1.wgsl:1", "rows-3.wgsl:2"]);
    }

    #[test]
    fn a_page_that_did_not_finish_accepts_nothing() {
        let error = |answer: &str| rejections_in(answer.as_bytes(), &shaders()).err().unwrap().to_string();
        assert_eq!(error(r#"{"failure": "no adapter"}"#), "the page failed: \"no adapter\"");
        assert_eq!(error("[null]"), "the page answered for 1 shaders of 3");
    }
}
