# Builds the wheel of singlet-torch for each system, and checks that it computes. One wheel serves every Python from 3.10
# and every supported PyTorch. Not yet run on GitHub.
name: wheels

on: workflow_dispatch

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --manifest-path crates/singlet-torch/Cargo.toml --out dist
          manylinux: "2_28"
          rust-toolchain: stable
      - name: Test
        run: |
          python -m pip install dist/*.whl
          python -m singlet_torch
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist
