//! Lets `cargo build` link the module on macOS, where symbols may stay undefined only if that is asked for.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
