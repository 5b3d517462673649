# Tests a crate that uses Singlet on a real wgpu backend, on runners with no GPU of their own.
# Not yet run on GitHub.
name: test

on: [push, pull_request]

permissions:
  contents: read

env:
  # A missing adapter, a need for FP64 and a fallback to the CPU each fail the run.
  SINGLET_DEVICE: gpu
  SINGLET_DISABLE: f64
  SINGLET_FALLBACK: deny

jobs:
  test:
    name: ${{ matrix.adapter }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, backend: vulkan, adapter: lavapipe }
          - { os: windows-latest, backend: dx12, adapter: WARP }
          - { os: macos-latest, backend: metal, adapter: Metal }
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: rustup toolchain install stable --profile minimal
      - name: Install lavapipe
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes mesa-vulkan-drivers libvulkan1
          echo "XDG_RUNTIME_DIR=$RUNNER_TEMP" >> "$GITHUB_ENV"
      - name: Test
        run: cargo +stable test --release
