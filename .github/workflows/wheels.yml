name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      # Building from the sdist proves that it holds every source file.
      - uses: actions/download-artifact@v5
        with:
          name: sdist
      - run: tar --extract --strip-components=1 --file mtlmnn-*.tar.gz

      # UCRT64 links against the same C runtime as Python.
      - if: runner.os == 'Windows'
        id: msys2
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          install: mingw-w64-ucrt-x86_64-gcc
      - if: runner.os == 'Windows'
        run: printf '%s\n' "$MINGW" >> "$GITHUB_PATH"
        env:
          MINGW: ${{ steps.msys2.outputs.msys2-location }}\ucrt64\bin

      - if: runner.os == 'macOS'
        id: libomp
        uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: libomp
          create-args: --channel conda-forge llvm-openmp=22.1
          init-shell: none

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install "cibuildwheel>=3.2"
      - run: cibuildwheel --output-dir wheelhouse
        env:
          LIBOMP: ${{ steps.libomp.outputs.environment-path }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
