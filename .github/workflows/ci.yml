# Tests every change, and publishes a tag such as v0.2.0 once its tests pass.
# Publishing needs this workflow and the environment "pypi" set as a trusted publisher on PyPI.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: bash .ci/run

  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install build twine
      - run: python -m build
      - run: twine check --strict dist/*
      - name: Run the wheel outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          python -m pip install "$GITHUB_WORKSPACE"/dist/*.whl
          spinezoo weights verify
          spinezoo demo
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$(spinezoo --version)" = "spinezoo ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: [test, build]
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
