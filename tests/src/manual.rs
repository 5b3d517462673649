//! The Rust code in the README and the manual is compiled, and run where it has a `main`.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            struct $name;
        )*
        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),*];
    };
}

pages! {
    Readme = "README.md",
    Checkpoints = "docs/checkpoints.md",
    Devices = "docs/devices.md",
    Distributed = "docs/distributed.md",
    Ecosystem = "docs/ecosystem.md",
    FineTuning = "docs/fine-tuning.md",
    GettingStarted = "docs/getting-started.md",
    Gradients = "docs/gradients.md",
    MixedPrecision = "docs/mixed-precision.md",
    Ops = "docs/ops.md",
    OwnKernels = "docs/own-kernels.md",
}

#[test]
fn every_page_is_in_the_readme_and_its_code_is_tested() {
    let readme = include_str!("../../README.md");
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap().map(Result::unwrap) {
        let page = format!("docs/{}", entry.file_name().display());
        let has_code = std::fs::read_to_string(entry.path()).unwrap().contains("```rust");
        assert_eq!(has_code, PAGES.contains(&&*page), "{page}");
        assert!(!page.ends_with(".md") || readme.contains(&format!("]({page})")), "{page}");
    }
}

#[test]
fn every_data_file_that_a_command_names_is_in_the_clone_or_made_on_its_page() {
    let root = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([root.join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let commands = text.split("```sh").skip(1).filter_map(|block| block.split("```").next());
        let words: Vec<&str> = commands.flat_map(str::split_whitespace).collect();
        for (at, pair) in words.windows(2).enumerate().filter(|(_, pair)| ["--data", "--eval", "<"].contains(&pair[0]))
        {
            let is_made = words[..at].contains(&pair[1]);
            assert!(is_made || root.join(pair[1]).is_file(), "{}: {}", page.display(), pair[1]);
        }
    }
}
